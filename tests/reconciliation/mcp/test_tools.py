"""The tools' definitions, arguments and results."""

import json

from django.core.management import call_command
from jsonschema import Draft202012Validator

from reconciliation.mcp.guidance import describe_effect
from reconciliation.models import Effect
from reconciliation.rules.enums import NOT_DISPATCHED_REASONS, ApprovalStatus, Reason
from tests.support.effects import CANCEL, EffectFactory, get_state
from tests.support.mcp import call_tool, get_text, list_tools, send_message
from tests.support.partner import Partner


def call_cancel(partner, key, subscription="sub-381", *, tool=CANCEL, meta=None, **arguments):
    arguments |= {"input": {"subscriptionId": subscription}, "deduplicationKey": key}
    return call_tool(partner, tool, arguments, meta=meta)


def test_definitions_have_descriptions_and_accurate_hints(shipper, billing):
    billing.install(description="Cancel a subscription at once.")

    tools = list_tools(shipper)

    assert tools[CANCEL]["description"].startswith("Cancel a subscription at once.")
    assert tools[CANCEL]["inputSchema"]["required"] == ["input", "deduplicationKey"]
    assert tools[CANCEL]["annotations"] == {
        "readOnlyHint": False,
        "destructiveHint": True,
        "idempotentHint": True,
        "openWorldHint": True,
    }
    assert [tool["annotations"]["readOnlyHint"] for tool in tools.values()] == [False, True, True]
    for tool in tools.values():
        Draft202012Validator.check_schema(tool["inputSchema"])


def test_references_in_an_input_schema_resolve_inside_the_tools_schema(shipper, billing):
    properties = {"subscriptionId": {"$ref": "#/$defs/id"}, "parent": {"$ref": "#"}}
    definitions = {"id": {"type": "string", "pattern": "^sub-", "x-mcp-header": "Id"}}
    billing.install(input={"type": "object", "properties": properties, "$defs": definitions})
    validator = Draft202012Validator(list_tools(shipper)[CANCEL]["inputSchema"])

    def is_valid(parent_id):
        input = {"subscriptionId": "sub-1", "parent": {"subscriptionId": parent_id}}
        return validator.is_valid({"input": input, "deduplicationKey": "key"})

    assert is_valid("sub-2")
    assert not is_valid("other")


def test_action_with_a_built_in_tools_name_gets_an_underscore(shipper, billing, capsys):
    billing.document["actions"] = {"get_effect": billing.action}
    billing.install()

    effect = call_cancel(shipper, "key", tool="_get_effect")["structuredContent"]

    assert list(list_tools(shipper)) == ["_get_effect", "get_effect", "find_effects"]
    assert (effect["action"], effect["outcome"]) == ("get_effect", "COMMITTED")
    assert call_tool(shipper, "get_effect", {"id": effect["id"]})["structuredContent"] == effect
    call_command("check_actions")
    assert "the MCP tool _get_effect" in capsys.readouterr().out


def test_another_organization_learns_of_no_action_or_effect(shipper, outsider, billing):
    effect = call_cancel(shipper, "key")["structuredContent"]

    def call(name):
        return send_message(outsider, "tools/call", name=name, arguments={}).json()

    assert list(list_tools(outsider)) == ["get_effect", "find_effects"]
    assert call(CANCEL) == call("no-such-action")
    assert call(CANCEL)["error"]["code"] == -32602
    assert get_text(call_tool(outsider, "get_effect", {"id": effect["id"]})).startswith("not-found")
    assert call_tool(outsider, "find_effects", {})["structuredContent"]["items"] == []


def test_invalid_argument_is_a_tool_error_that_names_it(shipper, billing):
    valid = {"input": {"subscriptionId": "sub-381"}, "deduplicationKey": "key"}
    for name, arguments, pointer in [
        (CANCEL, {"input": valid["input"]}, "/deduplicationKey"),
        (CANCEL, {"deduplicationKey": "key"}, "/input"),
        (CANCEL, valid | {"deduplicationKey": ""}, "/deduplicationKey"),
        (CANCEL, valid | {"subscriptionId": "private"}, "/subscriptionId"),
        (CANCEL, valid | {"action": "private"}, "/action"),
        (CANCEL, valid | {"onBehalfOf": "private"}, "/onBehalfOf"),
        (CANCEL, valid | {"follows": "private"}, "/follows"),
        (CANCEL, valid | {"wait": 61}, "/wait"),
        (CANCEL, valid | {"wait": "private"}, "/wait"),
        ("get_effect", None, "/id"),
        ("get_effect", {"id": "private"}, "/id"),
        ("find_effects", {"outcome": "private"}, "/outcome"),
        ("find_effects", {"after": "private"}, "/after"),
        ("find_effects", {"subject": ""}, "/subject"),
        ("find_effects", {"limit": 101}, "/limit"),
        ("find_effects", {"status": "private"}, "/status"),
    ]:
        result = call_tool(shipper, name, arguments)

        assert result["isError"]
        assert f"\n{pointer}: " in get_text(result)
        assert "private" not in json.dumps(result)
    assert billing.sent == []
    assert not Effect.objects.exists()


