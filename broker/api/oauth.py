"""The token endpoint, and the classes that adapt django-oauth-toolkit to `ApiClient`."""

import hashlib
from io import BytesIO
from typing import Any
from urllib.parse import unquote, urlencode

from django.contrib.auth.hashers import BasePasswordHasher
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.utils.crypto import constant_time_compare
from oauth2_provider.oauth2_validators import OAuth2Validator
from oauth2_provider.scopes import BaseScopes
from oauth2_provider.views.mixins import OAuthLibMixin
from oauthlib.oauth2.rfc6749.errors import InvalidScopeError

from broker.api.oauth_metadata import is_own_url
from broker.api.parsers import read_body
from broker.api.responses import build_json_response
from broker.core import db
from broker.core.actors import SCOPES
from broker.core.models import ApiClient
from broker.core.problems import Problem
from broker.core.suspension import raise_if_suspended

MAX_TOKEN_REQUEST_BYTES = 8192


class ClientSecretHasher(BasePasswordHasher):
    """Salted SHA-256. A client secret is 256 random bits, so key stretching adds only latency."""

    algorithm = "client_sha256"

    def encode(self, password: str, salt: str) -> str:
        hashed = hashlib.sha256((salt + password).encode()).hexdigest()
        return f"{self.algorithm}${salt}${hashed}"

    def verify(self, password: str, encoded: str) -> bool:
        return constant_time_compare(encoded, self.encode(password, encoded.split("$")[1]))

    def harden_runtime(self, password: str, encoded: str) -> None:
        """Do nothing: the algorithm has no work factor."""


class ClientScopes(BaseScopes):
    def get_all_scopes(self) -> dict[str, str]:
        return SCOPES

    def get_available_scopes(self, application: Any = None, *args: Any, **kwargs: Any) -> Any:
        return application.api_client.scopes if application else list(SCOPES)

    get_default_scopes = get_available_scopes


class ClientValidator(OAuth2Validator):
    def _load_application(self, client_id: str | None, request: Any) -> Any:
        # The library catches psycopg2's exception for NUL; psycopg 3 raises a different one.
        if "\0" in (client_id or ""):
            return None
        return super()._load_application(client_id, request)  # type: ignore[no-untyped-call]

    def _extract_basic_auth(self, request: Any) -> str | None:
        # The library handles invalid base64 only if it is ASCII.
        text: str | None = super()._extract_basic_auth(request)  # type: ignore[no-untyped-call]
        return text if text and text.isascii() else None

    def authenticate_client(self, request: Any, *args: Any, **kwargs: Any) -> bool:
        if not super().authenticate_client(request, *args, **kwargs):  # type: ignore[no-untyped-call]
            return False
        condition = "application_id = %s AND revoked_at IS NULL"
        if client := db.find_one(ApiClient, condition, request.client.pk):
            request.client.api_client = client
        return client is not None

    def validate_scopes(
        self, client_id: str, scopes: list[str], client: Any, request: Any, *_: Any, **__: Any
    ) -> bool:
        """Return True, or raise `invalid_scope` with the `scopes` that `client` lacks.

        An unknown scope is partner input, so the error does not repeat it.
        """
        if not (denied_scopes := set(scopes).difference(client.api_client.scopes)):
            return True
        missing = " ".join(scope for scope in SCOPES if scope in denied_scopes)
        causes = [
            missing and f"This client lacks: {missing}.",
            denied_scopes - SCOPES.keys() and "A requested scope does not exist.",
            "Request no scope to get all that the client has.",
        ]
        raise InvalidScopeError(" ".join(cause for cause in causes if cause), request=request)


class _TokenIssuer(OAuthLibMixin):
    """Replaces the library's `TokenView`, which queries the new token only for an unused signal."""

    def issue_token(self, request: HttpRequest) -> HttpResponse:
        _, headers, body, status = self.create_token_response(request)  # type: ignore[no-untyped-call]
        headers.pop("Cache-Control", None)  # `Router` adds it to every response.
        return HttpResponse(body, status=status, headers=headers)


def token_view(request: HttpRequest) -> HttpResponseBase:
    """Serve `POST /oauth/token`. Any grant but `client_credentials` is rejected before oauthlib."""
    if request.method != "POST":
        response = _build_oauth_error("invalid_request", "Use POST.", status=405)
        response["Allow"] = "POST"
        return response
    try:
        body = read_body(request, MAX_TOKEN_REQUEST_BYTES)
    except Problem as problem:
        description = f"{problem.problem_type.title}. {problem.detail}"
        return _build_oauth_error("invalid_request", description)
    # Django parses a chunked body as an empty form, so rebuild the request with a length.
    request = WSGIRequest(request.META | {"wsgi.input": BytesIO(body), "CONTENT_LENGTH": len(body)})
    if request.content_type != "application/x-www-form-urlencoded" or request.GET:
        return _build_oauth_error("invalid_request", "Send a form body, with no query string.")
    request.encoding = "utf-8"  # Django would reject a form that is labelled ISO-8859-1.
    if "\0" in unquote(request.body.decode("latin-1")):
        return _build_oauth_error("invalid_request", "The form contains a NUL character.")
    if (grant := request.POST.get("grant_type")) != "client_credentials":
        error = "unsupported_grant_type" if grant else "invalid_request"
        return _build_oauth_error(error, "Send grant_type=client_credentials.")
    # RFC 8707. Every token is valid here, so none may be issued for another server's use.
    if not all(map(is_own_url, filter(None, request.POST.getlist("resource")))):
        return _build_oauth_error("invalid_target", "`resource` must be a URL of this broker.")
    raise_if_suspended()
    request.POST = _normalize_form(request.POST)  # type: ignore[assignment]
    return _TokenIssuer().issue_token(request)


def _normalize_form(form: QueryDict) -> QueryDict:
    """Return `form` with single spaces between scopes, and without its empty parameters.

    RFC 6749, section 3.2, treats an empty parameter as omitted. oauthlib does not.
    """
    parameters = form.dict() | {"scope": " ".join(form.get("scope", "").split())}
    return QueryDict(urlencode({name: value for name, value in parameters.items() if value}))


def _build_oauth_error(error: str, description: str, *, status: int = 400) -> HttpResponse:
    return build_json_response({"error": error, "error_description": description}, status=status)
