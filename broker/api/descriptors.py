"""The types with which each app's `openapi` module describes its endpoints.

Such a module defines `ENDPOINTS`, by tag and then by "METHOD /path", and `EXAMPLES`, by schema
name. It is imported only on the first request for the document, or to `/mcp`. A schema's name and
docstring are part of the document.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from django_filters import ChoiceFilter, Filter, FilterSet
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_camel

from broker.api.filters import MAX_LISTED_IDS, IdFilter, IdListFilter, TimeFilter
from broker.api.pagination import DEFAULT_LIMIT, MAX_LIMIT
from broker.core.schemas import Id, Time

Json = dict[str, Any]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
TEXT = {"type": "string", "minLength": 1}
TIME = {"type": "string", "format": "date-time"}
UUID = {"type": "string", "format": "uuid"}

EXAMPLE_TIME = "2026-03-02T16:47:12.480211Z"
EXAMPLE_ACTOR = {"organizationId": "carrier", "clientId": "4be1a0c97d52f3861ea7c04d"}


@dataclass(frozen=True)
class ResponseSpec:
    description: str
    schema: type[BaseModel] | None = None
    headers: Sequence[str] = ()
    text: tuple[str, str] | None = None
    """The media type and an example, for a response that is not JSON."""


@dataclass(frozen=True)
class EndpointSpec:
    """One OpenAPI operation. Its scope and the generic problem codes are derived from its route."""

    id: str
    summary: str
    responses: Mapping[int, ResponseSpec]
    description: str = ""
    body: type[BaseModel] | None = None
    media_type: str = "application/json"
    query: Sequence[Json] = ()
    waits_for: str = ""
    """What ends the wait, if the endpoint takes `Prefer: wait`."""
    problems: Sequence[str] = ()
    security: Sequence[Json] = field(default_factory=list)


def _allow_extra_properties(schema: Json) -> None:
    schema.pop("additionalProperties", None)


class ResponseSchema(BaseModel):
    """Describes a response; it does not render one, since records are served as stored text.

    Contract tests validate real responses against it, and fail on an extra field. The published
    schema allows extra fields, so that adding one does not break generated clients.
    """

    model_config = ConfigDict(
        extra="forbid", alias_generator=to_camel, json_schema_extra=_allow_extra_properties
    )


class FieldError(ResponseSchema):
    code: str
    pointer: str = Field(description="A JSON Pointer into the body, or `/name` of a parameter.")
    detail: str


class Problem(ResponseSchema):
    """RFC 9457. Act on `code`; the wording may change."""

    type: str = Field(description="The address of this code's explanation.")
    title: str
    status: int
    code: str
    detail: str
    errors: list[FieldError]
    head_outcome_id: Id | None = Field(None, description="In a 409 about a chain.")
    reference_version: int | None = Field(None, description="In a 409 about a chain.")


class Actor(ResponseSchema):
    organization_id: str
    client_id: str


class EventData(ResponseSchema):
    record: Json | None = Field(
        None,
        description="Only with `include=record`: the subject as its own endpoint returns it "
        "now, or null once it is disposed of.",
    )


class CloudEvent(ResponseSchema):
    specversion: Literal["1.0"]
    id: Id
    source: str
    subject: Id = Field(description="The id of what changed.")
    time: Time
    datacontenttype: Literal["application/json"]


def build_page_schema(item: type[BaseModel]) -> type[ResponseSchema]:
    next_page = Field(description="Send it as `after` for the next page. Null on the last one.")
    return create_model(
        f"{item.__name__}Page",
        __base__=ResponseSchema,
        items=list[item],  # type: ignore[valid-type]
        next=(str | None, next_page),
    )


def build_page_examples(**examples: Json) -> Json:
    """Return `examples`, keyed by schema name, plus a one-item page of each."""
    pages = {f"{name}Page": {"items": [item], "next": None} for name, item in examples.items()}
    return examples | pages


def describe_ok(schema: type[BaseModel], description: str) -> dict[int, ResponseSpec]:
    return {200: ResponseSpec(description, schema)}


def describe_write(schema: type[BaseModel]) -> dict[int, ResponseSpec]:
    """Return the responses of an idempotent write: 201, or 200 for a replay."""
    return {
        201: ResponseSpec("Stored, and on disk.", schema, ["Location"]),
        200: ResponseSpec(
            "A replay: this was stored before, and nothing happened again.",
            schema,
            ["Location", "Idempotent-Replayed"],
        ),
    }


def describe_parameter(name: str, schema: Mapping[str, object], description: str = "") -> Json:
    optional_fields = {"description": description} if description else {}
    return {"name": name, "in": "query", "schema": schema, **optional_fields}


def describe_list_parameter(name: str, items: Mapping[str, object], description: str) -> Json:
    """Describe a parameter whose values are separated by commas."""
    schema = {"type": "array", "items": items, "minItems": 1}
    return describe_parameter(name, schema, description) | {"explode": False}


PAGE_QUERY = [
    describe_parameter(
        "limit",
        {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT},
        "The most items. A page of large ones may hold fewer, and still not be the last.",
    ),
    describe_parameter("after", TEXT, "The `next` of the page before."),
]


def describe_filters(filter_set: type[FilterSet]) -> list[Json]:
    """Return the query parameters of `filter_set`, followed by the pagination parameters."""
    return [_describe_filter(*pair) for pair in filter_set.base_filters.items()] + PAGE_QUERY


def _describe_filter(name: str, filter_: Filter) -> Json:
    if isinstance(filter_, IdListFilter):
        return describe_list_parameter(name, UUID, f"Up to {MAX_LISTED_IDS}.")
    return describe_parameter(name, _get_filter_schema(filter_), filter_.extra.get("help_text", ""))


def _get_filter_schema(filter_: Filter) -> Mapping[str, object]:
    if isinstance(filter_, ChoiceFilter):
        return {"type": "string", "enum": [value for value, _ in filter_.extra["choices"]]}
    return {IdFilter: UUID, TimeFilter: TIME}.get(type(filter_), TEXT)
