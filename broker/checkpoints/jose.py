"""Compact JWS with Ed25519. It imports no Django, so `verify_bundle` needs no settings."""

import copy
import hashlib
import sys
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import OKPKey

TokenType = Literal["bundle", "certificate", "checkpoint", "key-list", "redaction"]
"""Signed as the header's `typ`, so that a token of one type is never accepted as another."""
Jwk = dict[str, Any]

# RFC 9864 renames this to "Ed25519", and joserfc warns about it. Auditors' libraries, such as
# PyJWT, support only the older name.
ALGORITHM = "EdDSA"
_EDDSA = copy.copy(jws.JWSRegistry.algorithms[ALGORITHM])
_EDDSA.security_warning = None
_REGISTRY = jws.JWSRegistry(algorithms=[ALGORITHM])
_REGISTRY.algorithms = {ALGORITHM: _EDDSA}
_REGISTRY.max_payload_length = sys.maxsize


class InvalidSignatureError(Exception):
    """A token failed verification. The message is a predicate, to follow the token's name."""


class VerifiedPayload(NamedTuple):
    key_id: str
    payload: dict[str, Any]


@lru_cache(maxsize=4)
def derive_private_key(secret: str) -> OKPKey:
    """Return the Ed25519 key whose seed is derived from `secret`, with its `kid` set."""
    seed = hashlib.sha256(b"outcome-broker signing key\0" + secret.encode()).digest()
    key = OKPKey.import_key(Ed25519PrivateKey.from_private_bytes(seed))
    key.ensure_kid()
    return key


def get_public_jwk(key: OKPKey) -> Jwk:
    return {**key.as_dict(private=False), "use": "sig", "alg": ALGORITHM}


def sign_jws(canonical_text: str, key: OKPKey, *, kind: TokenType) -> str:
    header = {"alg": ALGORITHM, "kid": key.kid, "typ": _get_media_type(kind)}
    return jws.serialize_compact(header, canonical_text, key, registry=_REGISTRY)


def countersign_jws(token: str, key: OKPKey) -> str:
    """Return a JWS by `key` with the payload and `typ` of `token`, which must be verified."""
    original = jws.extract_compact(token.encode(), registry=_REGISTRY)
    header = {"alg": ALGORITHM, "kid": key.kid, "typ": original.protected["typ"]}
    return jws.serialize_compact(header, original.payload, key, registry=_REGISTRY)


def compute_payload_digest(token: str) -> str:
    """Return the hex SHA-256 of a compact JWS's encoded payload, whichever key signed it."""
    return hashlib.sha256(token.split(".")[1].encode()).hexdigest()


def load_public_keys(jwks: Iterable[Jwk]) -> dict[str, OKPKey]:
    """Return the Ed25519 keys in `jwks` by RFC 7638 thumbprint, which is their `kid`."""
    keys = [OKPKey.import_key(jwk) for jwk in jwks if jwk.get("crv") == "Ed25519"]
    return {key.thumbprint(): key for key in keys}


def verify_jws(
    token: str, keys: Mapping[str, OKPKey], *, kind: TokenType, revoked: Container[str] = ()
) -> VerifiedPayload:
    """Return the signer's key id and the payload of `token`.

    Raises InvalidSignatureError unless its type is `kind`, and it was signed by one of `keys`
    whose id is not in `revoked`.
    """
    try:
        signed = jws.extract_compact(token.encode(), registry=_REGISTRY)
        key_id = signed.protected["kid"]
        if key_id in revoked:
            raise InvalidSignatureError("was signed by a key that was revoked")
        if key_id not in keys:
            raise InvalidSignatureError("was signed by a key that is not among the trusted keys")
        if not jws.validate_compact(signed, keys[key_id], registry=_REGISTRY):
            raise InvalidSignatureError(
                "does not match its signature, so it was changed or damaged"
            )
    except JoseError, ValueError, KeyError, TypeError, RecursionError:
        raise InvalidSignatureError(f"is not a whole signed {kind} (a compact JWS)") from None
    if signed.protected.get("typ") != _get_media_type(kind):
        raise InvalidSignatureError(f"is signed, but is not a {kind}")
    return VerifiedPayload(key_id, orjson.loads(signed.payload))


def _get_media_type(kind: TokenType) -> str:
    return f"outcome-broker-{kind}+json"
