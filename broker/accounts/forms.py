"""Overrides of allauth's forms."""

import re
import unicodedata

from allauth.mfa.adapter import get_adapter
from allauth.mfa.base.forms import AuthenticateForm
from allauth.mfa.models import Authenticator
from allauth.mfa.totp.forms import ActivateTOTPForm

from broker.accounts import lockouts
from broker.accounts.adapters import raise_if_locked


class SecondFactorForm(AuthenticateForm):
    """Takes a TOTP code or a recovery code, with any spaces or dashes that pasting adds."""

    def clean_code(self) -> str:
        raise_if_locked(lockouts.get_code_key(self.user))
        code = unicodedata.normalize("NFKC", self.cleaned_data["code"])
        self.cleaned_data["code"] = re.sub(r"\W", "", code)
        return super().clean_code()


class SingleUseActivationForm(ActivateTOTPForm):
    """Marks the code that turns TOTP on as used. allauth would let it sign in once more."""

    def clean_code(self) -> str:
        code: str = super().clean_code()
        adapter = get_adapter()
        unsaved_authenticator = Authenticator(
            user=self.user,
            type=Authenticator.Type.TOTP,
            data={"secret": adapter.encrypt(self.secret)},
        )
        # `validate_code` records the code in the shared cache that sign-in consults.
        if not unsaved_authenticator.wrap().validate_code(code):
            raise adapter.validation_error("incorrect_code")
        return code
