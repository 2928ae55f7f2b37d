"""Adapts django-mcpz, which implements the protocol, to strict JSON, scopes and problems.

It overrides private methods: the library has no public way to return both text and structured
content, or to supply the parsed arguments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import orjson
from django.http import HttpRequest, HttpResponse
from django_mcpz.elicitation import Elicitation
from django_mcpz.jsonrpc import INVALID_PARAMS, error_response
from django_mcpz.server import MCPServer, Tool, public
from rest_framework.request import Request

from broker import __version__
from broker.core.actors import Caller
from broker.core.admission_control import PAGE_COST, SMALL_WORK, get_ticket
from broker.core.problems import Problem, format_json_pointer, make_validation_error
from broker.core.strict_json import find_json_errors
from reconciliation.mcp.guidance import INSTRUCTIONS, describe_problem

Json = dict[str, Any]

# These concern the request and not the tool, and keep their HTTP status for clients and metrics.
_HTTP_PROBLEM_CODES = {"unauthenticated", "insufficient-scope", "unavailable"}


class ToolCall(NamedTuple):
    """`arguments` and `meta` are not validated yet: pass them to `validate_schema`."""

    request: Request
    caller: Caller
    arguments: Json
    meta: Json


class ToolResult(NamedTuple):
    """`text` is for the model. `content` is the structured result, as encoded JSON."""

    text: str
    content: bytes | None = None
    is_error: bool = False


class ToolServer(MCPServer):
    """Serves messages that `McpView` has authenticated and parsed."""

    def __init__(self) -> None:
        super().__init__(
            name="outcome-broker",
            title="Outcome Broker",
            version=__version__,
            instructions=INSTRUCTIONS,
            auth=public,
        )
        self._scopes: dict[str, str] = {}

    def add_tool(
        self,
        function: Callable[[ToolCall], ToolResult],
        /,
        *,
        name: str,
        scope: str,
        **options: Any,
    ) -> None:
        """Register `function` for tokens with `scope`. `options` are those of `MCPServer.tool`."""
        self._scopes[name] = scope
        self.tool(
            name=name,
            permission=lambda request: scope in _get_call(request).caller.scopes,
            **options,
        )(function)

    def handle_message(self, request: Request) -> HttpResponse:
        """Return the response to the JSON-RPC message in `request.data`.

        The library gets the message without its arguments. Its parser would keep the last of two
        equal keys and round decimals, and its log record would hold them.
        """
        message = request.data
        params = message.get("params") if isinstance(message, dict) else None
        params = params if isinstance(params, dict) else {}
        arguments = params.pop("arguments") if isinstance(params.get("arguments"), dict) else {}
        meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        _validate_envelope(message)
        http_request = request._request
        caller = http_request.META["broker.caller"]
        # `default` encodes the float subclass that marks a rounded number.
        http_request._body = orjson.dumps(message, default=float)
        http_request.META["broker.tool_call"] = ToolCall(request, caller, arguments, meta)
        try:
            return self(http_request)
        finally:
            del http_request.META["broker.tool_call"]  # A cycle would keep the body in memory.

    def _tools_list(
        self, request: HttpRequest, request_id: str | int, params: Json
    ) -> HttpResponse:
        get_ticket().acquire(SMALL_WORK, PAGE_COST)
        return super()._tools_list(request, request_id, params)

    def _tools_call(
        self, request: HttpRequest, request_id: str | int, params: Json, *, legacy: bool = False
    ) -> HttpResponse:
        """Tell a missing scope from an unknown tool, whose name the library would repeat."""
        name = params.get("name")
        if not (isinstance(name, str) and (scope := self._scopes.get(name))):
            return error_response(request_id, INVALID_PARAMS, "name: Use a tool from tools/list.")
        if scope not in _get_call(request).caller.scopes:
            detail = f"This tool needs a token with the scope {scope}."
            raise Problem("insufficient-scope", detail, scope=scope)
        return super()._tools_call(request, request_id, params, legacy=legacy)

    def _run_tool(
        self,
        request: HttpRequest,
        request_id: str | int,
        tool: Tool,
        arguments: Json,
        elicitation: Elicitation,
    ) -> tuple[HttpResponse, str]:
        """Run `tool`. A `Problem` becomes a tool error; any other exception reaches the view."""
        try:
            result = tool.func(_get_call(request))
        except Problem as problem:
            if problem.code in _HTTP_PROBLEM_CODES:
                raise
            request.META["broker.problem"] = problem.code
            result = ToolResult(describe_problem(problem), is_error=True)
        response = self._result(request, request_id, _serialize_result(result))
        return response, "tool_error" if result.is_error else "ok"


def _get_call(request: HttpRequest) -> ToolCall:
    call: ToolCall = request.META["broker.tool_call"]
    return call


def _validate_envelope(message: object) -> None:
    """Raise a problem for a repeated key or invalid text. No number in it is stored."""
    for path, code, detail in find_json_errors(message):
        if code != "number-out-of-range":
            raise make_validation_error(format_json_pointer(path), detail, code=code)


def _serialize_result(result: ToolResult) -> Json:
    blocks = [{"type": "text", "text": result.text}]
    serialized: Json = {"content": blocks, "isError": result.is_error}
    if result.content is not None:
        # Repeated as text, for hosts that do not show structured content to the model.
        blocks.append({"type": "text", "text": result.content.decode()})
        serialized["structuredContent"] = msgspec.Raw(result.content)
    return serialized
