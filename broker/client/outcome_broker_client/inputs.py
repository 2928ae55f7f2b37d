"""The API's request bodies and list filters, as typed dicts in the API's own names."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NotRequired, Required, TypeAlias
from uuid import UUID

from typing_extensions import ReadOnly, TypedDict

from outcome_broker_client.types import (
    ApprovalStatus,
    ConfirmationStatus,
    ExecutionStatus,
    ExternalRef,
    Outcome,
    ReferenceStatus,
)

Id: TypeAlias = str | UUID
Time: TypeAlias = str | datetime
"""RFC 3339 with an offset, or an aware `datetime`."""


# The members of these three are read-only, so that a response's values can be sent back.
class TimeRangeInput(TypedDict):
    start: ReadOnly[Time]
    end: ReadOnly[NotRequired[Time | None]]


class ConfirmationInput(TypedDict):
    organizationId: ReadOnly[str]
    status: ReadOnly[ConfirmationStatus]
    confirmedAt: ReadOnly[NotRequired[Time | None]]


class DeviationInput(TypedDict):
    code: ReadOnly[str]
    description: ReadOnly[NotRequired[str | None]]
    occurredAt: ReadOnly[NotRequired[Time | None]]


class NewReference(TypedDict):
    partnerRelationshipId: str
    participatingOrganizationIds: Sequence[str]
    deduplicationKey: str
    exchangeId: NotRequired[str | None]
    externalRefs: NotRequired[Sequence[ExternalRef] | None]


class _RecordContent(TypedDict, total=False):
    status: Required[ExecutionStatus]
    deduplicationKey: Required[str]
    plannedTimeRange: TimeRangeInput | None
    actualTimeRange: TimeRangeInput | None
    externalExecutionRefs: Sequence[ExternalRef] | None
    operationalDeviations: Sequence[DeviationInput] | None
    capacityUtilizationObservations: Mapping[str, Any] | None
    routeObservations: Mapping[str, Any] | None
    extensions: Mapping[str, Any] | None
    schemaVersion: str | None


class Submission(_RecordContent):
    executionReferenceId: Id
    resourceVersion: int
    participantConfirmations: Sequence[ConfirmationInput]


class RelationshipSubmission(_RecordContent):
    """A submission whose reference does not exist yet. Only a dry run accepts it."""

    partnerRelationshipId: str
    participatingOrganizationIds: NotRequired[Sequence[str] | None]
    resourceVersion: NotRequired[int | None]
    participantConfirmations: Sequence[ConfirmationInput]


class Correction(_RecordContent, total=False):
    correctionReason: Required[str]
    observedOutcomeVersion: Required[int]
    correctionReasonCode: str | None
    participantConfirmations: Sequence[ConfirmationInput] | None
    executionReferenceId: Id | None
    supersedes: Id | None


class NewConfirmation(TypedDict):
    status: Literal["confirmed", "disputed"]
    observedOutcomeVersion: int
    deduplicationKey: str
    reason: NotRequired[str | None]


class NewRedaction(TypedDict):
    pointers: Sequence[str]
    reason: str


class Proposal(TypedDict):
    action: str
    input: Any
    deduplicationKey: str
    executionReferenceId: NotRequired[Id | None]
    externalRefs: NotRequired[Sequence[ExternalRef] | None]
    onBehalfOf: NotRequired[str | None]
    follows: NotRequired[Id | None]


class Why(TypedDict):
    reason: str


class ApprovalDecision(TypedDict):
    decision: Literal["approve", "deny"]
    reason: str


class NewWebhook(TypedDict):
    url: str
    types: NotRequired[Sequence[str] | None]


class Replay(TypedDict):
    after: str


class Paging(TypedDict, total=False):
    limit: int
    """The size of each page, not a limit on the whole list."""
    after: str


class ReferenceFilters(Paging, total=False):
    status: ReferenceStatus
    partnerRelationshipId: str
    exchangeId: str
    externalRef: str
    createdAfter: Time
    createdBefore: Time


class OutcomeFilters(Paging, total=False):
    ids: Sequence[Id]
    executionReferenceId: Id
    status: ExecutionStatus
    head: bool
    deduplicationKey: str
    externalRef: str
    referenceExternalRef: str
    submittedAfter: Time
    submittedBefore: Time
    actualStartAfter: Time
    actualStartBefore: Time
    actualEndAfter: Time
    actualEndBefore: Time


class HistoryFilters(Paging, total=False):
    asOf: Time


class EffectFilters(Paging, total=False):
    outcome: Outcome
    reason: str
    approval: ApprovalStatus
    action: str
    subject: str
    deduplicationKey: str
    executionReferenceId: Id
    externalRef: str
    submittedAfter: Time
    submittedBefore: Time


class ReportFilters(TypedDict, total=False):
    since: Time
    until: Time
    timeZone: str
    action: str
    organizationId: str


class EventFilters(Paging, total=False):
    types: Sequence[str]
    subject: Id
    include: Literal["record"]
