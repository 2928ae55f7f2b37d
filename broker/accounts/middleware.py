from allauth.mfa.models import Authenticator
from django.conf import settings
from django.contrib.auth import logout
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.deprecation import MiddlewareMixin

from broker.accounts.receivers import SECOND_FACTOR_SESSION_KEY
from broker.core.db.errors import is_database_outage
from broker.portal.middleware import build_unavailable_response

ENROLLMENT_URL_NAMES = ("mfa_activate_totp", "account_reauthenticate", "account_logout")
RECOVERY_PATH = "/admin/account/recovery/"


class RequireSecondFactor(MiddlewareMixin):
    """Restricts a session that has not passed a second factor to enrollment.

    Outside production it guards only the pages under `RECOVERY_PATH`, which issue second factors.
    """

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        guarded_path = "/admin/" if settings.BROKER_PUBLIC_URL else RECOVERY_PATH
        if not request.path_info.startswith(guarded_path):
            return None
        try:
            return self._check_second_factor(request)
        except Exception as error:
            if not is_database_outage(error):
                raise
            return build_unavailable_response()

    def _check_second_factor(self, request: HttpRequest) -> HttpResponse | None:
        user = request.user
        if not isinstance(user, User) or request.session.get(SECOND_FACTOR_SESSION_KEY) == user.pk:
            return None
        if Authenticator.objects.filter(user=user).exists():
            # Another session enrolled the authenticator, so this one may not be the user's.
            logout(request)
            return redirect_to_login(request.get_full_path())
        if request.path in map(reverse, ENROLLMENT_URL_NAMES):
            return None
        return redirect("mfa_activate_totp")
