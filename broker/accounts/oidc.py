"""OpenID Connect sign-in for existing staff. It creates no account and grants no role."""

from collections.abc import Mapping
from string import ascii_lowercase, ascii_uppercase
from typing import Any
from uuid import UUID

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount, SocialLogin
from django.contrib import messages
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest
from django.shortcuts import redirect

from broker.accounts.receivers import record_auth_event

_ASCII_LOWERCASE_TABLE = str.maketrans(ascii_uppercase, ascii_lowercase)
_PROVIDER_FAILED_TEXT = "Single sign-on was cancelled, or its provider failed. Try again."
_NO_MEMBER_TEXT = (
    "This identity belongs to no staff member. Ask an administrator to put the e-mail address "
    "that your provider has verified on your account. If it is there already, ask them to reset "
    "your sign-in."
)
_UNVERIFIED_TEXT = (
    "Your provider sent no verified e-mail address, so this identity belongs to no staff member. "
    "If you use Microsoft Entra ID, ask an administrator to put your object ID on your account."
)


class StaffOnlyAdapter(DefaultSocialAccountAdapter):
    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        # The stock "connect" process would link any identity to the signed-in user.
        sociallogin.state["process"] = "login"
        _link_identity(request, sociallogin)

    def on_authentication_error(self, request: HttpRequest, *_: object, **__: object) -> None:
        raise _build_login_error(request, _PROVIDER_FAILED_TEXT)


@transaction.atomic
def _link_identity(request: HttpRequest, sociallogin: SocialLogin) -> None:
    """Link the identity's `sub` to a member, so an e-mail change cannot give it a second account.

    An object id that an administrator has entered decides, even over an earlier link, and even if
    its member is deactivated. Otherwise an existing link does, and then a verified address.
    """
    account = sociallogin.account
    # allauth has checked the ID token's issuer, which in Entra ID names the tenant.
    id_token, userinfo = (account.extra_data.get(name, {}) for name in ("id_token", "userinfo"))
    if id_token and id_token.get("sub") != account.uid:
        raise _build_login_error(request, _PROVIDER_FAILED_TEXT)
    staff = User.objects.select_for_update(of=["self"])
    links = SocialAccount.objects.filter(provider=account.provider)
    object_id = _parse_object_id(id_token)
    user = staff.filter(entra_identity__object_id=object_id).first() if object_id else None
    if sociallogin.is_existing and user in (None, sociallogin.user):
        return
    if user:
        # A new app registration gives the same user a new `sub`.
        links.filter(user=user).delete()
    else:
        # ASCII only: `str.lower` maps the Kelvin sign to "k", so two mailboxes would match.
        addresses = [
            claims["email"].translate(_ASCII_LOWERCASE_TABLE)
            for claims in (id_token, userinfo)
            if _is_verified(claims)
        ]
        user = staff.filter(is_active=True, email__in=addresses, entra_identity=None).first()
        if user is None or links.filter(user=user).exists():
            raise _build_login_error(request, _NO_MEMBER_TEXT if addresses else _UNVERIFIED_TEXT)
    sociallogin.connect(request, user)
    record_auth_event(user, "staff.identity-linked")


def _parse_object_id(claims: Mapping[str, Any]) -> UUID | None:
    try:
        return UUID(str(claims.get("oid")))
    except ValueError:
        return None


def _is_verified(claims: Mapping[str, Any]) -> bool:
    """Return whether `claims` hold an `email`, and state that it is verified.

    In Entra ID a user's `email` may be any text. Its optional claim `xms_edov` says that the
    owner of the address's domain is verified, and takes the place of `email_verified`.
    """
    flag = claims.get("xms_edov", claims.get("email_verified"))
    email = claims.get("email")
    return isinstance(email, str) and email != "" and str(flag).lower() in {"true", "1"}


def _build_login_error(request: HttpRequest, message: str) -> ImmediateHttpResponse:
    messages.error(request, message)
    return ImmediateHttpResponse(redirect("account_login"))
