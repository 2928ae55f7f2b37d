"""Signing with this deployment's key, and deciding which earlier keys to trust.

The root of trust is BROKER_SIGNING_KEY, which is never stored in the database. It signs the list
of earlier keys, so a key that someone inserts into `signing_key` is not trusted.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Expression, F, Func, OuterRef, Subquery, TextField
from django.db.models.functions import Coalesce
from joserfc.jwk import OKPKey

from broker.checkpoints import jose
from broker.checkpoints.jose import InvalidSignatureError, Jwk, TokenType, VerifiedPayload
from broker.checkpoints.models import Countersignature, KeyRevocation, SigningKey
from broker.core import db
from broker.core.canonical import to_canonical_json
from broker.core.problems import Problem

# Equal to `jose.compute_payload_digest`.
_PAYLOAD_DIGEST_SQL = "encode(sha256(convert_to(split_part({}, '.', 2), 'UTF8')), 'hex')"
_NEWEST_COUNTERSIGNATURE_SQL = """
    SELECT jws FROM countersignature WHERE payload_digest = %s ORDER BY generation DESC LIMIT 1
"""


class SigningKeyMismatchError(ImproperlyConfigured):
    """BROKER_SIGNING_KEY did not sign the database's newest key list."""


@dataclass(frozen=True)
class KeyList:
    keys: list[Jwk]
    """Oldest first. The last one signs."""
    retired: dict[str, int]
    """By key id, the position of the last checkpoint that each earlier key may have signed."""
    revoked: frozenset[str] = frozenset()
    """The ids of the retired keys that were revoked."""
    observer: Callable[[str, TokenType, VerifiedPayload], object] | None = None
    """Called with each token that `verify` accepts: the countersignature, if it needed one."""

    @cached_property
    def by_id(self) -> dict[str, OKPKey]:
        """Every key, revoked ones included. Use `verify` to decide what to trust."""
        return jose.load_public_keys(self.keys)

    def verify(self, token: str, *, kind: TokenType) -> VerifiedPayload:
        """Return the signer and payload of `token`, or raise InvalidSignatureError.

        A revoked key's token is accepted only with a countersignature by a key that is not revoked.
        """
        original = trusted = jose.verify_jws(token, self.by_id, kind=kind)
        if original.key_id in self.revoked:
            token, trusted = self._verify_countersignature(token, kind)
        if self.observer:
            self.observer(token, kind, trusted)
        return original

    def _verify_countersignature(
        self, original: str, kind: TokenType
    ) -> tuple[str, VerifiedPayload]:
        payload_digest = jose.compute_payload_digest(original)
        for (token,) in db.execute_sql(_NEWEST_COUNTERSIGNATURE_SQL, [payload_digest]):
            with suppress(InvalidSignatureError):
                verified = jose.verify_jws(token, self.by_id, kind=kind, revoked=self.revoked)
                if jose.compute_payload_digest(token) == payload_digest:
                    return token, verified
        raise InvalidSignatureError(
            "was signed by a key that was revoked, and has no valid countersignature"
        )

    def to_jwks(self) -> dict[str, object]:
        """Return the published key set, newest first. Libraries ignore `revokedKeyIds`."""
        keys = [key for key in reversed(self.keys) if key["kid"] not in self.revoked]
        return {"keys": keys, "revokedKeyIds": sorted(self.revoked)}

    def to_row(self, key: OKPKey) -> SigningKey:
        text = to_canonical_json({"keys": self.keys, "retired": self.retired})
        signed = jose.sign_jws(text, key, kind="key-list")
        return SigningKey(generation=len(self.keys), key_id=str(key.kid), key_list=signed)


def get_signing_key() -> OKPKey:
    return jose.derive_private_key(settings.BROKER_SIGNING_KEY)


def sign_payload(payload: Mapping[str, object], *, kind: TokenType) -> str:
    """Return a compact JWS of `payload`, which must be valid input for `to_canonical_json`.

    Raises `unavailable` if this process's key has been replaced.
    """
    return sign_payloads([payload], kind=kind)[0]


def sign_payloads(payloads: Iterable[Mapping[str, object]], *, kind: TokenType) -> list[str]:
    """As `sign_payload`, with one check of the key for all of `payloads`."""
    _load_key_list()
    key = get_signing_key()
    return [jose.sign_jws(to_canonical_json(payload), key, kind=kind) for payload in payloads]


def verify_token(token: str, *, kind: TokenType) -> dict[str, Any]:
    """Return the payload of `token` if a trusted key signed it, or raise InvalidSignatureError."""
    return get_trusted_keys().verify(token, kind=kind).payload


def get_trusted_keys() -> KeyList:
    """Return the key list with its revocations. Raises `unavailable` if our key was replaced."""
    keys = _load_key_list()
    if keys.retired and (revoked := set(KeyRevocation.objects.values_list("key_id", flat=True))):
        # A row that names the current key was not written by `revoke_key`, and is ignored.
        return replace(keys, revoked=frozenset(revoked & keys.retired.keys()))
    return keys


def _load_key_list() -> KeyList:
    """Return the keys without revocations, which an unmigrated database has no table for."""
    try:
        return _verify_key_list(_get_or_create_key_row().key_list, settings.BROKER_SIGNING_KEY)
    except InvalidSignatureError:
        detail = "The signing key was replaced. This process must be started with the new one."
        raise Problem("unavailable", detail) from None


def check_signing_key(**_: object) -> None:
    """Raise SigningKeyMismatchError unless BROKER_SIGNING_KEY is the database's current key."""
    try:
        _load_key_list()
    except Problem:
        raise SigningKeyMismatchError(
            "BROKER_SIGNING_KEY is not the key that this database signs with. Use the same key "
            "on every machine; to change it, run rotate_signing_key."
        ) from None


def _get_or_create_key_row() -> SigningKey:
    if newest := SigningKey.objects.order_by("generation").last():
        return newest
    first = KeyList([jose.get_public_jwk(get_signing_key())], retired={}).to_row(get_signing_key())
    SigningKey.objects.bulk_create([first], ignore_conflicts=True)
    return SigningKey.objects.latest("generation")


@lru_cache(maxsize=4)
def _verify_key_list(token: str, secret: str) -> KeyList:
    key = jose.derive_private_key(secret)
    return KeyList(**jose.verify_jws(token, {str(key.kid): key}, kind="key-list").payload)


def build_current_token_expression(column: str) -> Expression:
    """Return SQL for the newest countersignature of the JWS in `column`, or else that JWS."""
    payload_digest = Func(
        OuterRef(column),
        template=_PAYLOAD_DIGEST_SQL.format("%(expressions)s"),
        output_field=TextField(),
    )
    newest = Countersignature.objects.filter(payload_digest=payload_digest).order_by("-generation")
    return Coalesce(Subquery(newest.values("jws")[:1]), F(column))


def build_current_token_sql(column: str) -> str:
    """Return `build_current_token_expression` as raw SQL. `column` must name its table."""
    return f"""coalesce((
        SELECT jws FROM countersignature WHERE payload_digest = {_PAYLOAD_DIGEST_SQL.format(column)}
        ORDER BY generation DESC LIMIT 1), {column})"""
