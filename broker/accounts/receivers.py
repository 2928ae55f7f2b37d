"""Signal receivers that audit sign-ins and mark sessions that passed a second factor."""

from typing import Any

from allauth.account.signals import password_changed, user_logged_in
from allauth.mfa.models import Authenticator
from allauth.mfa.signals import authenticator_added, authenticator_reset, authenticator_used
from django.contrib import messages
from django.contrib.auth.models import User
from django.dispatch import receiver
from django.http import HttpRequest

from broker.accounts.selectors import count_recovery_codes
from broker.core import audit
from broker.core.actors import Actor

SECOND_FACTOR_SESSION_KEY = "second_factor_of"


def record_auth_event(user: User, action: str, **details: Any) -> None:
    audit.record_entry(Actor("staff", user.username), action, "staff", user.username, **details)


@receiver(user_logged_in)
def record_sign_in(user: User, **_: object) -> None:
    record_auth_event(user, "staff.signed-in")


@receiver(password_changed)
def record_password_change(user: User, **_: object) -> None:
    record_auth_event(user, "staff.password-changed")


@receiver([authenticator_added, authenticator_reset])
def record_authenticator_added(user: User, authenticator: Authenticator, **_: object) -> None:
    if authenticator.type == Authenticator.Type.RECOVERY_CODES:
        record_auth_event(user, "staff.recovery-codes-generated")
    else:
        record_auth_event(user, "staff.second-factor-added")


@receiver(authenticator_used)
def record_recovery_code_use(
    request: HttpRequest, user: User, authenticator: Authenticator, **_: object
) -> None:
    if authenticator.type != Authenticator.Type.RECOVERY_CODES:
        return
    # `authenticator` was loaded before its code was marked as used.
    remaining_count = count_recovery_codes([user]).get(user.pk, 0)
    record_auth_event(user, "staff.recovery-code-used", remaining=remaining_count)
    messages.warning(
        request,
        f"You used a recovery code, and have {remaining_count} left. If your phone is lost, set up "
        "a new one under “Password and second factor”, in the menu with your name.",
    )


@receiver([authenticator_added, authenticator_used])
def mark_session_verified(request: HttpRequest, user: User, **_: object) -> None:
    request.session[SECOND_FACTOR_SESSION_KEY] = user.pk
