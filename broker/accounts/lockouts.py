"""Sign-in lockouts, which are allauth's rate limits on wrong passwords and wrong codes.

allauth has no public interface to read them. After an upgrade, run their tests.
"""

import base64
import pickle
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from allauth.core.internal import ratelimit
from django.contrib.auth.models import User
from django.core.cache import cache
from django.http import HttpRequest

from broker.accounts.models import CacheEntry

_APP, _ACTION = "allauth.account", "login_failed"


def get_password_key(name: str) -> str:
    """Return the rate limit key of the typed `name`, which need not be an account's."""
    return f"login:{name.lower()}"


def get_code_key(user: User) -> str:
    return f"mfa-auth-user-{user.pk}"


def load_lockout_ends(keys: Iterable[str]) -> dict[str, datetime]:
    """Return the time at which each locked one of the rate limit `keys` unlocks, in one query."""
    rate, now = _get_rate(), time.time()
    keys_by_row_id = {cache.make_key(_get_cache_key(key)): key for key in keys}
    lockout_ends = {}
    # `cache.get_many` deletes expired rows, which would fail in a page's read-only snapshot.
    for entry in CacheEntry.objects.filter(pk__in=keys_by_row_id):
        failure_times = pickle.loads(base64.b64decode(entry.value))  # Newest first.
        if len(failure_times) >= rate.amount:
            end = failure_times[rate.amount - 1] + rate.duration
            if end > now:
                lockout_ends[keys_by_row_id[entry.pk]] = datetime.fromtimestamp(end, UTC)
    return lockout_ends


def get_lockout_end(user: User, lockout_ends: Mapping[str, datetime]) -> datetime | None:
    """Return when the last of `user`'s lockouts in `lockout_ends` ends, or None if it has none."""
    return max(filter(None, map(lockout_ends.get, list_keys(user))), default=None)


def list_keys(user: User) -> list[str]:
    return [get_password_key(user.username), get_code_key(user)]


def clear_failures(user: User) -> None:
    """Delete `user`'s counts of wrong passwords and codes. Counts per IP address remain."""
    cache.delete_many([_get_cache_key(key) for key in list_keys(user)])


def _get_rate() -> ratelimit.Rate:
    return next(rate for rate in ratelimit.get_rates(app=_APP, action=_ACTION) if rate.per == "key")


def _get_cache_key(key: str) -> str:
    # A rate per key does not read the request.
    return ratelimit.get_cache_key(
        HttpRequest(), app=_APP, action=_ACTION, rate=_get_rate(), key=key
    )
