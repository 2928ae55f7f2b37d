"""`GET /actions`, and the agreement of its schemas with what the broker accepts."""

from jsonschema import Draft202012Validator

from reconciliation import registry
from reconciliation.action_listing import embed_schema
from reconciliation.dispatch.proposals import Proposal, prepare_proposal
from tests.support.effects import CANCEL, build_cancel_body
from tests.support.partner import Partner, get_error_summary

TEXT = {"type": "string"}
SCHEMAS = [
    {},
    {"properties": {"subscriptionId": {"type": ["string", "null"]}, "note": TEXT}},
    {"properties": {"subscriptionId": {"pattern": "^[a-z -]*$"}}, "additionalProperties": False},
    {"additionalProperties": TEXT},
    {"properties": {"subscriptionId": TEXT, "note": {"$ref": "#"}}},
    {"properties": {"subscriptionId": TEXT, "note": {"$ref": "#/properties/subscriptionId"}}},
    {
        "$id": "https://example.com/cancel",
        "$defs": {"a b/c": {"$anchor": "text", **TEXT}, "never": False},
        "properties": {"subscriptionId": {"$ref": "#text"}, "note": {"$ref": "#/$defs/never"}},
    },
]
VALUES = ["sub", "", " ", 7, True, None, [], {}, {"subscriptionId": 7}]
INPUTS = [
    *VALUES[:5],
    {},
    *({"subscriptionId": value} for value in VALUES),
    *({"subscriptionId": "sub", "note": value} for value in VALUES),
]


def test_lists_only_the_callers_actions(billing, shipper, carrier, outsider):
    billing.document["actions"]["archive"] = billing.action | {"organizations": ["shipper"]}
    billing.install(description="Cancel a subscription now.")

    assert [action["name"] for action in shipper.list("/actions")] == ["archive", CANCEL]
    assert outsider.get("/actions").json() == {"items": [], "next": None}
    assert carrier.list("/actions") == [
        {
            "name": CANCEL,
            "description": "Cancel a subscription now.",
            "inputSchema": {
                "$schema": "https://json-schema.org/draft/2020-12/schema",
                "type": "object",
                "required": ["subscriptionId"],
                "properties": {"subscriptionId": TEXT | {"pattern": r"\S"}, "note": {}},
            },
        }
    ]
    assert get_error_summary(shipper.get("/actions", name="x"))[::2] == (422, "/name")
    assert Partner("shipper", scopes=["effects:write"]).get("/actions").status_code == 403


def test_input_schema_agrees_with_the_broker_alone_and_embedded(billing, shipper):
    for declared in SCHEMAS:
        billing.install(input=declared)
        [action] = shipper.list("/actions")
        schema = action["inputSchema"]
        Draft202012Validator.check_schema(schema)
        alone = Draft202012Validator(schema)
        embedded = Draft202012Validator({"properties": {"input": embed_schema(schema)}})
        for value in INPUTS:
            proposal = Proposal.model_validate(build_cancel_body(input=value))
            refusal = prepare_proposal(shipper.caller, proposal, registry.get_catalog()).refusal
            verdicts = {alone.is_valid(value), embedded.is_valid({"input": value})}
            assert verdicts == {refusal is None}, (declared, value)
