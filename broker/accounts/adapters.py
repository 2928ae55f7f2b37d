"""Overrides of allauth's default adapters."""

import math
import time
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.authentication import get_authentication_records
from allauth.mfa.adapter import DefaultMFAAdapter
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from broker.accounts import lockouts
from broker.core.crypto import build_cipher
from broker.portal.display import format_count

REAUTHENTICATION_TIMEOUT_SECONDS = 600
_CIPHER_PURPOSE = "totp-secrets"
_SUPPRESSED_MESSAGE_TEMPLATES = {
    "account/messages/logged_in.txt",
    "mfa/messages/recovery_codes_generated.txt",
}


def raise_if_locked(key: str) -> None:
    """Raise a `ValidationError` with the remaining time, if the rate limit `key` is exhausted."""
    if end := lockouts.load_lockout_ends([key]).get(key):
        minutes = max(math.ceil((end.timestamp() - time.time()) / 60), 1)
        raise ValidationError(
            "Too many failed attempts, so sign-in with this name is locked. Try again in "
            f"{format_count(minutes, 'minute')}, or ask an administrator to unlock it.",
            code="too_many_login_attempts",
        )


class AccountAdapter(DefaultAccountAdapter):
    error_messages = DefaultAccountAdapter.error_messages | {
        "too_many_login_attempts": (
            "Too many failed attempts from your network. Wait a minute, then try again."
        ),
        "username_password_mismatch": "The name or the password is wrong.",
    }

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def pre_authenticate(self, request: HttpRequest, **credentials: Any) -> None:
        """Report a lockout by the typed name alone, so that it reveals no account's existence."""
        raise_if_locked(self._get_login_attempts_cache_key(request, **credentials))
        super().pre_authenticate(request, **credentials)

    def is_reauthentication_required(self, *, app: str, **kwargs: Any) -> bool:
        """Return False shortly after sign-in, since a single sign-on user knows no password."""
        # These records are per session, whereas any session's sign-in updates `last_login`.
        records = get_authentication_records(self.request, self.request.user)
        return all(
            time.time() - record["at"] > REAUTHENTICATION_TIMEOUT_SECONDS for record in records
        )

    def add_message(
        self,
        request: HttpRequest,
        level: int,
        message_template: str | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if message_template not in _SUPPRESSED_MESSAGE_TEMPLATES:
            super().add_message(request, level, message_template, *args, **kwargs)


class SecondFactorAdapter(DefaultMFAAdapter):
    """Encrypts TOTP secrets and recovery code seeds, so a copy of the database yields no code."""

    def encrypt(self, text: str) -> str:
        return build_cipher(_CIPHER_PURPOSE).encrypt(text.encode()).decode()

    def decrypt(self, encrypted_text: str) -> str:
        return build_cipher(_CIPHER_PURPOSE).decrypt(encrypted_text).decode()
