"""The OpenAPI description of the checkpoint and signing key endpoints."""

from typing import Literal

from pydantic import Field

from broker.api.descriptors import Digest, EndpointSpec, Json, ResponseSchema, describe_ok
from broker.core.schemas import Time


class Checkpoint(ResponseSchema):
    position: int = Field(description="How many events and audit entries it covers.")
    hash: Digest
    signed_at: Time
    jws: str = Field(description="A compact JWS whose payload repeats the other fields.")


class SigningKey(ResponseSchema):
    """RFC 8037."""

    kty: Literal["OKP"]
    crv: Literal["Ed25519"]
    alg: Literal["EdDSA"]
    use: Literal["sig"]
    kid: str = Field(description="The key's RFC 7638 thumbprint.")
    x: str


class SigningKeys(ResponseSchema):
    keys: list[SigningKey]
    revoked_key_ids: list[str]


_EVIDENCE = {
    "GET /checkpoints/latest": EndpointSpec(
        "get_checkpoint",
        "Read the latest checkpoint",
        describe_ok(Checkpoint, "A signed hash of the whole ledger, at most 10 seconds behind."),
        "Keep a copy. With it, the operator's `verify_ledger` shows whether the ledger has been "
        "rolled back or rewritten since.",
    ),
    "GET /.well-known/jwks.json": EndpointSpec(
        "get_signing_keys",
        "Read the public keys",
        describe_ok(
            SigningKeys,
            "The key that signs now, then those that it replaced, unless revoked.",
        ),
    ),
}
ENDPOINTS = {"evidence": _EVIDENCE}

EXAMPLES: Json = {
    "Checkpoint": {
        "position": 48211,
        "hash": "5d1c0b7e9a3f4c62d8e1b0a79f35c4e6a2b8d7f01c9e3a5b6d4f8e2a7c0b1d93",
        "signedAt": "2026-03-02T16:47:14.102381Z",
        "jws": "eyJhbGci….eyJhdWRp….q3Rw8Zk1…",
    },
    "SigningKeys": {
        "keys": [
            {
                "kty": "OKP",
                "crv": "Ed25519",
                "alg": "EdDSA",
                "use": "sig",
                "kid": "JJ9VfQ9TmEWbUcPQ_APHJULp2HpVM3qnk2OKBvdQsZg",
                "x": "RlbQUxsSSmXBMqWqwQtrKlAv5M8TgXSD5L8XqjuFU5Y",
            }
        ],
        "revokedKeyIds": [],
    },
}
