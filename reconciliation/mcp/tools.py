"""The tools: one for each action, `get_effect` and `find_effects`."""

import time
from functools import cache, lru_cache, partial

import orjson

from broker.api.authentication import reauthenticate
from broker.api.descriptors import Json, build_page_schema
from broker.core.schemas import validate_schema
from reconciliation import registry, serialization
from reconciliation.action_listing import list_actions
from reconciliation.actions.catalog import Catalog
from reconciliation.actions.tool_names import FIND_EFFECTS, GET_EFFECT, get_tool_name
from reconciliation.api import openapi
from reconciliation.api.views import EffectListView, propose_with_rechecks
from reconciliation.mcp import arguments, guidance
from reconciliation.mcp.protocol import ToolCall, ToolResult, ToolServer
from reconciliation.rules.enums import Reason
from reconciliation.waiting import wait_for_effect

_READ_HINTS: Json = {
    "read_only": True,
    "destructive": False,
    "idempotent": True,
    "open_world": False,
}
# Equal arguments include the key, so a repeated call is a replay.
_ACTION_HINTS: Json = {
    "read_only": False,
    "destructive": True,
    "idempotent": True,
    "open_world": True,
}


def get_server(organization_id: str) -> ToolServer:
    """Return the server for `organization_id`. It knows no other organization's actions."""
    return _build_server(registry.get_catalog(), organization_id)


@lru_cache(maxsize=256)
def _build_server(_catalog: Catalog, organization_id: str) -> ToolServer:
    server = ToolServer()
    effect_schema, page_schema = _build_output_schemas()
    for action in list_actions(organization_id):
        server.add_tool(
            partial(_propose_effect, action["name"]),
            name=get_tool_name(action["name"]),
            scope="effects:write",
            description=guidance.describe_action(action["name"], action["description"]),
            input_schema=arguments.build_action_schema(action),
            output_schema=effect_schema,
            **_ACTION_HINTS,
        )
    add_read_tool = partial(server.add_tool, scope="effects:read", **_READ_HINTS)
    add_read_tool(
        _get_effect,
        name=GET_EFFECT,
        description=guidance.GET_DESCRIPTION,
        input_schema=arguments.build_get_schema(),
        output_schema=effect_schema,
    )
    add_read_tool(
        _find_effects,
        name=FIND_EFFECTS,
        description=guidance.FIND_DESCRIPTION,
        input_schema=arguments.build_find_schema(),
        output_schema=page_schema,
    )
    return server


@cache
def _build_output_schemas() -> tuple[Json, Json]:
    return openapi.Effect.model_json_schema(), build_page_schema(openapi.Effect).model_json_schema()


def _propose_effect(action: str, call: ToolCall) -> ToolResult:
    """Invalid input is recorded, as in the API, and is also a tool error, which a model fixes."""
    started_at = time.monotonic()
    proposal, seconds = arguments.parse_proposal(action, call.arguments, call.meta)
    attempt = propose_with_rechecks(call.caller, proposal)
    effect = wait_for_effect(
        attempt.effect,
        seconds=started_at + seconds - time.monotonic(),
        reauthenticate=partial(reauthenticate, call.request._request.META),
        is_proposal=True,
    )
    text = guidance.describe_effect(effect, replayed=attempt.replayed)
    return ToolResult(text, orjson.dumps(effect), is_error=effect["reason"] == Reason.INVALID_INPUT)


def _get_effect(call: ToolCall) -> ToolResult:
    parsed = validate_schema(arguments.GetArguments, call.arguments)
    effect = serialization.get_effect_json(parsed.id, organization_id=call.caller.organization_id)
    check_token = partial(reauthenticate, call.request._request.META)
    effect = wait_for_effect(effect, seconds=parsed.wait or 0, reauthenticate=check_token)
    return ToolResult(guidance.describe_effect(effect), orjson.dumps(effect))


def _find_effects(call: ToolCall) -> ToolResult:
    query = arguments.parse_filters(call.arguments)
    view = EffectListView(request=call.request, caller=call.caller, query=query)
    page = view.get(call.request).content
    return ToolResult(guidance.describe_page(orjson.loads(page)), page)
