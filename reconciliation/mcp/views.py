"""The HTTP side of MCP. As a `PartnerView`, it has the API's tokens, limits and parser."""

from http import HTTPStatus
from typing import Any

import orjson
from django.http import HttpResponse
from rest_framework.request import Request

from broker.api.exception_handler import convert_to_problem
from broker.api.oauth_metadata import format_challenge, is_own_url
from broker.api.parsers import ExactNumberJsonParser
from broker.api.responses import build_problem_response
from broker.api.views import PartnerView
from broker.core.problems import Problem

MCP_SCOPES = ("effects:read", "effects:write")

# JSON-RPC 2.0 error codes.
_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603


class McpView(PartnerView):
    """Accepts a token with any of `MCP_SCOPES`. Each tool then requires its own."""

    scopes = {"POST": " or ".join(MCP_SCOPES)}
    parser_classes = [ExactNumberJsonParser]

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """Reject another site's page, as the protocol requires, before its token is read."""
        origin = request._request.META.get("HTTP_ORIGIN")
        if origin is not None and not is_own_url(origin):
            problem = Problem("bad-request", "The Origin header names another site. Omit it.")
            problem.status = HTTPStatus.FORBIDDEN
            raise problem
        super().initial(request, *args, **kwargs)

    def check_permissions(self, request: Request) -> None:
        if request._request.method != "POST":
            raise Problem("method-not-allowed", "Use POST. There is no event stream or session.")
        if self.caller.scopes.isdisjoint(MCP_SCOPES):
            detail = f"This needs a token with the scope {self.scopes['POST']}."
            raise Problem("insufficient-scope", detail)

    def post(self, request: Request) -> HttpResponse:
        # Imported here, so that only a process that serves MCP loads the library.
        from reconciliation.mcp.tools import get_server

        return get_server(self.caller.organization_id).handle_message(request)

    def handle_exception(self, exc: Exception) -> HttpResponse:  # type: ignore[override]
        """Return the API's status and headers, with the problem inside a JSON-RPC error.

        An MCP client discards any other error body, and with it the cause.
        """
        problem = convert_to_problem(exc)
        response = build_problem_response(problem)
        error = {
            "code": _get_error_code(problem),
            "message": f"{problem.problem_type.title}. {problem}",
            "data": problem.to_json(),
        }
        response.content = orjson.dumps({"jsonrpc": "2.0", "id": None, "error": error})
        response["Content-Type"] = "application/json"
        if problem.code == "unauthenticated":
            response["WWW-Authenticate"] = format_challenge(self.request._request)
        elif problem.code == "insufficient-scope":
            scope = str(problem.members.get("scope", " ".join(MCP_SCOPES)))
            response["WWW-Authenticate"] = format_challenge(
                self.request._request, error="insufficient_scope", scope=scope
            )
        return response


def _get_error_code(problem: Problem) -> int:
    if problem.code == "malformed-json":
        return _PARSE_ERROR
    is_transient = problem.status == HTTPStatus.TOO_MANY_REQUESTS or problem.status >= 500
    return _INTERNAL_ERROR if is_transient else _INVALID_REQUEST
