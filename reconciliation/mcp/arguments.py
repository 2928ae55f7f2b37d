"""The tools' arguments: their JSON Schemas, and their validation."""

from functools import cache
from typing import Annotated, Any

import msgspec
import orjson
from pydantic import Field, create_model

from broker.api.descriptors import Json, describe_filters
from broker.core.feed_watcher import MAX_WAIT_SECONDS
from broker.core.problems import make_validation_error
from broker.core.schemas import Id, Schema, validate_schema
from reconciliation.action_listing import ActionDescription, embed_schema
from reconciliation.api.views import EffectFilterSet
from reconciliation.dispatch.proposals import Proposal

# Far below the API's, because a page goes into a model's context.
DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 20, 100
# The prefix of the keys in `_meta` that set `_HOST_FIELDS`.
META_PREFIX = "outcome-broker/"
# A model writes the arguments, and the host's code writes `_meta`. A model must not choose whom a
# policy checks, or lift the guard against its own retries.
_HOST_FIELDS = ("onBehalfOf", "follows")

_WAIT_SCHEMA = {
    "type": "number",
    "minimum": 0,
    "maximum": MAX_WAIT_SECONDS,
    "description": "Seconds to wait for a final outcome or an approver's decision. Try 30.",
}
_OPTIONAL_PROPOSAL_SCHEMAS = {
    "wait": _WAIT_SCHEMA,
    "externalRefs": {
        "type": "array",
        "description": "Ids by which people can find the effect, such as a ticket's.",
        "items": {
            "type": "object",
            "properties": {"namespace": {"type": "string"}, "id": {"type": "string"}},
            "required": ["namespace", "id"],
            "additionalProperties": False,
        },
    },
    "executionReferenceId": {
        "type": "string",
        "format": "uuid",
        "description": "The execution reference that this belongs to, if you were given one.",
    },
}
_KEY_SCHEMA = {
    "type": "string",
    "minLength": 1,
    "maxLength": 255,
    "description": "Names this one change, such as ticket-5512-refund. Derive it from the task, "
    "and send the same key and input on every retry.",
}

Wait = Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)]


class _WaitArgument(Schema):
    wait: Wait | None = None


class GetArguments(_WaitArgument):
    id: Id


def build_action_schema(action: ActionDescription) -> Json:
    # As `Raw` it is encoded once, and the library does not reject its extension keywords.
    input_schema = msgspec.Raw(
        orjson.dumps(embed_schema(action["inputSchema"], "/properties/input"))
    )
    properties = {"input": input_schema, "deduplicationKey": _KEY_SCHEMA}
    return _build_object_schema(properties, _OPTIONAL_PROPOSAL_SCHEMAS)


def build_get_schema() -> Json:
    id_schema = {"type": "string", "format": "uuid", "description": "The effect's id."}
    return _build_object_schema({"id": id_schema}, {"wait": _WAIT_SCHEMA})


def build_find_schema() -> Json:
    """Return the parameters of `GET /effects`, with a smaller page."""
    properties = {
        parameter["name"]: parameter["schema"]
        | ({"description": parameter["description"]} if "description" in parameter else {})
        for parameter in describe_filters(EffectFilterSet)
    }
    properties["limit"] |= {"default": DEFAULT_PAGE_SIZE, "maximum": MAX_PAGE_SIZE}
    return _build_object_schema({}, properties)


def _build_object_schema(required: Json, optional: Json) -> Json:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def parse_proposal(action: str, arguments: Json, meta: Json) -> tuple[Proposal, float]:
    """Return the proposal of `action` in a call, and its `wait`. Raises `validation-failed`.

    `arguments` is changed in place, because its type records whether it had a repeated key.
    """
    for name in ("action", *_HOST_FIELDS):
        if name in arguments:
            detail = "This tool has no such argument."
            raise make_validation_error(f"/{name}", detail, code="unknown-field")
    wait = arguments.pop("wait", None)
    seconds = wait is not None and validate_schema(_WaitArgument, {"wait": wait}).wait
    for key in meta:
        if key.startswith(META_PREFIX):
            if (name := key.removeprefix(META_PREFIX)) not in _HOST_FIELDS:
                detail = f"After {META_PREFIX}, use one of: {', '.join(_HOST_FIELDS)}."
                raise make_validation_error("/_meta", detail, code="unknown-field")
            arguments[name] = meta[key]
    arguments["action"] = action
    return validate_schema(Proposal, arguments), seconds or 0


def parse_filters(arguments: Json) -> dict[str, str]:
    """Return `arguments` as the query of `GET /effects`. A null is an omitted filter."""
    values = validate_schema(_build_find_model(), arguments).model_dump(exclude_none=True)
    return {name: str(value) for name, value in ({"limit": DEFAULT_PAGE_SIZE} | values).items()}


@cache
def _build_find_model() -> type[Schema]:
    text = Annotated[str, Field(min_length=1)] | None
    fields: dict[str, Any] = {
        name: (text, Field(None, alias=name)) for name in [*EffectFilterSet.base_filters, "after"]
    }
    fields["limit"] = Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)] | None, None
    return create_model("FindArguments", __base__=Schema, **fields)
