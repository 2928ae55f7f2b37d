"""The OpenAPI description of `GET /reports/effects`."""

from pydantic import Field

from broker.api.descriptors import (
    EXAMPLE_TIME,
    TEXT,
    TIME,
    EndpointSpec,
    ResponseSchema,
    describe_ok,
    describe_parameter,
)
from broker.core.schemas import Time
from reconciliation.reports.periods import IntervalUnit
from reconciliation.rules.enums import UNKNOWN_REASONS


class TimeToResolve(ResponseSchema):
    """From proposal to final result, among the effects that became `UNKNOWN`, by nearest rank."""

    seconds: float | None = Field(
        description="An effect that is still `UNKNOWN` ranks last. Null if one has this rank."
    )
    minimum_seconds: float = Field(description="The value if all of those were resolved now.")


class UnknownAges(ResponseSchema):
    """The effects that are still `UNKNOWN`, by age. A released one is in no other band."""

    under_hour: int
    hour_to_day: int
    day_to_week: int
    over_week: int
    released: int


class ReportGroup(ResponseSchema):
    """The current state of the effects proposed from `since` until `until`."""

    since: Time
    until: Time
    action: str | None = Field(description="Null for all. `(undeclared)` groups unknown names.")
    organization_id: str | None = Field(description="Null for all.")
    requests: int = Field(
        description="The sum of the next six. An approved proposal and its effect are one request."
    )
    committed: int
    disproved: int
    unknown: int
    in_flight: int
    not_dispatched: int
    awaiting_approval: int
    dispatched: int = Field(description="`committed` + `disproved` + `unknown`.")
    became_unknown: int = Field(description="Those whose first result was `UNKNOWN`.")
    resolved: int = Field(description="Those of `becameUnknown` that have a final result.")
    unknown_share: float | None = Field(
        description="`becameUnknown` / `dispatched`. Null if none was dispatched."
    )
    unknown_reasons: dict[str, int] = Field(description="`becameUnknown`, by its first reason.")
    unknown_ages: UnknownAges
    median_time_to_resolve: TimeToResolve | None = Field(description="Null if none became UNKNOWN.")
    p95_time_to_resolve: TimeToResolve | None
    disputes_opened: int | None = Field(description="By who raised them. Null for an action.")
    disputes_closed: int | None


class EffectReport(ResponseSchema):
    generated_at: Time
    time_zone: str
    interval: IntervalUnit = Field(description="The calendar unit of `byInterval`.")
    total: ReportGroup
    by_action: list[ReportGroup]
    by_partner: list[ReportGroup]
    by_action_and_partner: list[ReportGroup]
    by_interval: list[ReportGroup]


ENDPOINTS = {
    "GET /reports/effects": EndpointSpec(
        "get_effect_report",
        "Report on every organization's effects and disputes",
        describe_ok(EffectReport, "The figures of the portal's Reports page."),
        "Its scope is only for the operator's own clients.",
        query=[
            describe_parameter("since", TIME, "Inclusive. By default, 30 days before `until`."),
            describe_parameter("until", TIME, "Exclusive. By default, the end of today."),
            describe_parameter("timeZone", TEXT, "The IANA zone that defines days. Default: UTC."),
            describe_parameter("action", TEXT),
            describe_parameter("organizationId", TEXT),
        ],
    )
}

_GROUP = {
    "since": "2026-03-02T16:00:00Z",
    "until": "2026-03-02T17:00:00Z",
    **dict.fromkeys(["action", "organizationId"]),
    "requests": 42,
    "committed": 39,
    "disproved": 0,
    "unknown": 1,
    "inFlight": 0,
    "notDispatched": 2,
    "awaitingApproval": 0,
    "dispatched": 40,
    "becameUnknown": 4,
    "resolved": 3,
    "unknownShare": 0.1,
    "unknownReasons": {reason.value: 0 for reason in UNKNOWN_REASONS} | {"verifier-unavailable": 4},
    "unknownAges": {"underHour": 1, "hourToDay": 0, "dayToWeek": 0, "overWeek": 0, "released": 0},
    "medianTimeToResolve": {"seconds": 30.2, "minimumSeconds": 30.2},
    "p95TimeToResolve": {"seconds": None, "minimumSeconds": 1840.5},
    "disputesOpened": 0,
    "disputesClosed": 0,
}
_ACTION = {"action": "cancel-subscription", "disputesOpened": None, "disputesClosed": None}
_PARTNER = {"organizationId": "shipper"}
EXAMPLES = {
    "EffectReport": {
        "generatedAt": EXAMPLE_TIME,
        "timeZone": "UTC",
        "interval": "hour",
        "total": _GROUP,
        "byAction": [_GROUP | _ACTION],
        "byPartner": [_GROUP | _PARTNER],
        "byActionAndPartner": [_GROUP | _ACTION | _PARTNER],
        "byInterval": [_GROUP],
    }
}
