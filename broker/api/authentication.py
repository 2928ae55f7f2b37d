"""DRF authentication by OAuth bearer token, and permission by scope."""

import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from rest_framework.authentication import BaseAuthentication
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from broker.core import access_fence, admission_control, db
from broker.core.actors import Caller
from broker.core.canonical import compute_sha256
from broker.core.problems import Problem
from broker.core.suspension import IS_SUSPENDED_SQL, SuspendedError

# Revoking a client stops its tokens within a second.
CACHE_SECONDS = access_fence.TOKEN_CACHE_SECONDS
MAX_CACHED_TOKENS = 10_000

_FIND_TOKEN_SQL = f"""
    SELECT client.organization_id, application.client_id, client.scopes, token.scope,
           extract(epoch FROM token.expires - clock_timestamp())::float, {IS_SUSPENDED_SQL}
    FROM oauth2_provider_accesstoken token
    JOIN oauth2_provider_application application ON application.id = token.application_id
    JOIN api_client client ON client.application_id = token.application_id
    WHERE token.token_checksum = %s AND token.expires > clock_timestamp()
      AND client.revoked_at IS NULL
"""


class _CacheEntry(NamedTuple):
    caller: Caller
    expires_at: float


_token_cache: dict[str, _CacheEntry] = {}
# One thread refreshes an expired entry, while the token's other requests wait for it.
_refresh_locks = [threading.Lock() for _ in range(16)]


def find_caller(token: str) -> Caller | None:
    """Return the client that `token` authenticates, or None. Cached for `CACHE_SECONDS`."""
    checksum = compute_sha256(token)
    if caller := _get_cached_caller(checksum):
        return caller
    # Before any wait for the database, so that a slow one cannot occupy every thread.
    admit_known_token(token)
    lock = _refresh_locks[hash(checksum) % len(_refresh_locks)]
    if not lock.acquire(timeout=5):
        raise Problem("unavailable")
    try:
        return _get_cached_caller(checksum) or _load_caller(checksum)
    finally:
        lock.release()


def reauthenticate(environ: Mapping[str, Any]) -> None:
    """Raise a `Problem` unless the request's token still has its access. It bypasses the cache."""
    caller = _load_caller(compute_sha256(get_bearer_token(environ)))
    if caller is None or not caller.scopes >= environ.get("broker.caller", caller).scopes:
        raise Problem("unauthenticated")


def admit_known_token(token: str) -> None:
    """Admit the request for the organization that last had `token`. It authenticates nothing."""
    if entry := _token_cache.get(compute_sha256(token)):
        admission_control.get_ticket().admit(entry.caller.organization_id)


def get_bearer_token(environ: Mapping[str, Any]) -> str:
    """Return the bearer token in `environ`, or an empty string."""
    scheme, _, token = str(environ.get("HTTP_AUTHORIZATION", "")).strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _get_cached_caller(checksum: str) -> Caller | None:
    entry = _token_cache.get(checksum)
    return entry.caller if entry and entry.expires_at > time.monotonic() else None


def _load_caller(checksum: str) -> Caller | None:
    queried_at = time.monotonic()
    rows = db.execute_sql(_FIND_TOKEN_SQL, [checksum])
    if not rows:
        # A revoked token must not use up its organization's share.
        _token_cache.pop(checksum, None)
        return None
    organization_id, client_id, client_scopes, token_scopes, ttl_seconds, is_suspended = rows[0]
    if is_suspended:
        raise SuspendedError
    caller = Caller(organization_id, client_id, frozenset(client_scopes) & {*token_scopes.split()})
    if len(_token_cache) >= MAX_CACHED_TOKENS:
        _token_cache.clear()
    _token_cache[checksum] = _CacheEntry(caller, queried_at + min(CACHE_SECONDS, ttl_seconds))
    return caller


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, Caller]:
        token = get_bearer_token(request._request.META)
        caller = find_caller(token) if token else None
        if caller is None:
            raise Problem("unauthenticated")
        return None, caller


class HasScope(BasePermission):
    """Requires the scope that the view's `scopes` give for the request's method."""

    def has_permission(self, request: Request, view: Any) -> bool:
        method = request._request.method
        if not (scope := view.scopes.get("GET" if method == "HEAD" else method)):
            raise Problem("method-not-allowed")
        if scope not in view.caller.scopes:
            raise Problem("insufficient-scope", f"This needs a token with the scope {scope}.")
        return True
