"""Overrides of allauth's views."""

from textwrap import wrap
from typing import Any, cast

from allauth.account.decorators import reauthentication_required
from allauth.mfa.recovery_codes.views import ViewRecoveryCodesView
from allauth.mfa.totp.internal.auth import clear_totp_secret
from allauth.mfa.totp.views import ActivateTOTPView
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.utils.decorators import method_decorator
from django.views import View

from broker.accounts import services
from broker.accounts.forms import SingleUseActivationForm


class RecoveryCodesView(ViewRecoveryCodesView):
    http_method_names = ["get"]  # A HEAD request would use up the single viewing.

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        context = super().get_context_data(**kwargs)
        return context | {"codes": ["-".join(wrap(code, 4)) for code in context["unused_codes"]]}


@method_decorator([login_required, reauthentication_required(app="allauth.mfa")], name="dispatch")
class ReplaceTOTPView(ActivateTOTPView):
    """Enrolls a new authenticator app in place of the old one, so that there is always one."""

    form_class = SingleUseActivationForm
    extra_context = {"is_replacement": True}

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        # The parent's method redirects a user who has an authenticator.
        return View.dispatch(self, request, *args, **kwargs)

    def form_valid(self, form: SingleUseActivationForm) -> HttpResponse:
        user, session_key = cast(User, self.request.user), self.request.session.session_key
        services.replace_authenticator(user, form.secret, kept_session_key=session_key)
        clear_totp_secret(self.request)
        messages.success(self.request, "Your new phone is set up. The old one no longer works.")
        return redirect("mfa_index")