def test_rejections_say_whether_to_call_again(shipper, billing):
    call_cancel(shipper, "key")
    conflict = call_cancel(shipper, "key", "sub-382")
    call_command("pause", CANCEL)
    paused = call_cancel(shipper, "other-key", "sub-382")

    assert conflict["isError"]
    assert "may have taken effect" in get_text(conflict)
    assert paused["isError"]
    assert "Call again with the same arguments" in get_text(paused)
    assert len(billing.sent) == 1


def test_only_the_host_can_name_a_user_or_repeat_a_change(shipper, billing):
    first = call_cancel(shipper, "first")["structuredContent"]
    repeat = call_cancel(shipper, "second")
    misspelled = call_cancel(shipper, "third", meta={"outcome-broker/onbehalfof": "agent-7"})
    assert repeat["structuredContent"]["reason"] == "already-committed"
    assert "do not report a failure" in get_text(repeat)
    assert misspelled["isError"]

    meta = {"outcome-broker/follows": first["id"], "outcome-broker/onBehalfOf": "agent-7"}
    effect = call_cancel(shipper, "third", meta=meta)["structuredContent"]

    assert (effect["follows"], effect["onBehalfOf"]) == (first["id"], "agent-7")
    assert len(billing.sent) == 2


def test_find_effects_has_the_filters_and_pages_of_the_api(shipper, billing):
    refs = [{"namespace": "helpdesk", "id": "5512"}]
    for number in range(3):
        call_cancel(
            shipper, f"key-{number}", f"sub-{number}", externalRefs=refs if number else None
        )
    filters = {"externalRef": "helpdesk:5512", "outcome": "COMMITTED", "limit": 1}

    first = call_tool(shipper, "find_effects", filters | {"action": None})
    page = first["structuredContent"]
    last = call_tool(shipper, "find_effects", filters | {"after": page["next"]})

    assert (
        page == shipper.get("/effects", **filters).json() == json.loads(first["content"][1]["text"])
    )
    assert "There are more" in get_text(first)
    assert [item["deduplicationKey"] for item in last["structuredContent"]["items"]] == ["key-2"]


def test_unknown_is_returned_when_the_wait_ends(shipper, billing):
    billing.disable_records()

    result = call_cancel(shipper, "key", wait=0.1)

    assert not result["isError"]
    assert get_state(result["structuredContent"]) == ("UNKNOWN", "verifier-unavailable")


def test_pending_approval_tells_the_model_to_wait_then_where_to_look(shipper, billing):
    billing.install(approval={"when": "true"})

    pending = call_cancel(shipper, "key")
    id = pending["structuredContent"]["id"]
    retry = call_cancel(shipper, "other-key")

    for result in (pending, retry):
        assert not result["isError"]
        assert "Do not repeat" in get_text(result)
        assert f'{{"id": "{id}", "wait": 30}}' in get_text(result)
    assert billing.sent == []
    decision = {"decision": "approve", "reason": "Checked."}
    approved = Partner("shipper").post(f"/effects/{id}/approvals", decision).json()
    decided = call_tool(shipper, "get_effect", {"id": id, "wait": 60})
    assert f'{{"id": "{approved["id"]}", "wait": 30}}' in get_text(decided)
    assert get_text(call_tool(shipper, "get_effect", {"id": approved["id"]})).startswith(
        "COMMITTED"
    )
    assert len(billing.sent) == 1


def test_contradicted_claim_is_not_offered(shipper, billing):
    effect = EffectFactory(outcome="COMMITTED", contradicted=True)

    result = call_tool(shipper, "get_effect", {"id": str(effect.id)})

    assert "contradicts" in get_text(result)
    assert result["structuredContent"]["claim"] not in get_text(result)


def test_every_refusal_has_advice():
    effect = {"id": "id", "outcome": "NOT_DISPATCHED", "claim": "Not sent.", "contradictions": []}
    cases = [(reason, "pending") for reason in NOT_DISPATCHED_REASONS]
    cases += [(Reason.APPROVAL_REQUIRED, status) for status in ApprovalStatus]

    for reason, status in cases:
        approval = {"status": status, "effectId": None}
        text = describe_effect(effect | {"reason": reason, "blockedBy": None, "approval": approval})
        assert len(text.splitlines()) == 2, reason
