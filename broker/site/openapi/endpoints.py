"""Collects every app's endpoints, and describes those that span apps: the feed and monitoring."""

from typing import Annotated, Any, Literal

from pydantic import Field, RootModel

from broker.api import openapi as core
from broker.api.descriptors import (
    PAGE_QUERY,
    TEXT,
    UUID,
    EndpointSpec,
    Json,
    ResponseSchema,
    ResponseSpec,
    describe_list_parameter,
    describe_ok,
    describe_parameter,
)
from broker.api.events import EVENT_TYPES
from broker.api.pagination import MAX_LIMIT
from broker.checkpoints.api import openapi as checkpoints
from broker.webhooks.api import openapi as webhooks
from outcomes.api import openapi as outcomes
from reconciliation.api import openapi as effects

_APPS = core, outcomes, effects, webhooks, checkpoints
TAGS = {
    "tokens": "Signing in.",
    "references": "One accepted exchange between partners.",
    "outcomes": "What was reported to have happened: a chain for each reference.",
    "effects": "A change in another system, sent once and verified independently.",
    "events": "Every change, in order.",
    "webhooks": "The same events, sent to you.",
    "evidence": "Signed proof that can be checked without the broker.",
    "service": "For operators.",
}

AnyEvent = Annotated[outcomes.OutcomeEvent | effects.EffectEvent, Field(discriminator="type")]


class Event(RootModel[AnyEvent]):
    """A CloudEvent 1.0."""


class EventPage(ResponseSchema):
    items: list[AnyEvent]
    next: str = Field(description="Never null: keep it, and ask again with it as `after`.")


class Health(ResponseSchema):
    status: Literal["ok"]


class OpenApiDocument(RootModel[dict[str, Any]]):
    pass


_EVENT_QUERY = [
    PAGE_QUERY[0],
    describe_parameter("after", TEXT, "The `next` of the page before, `start` or `now`."),
    describe_list_parameter(
        "types", {"type": "string", "enum": list(EVENT_TYPES)}, "Only events of these types."
    ),
    describe_parameter("subject", UUID, "Only events with this `subject`."),
    describe_parameter(
        "include",
        {"type": "string", "enum": ["record"]},
        "Adds `data.record` to each event. It needs the scope that reads each type's subject.",
    ),
]
_EVENTS = {
    "GET /events": EndpointSpec(
        "list_events",
        "Read the event feed",
        describe_ok(
            EventPage, f"Up to `limit` events (at most {MAX_LIMIT:,}), and the cursor to keep."
        ),
        "A reader that keeps `next` sees each event exactly once, in order within a reference. "
        "`next` also moves past events that the filters exclude, so keep that of an empty page.",
        query=_EVENT_QUERY,
        waits_for="there is an event",
        problems=["cursor-lost"],
    ),
}
_SERVICE = {
    "GET /healthz": EndpointSpec("get_health", "Is the process up?", describe_ok(Health, "It is.")),
    "GET /readyz": EndpointSpec(
        "get_readiness", "Is the database usable?", describe_ok(Health, "It is, and is migrated.")
    ),
    "GET /metrics": EndpointSpec(
        "get_metrics",
        "Read the metrics",
        {
            200: ResponseSpec(
                "Prometheus text.", text=("text/plain", "broker_feed_lag_seconds 0.0\n")
            )
        },
    ),
    "GET /openapi.json": EndpointSpec(
        "get_openapi", "Read this document", describe_ok(OpenApiDocument, "OpenAPI 3.1.")
    ),
}
_SITE_ENDPOINTS = {"events": _EVENTS, "service": _SERVICE}
# The tag and specification of each "METHOD /path", in the document's order.
ENDPOINTS = {
    route: (tag, spec)
    for tag in TAGS
    for endpoints in [*(app.ENDPOINTS for app in _APPS), _SITE_ENDPOINTS]
    for route, spec in endpoints.get(tag, {}).items()
}

_CURSOR = "AAAAAAAAACoBnK9yMeBwAKwXLptfPYBGTKPGxw"
EXAMPLES: Json = {name: example for app in _APPS for name, example in app.EXAMPLES.items()} | {
    "Event": outcomes.EXAMPLE_EVENT,
    "EventPage": {"items": [outcomes.EXAMPLE_EVENT], "next": _CURSOR},
    "Health": {"status": "ok"},
    "OpenApiDocument": {"openapi": "3.1.0", "info": {}, "paths": {}},
}
