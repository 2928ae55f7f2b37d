from collections.abc import Iterable

from allauth.mfa.models import Authenticator
from django.contrib.auth.models import User


def count_recovery_codes(users: Iterable[User]) -> dict[int, int]:
    """Return the number of unused recovery codes by user id, for `users` with a second factor."""
    counts: dict[int, int] = {}
    for authenticator in Authenticator.objects.filter(user__in=list(users)):
        counts.setdefault(authenticator.user_id, 0)
        if authenticator.type == Authenticator.Type.RECOVERY_CODES:
            counts[authenticator.user_id] = len(authenticator.wrap().get_unused_codes())
    return counts
