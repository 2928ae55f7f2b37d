"""Only these of allauth's pages are served: there is no sign-up and no reset by e-mail."""

from typing import Any
from urllib.parse import urlsplit

from allauth.account import views as account
from allauth.mfa.base import views as second_factor
from allauth.mfa.recovery_codes import views as recovery_codes
from allauth.mfa.totp import views as totp
from django.conf import settings
from django.urls import path
from django.views.decorators.cache import never_cache
from django.views.decorators.csp import csp_override
from django.views.generic import RedirectView

from broker.accounts.forms import SingleUseActivationForm
from broker.accounts.views import RecoveryCodesView, ReplaceTOTPView


def _build_login_policy() -> dict[str, Any]:
    """Return `SECURE_CSP` plus the OIDC issuer: browsers apply `form-action` to redirects too."""
    policy: dict[str, Any] = dict(settings.SECURE_CSP)
    if settings.BROKER_OIDC:
        issuer = urlsplit(settings.BROKER_OIDC["settings"]["server_url"])
        source = "https:" if issuer.scheme == "https" else f"http://{issuer.netloc}"
        policy["form-action"] = [*policy["form-action"], source]
    return policy


_login_view = account.LoginView.as_view(
    extra_context={"oidc": settings.BROKER_OIDC and settings.BROKER_OIDC["name"]}
)
_activate_totp_view = totp.ActivateTOTPView.as_view(
    form_class=SingleUseActivationForm, extra_context={"required": settings.BROKER_PUBLIC_URL}
)

urlpatterns = [
    path("login/", csp_override(_build_login_policy())(_login_view), name="account_login"),
    path("login/code/", never_cache(second_factor.authenticate), name="mfa_authenticate"),
    path("login/inactive/", account.account_inactive, name="account_inactive"),
    path("logout/", account.logout, name="account_logout"),
    path("account/", never_cache(second_factor.index), name="mfa_index"),
    path("account/password/", account.password_change, name="account_change_password"),
    path("account/confirm/", account.reauthenticate, name="account_reauthenticate"),
    path("account/second-factor/", never_cache(_activate_totp_view), name="mfa_activate_totp"),
    # `RequireSecondFactor` guards this prefix outside production too.
    path("account/recovery/codes/", RecoveryCodesView.as_view(), name="mfa_view_recovery_codes"),
    path(
        "account/recovery/new-codes/",
        never_cache(recovery_codes.generate_recovery_codes),
        name="mfa_generate_recovery_codes",
    ),
    path("account/recovery/phone/", never_cache(ReplaceTOTPView.as_view()), name="replace_totp"),
    # Only an administrator removes a second factor.
    path("account/active/", RedirectView.as_view(url="../"), name="mfa_deactivate_totp"),
]

if settings.BROKER_OIDC:
    from allauth.socialaccount.providers.openid_connect import views as oidc

    _provider = {"provider_id": settings.BROKER_OIDC["provider_id"]}
    urlpatterns += [
        path("oidc/login/", oidc.login, _provider, name="openid_connect_login"),
        path("oidc/callback/", oidc.callback, _provider, name="openid_connect_callback"),
    ]
