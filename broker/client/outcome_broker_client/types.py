"""The API's responses. Each is a plain dict, under the name of its OpenAPI schema.

Times are RFC 3339 strings in UTC, exactly as digested.
"""

from decimal import Decimal
from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

Outcome: TypeAlias = Literal["NOT_DISPATCHED", "COMMITTED", "DISPROVED", "UNKNOWN"]
ApprovalStatus: TypeAlias = Literal["pending", "approved", "denied", "withdrawn", "expired"]
ExecutionStatus: TypeAlias = Literal["planned", "inProgress", "completed", "cancelled", "disputed"]
ReferenceStatus: TypeAlias = Literal["created", "linked", "completed", "cancelled"]
ConfirmationStatus: TypeAlias = Literal["confirmed", "pending", "disputed"]
JsonObject: TypeAlias = dict[str, Any]


class FieldError(TypedDict):
    code: str
    pointer: str
    detail: str


class Problem(TypedDict):
    type: str
    title: str
    status: int
    code: str
    detail: str
    errors: list[FieldError]
    headOutcomeId: NotRequired[str | None]
    referenceVersion: NotRequired[int | None]
    approvalStatus: NotRequired[ApprovalStatus | None]


class Actor(TypedDict):
    organizationId: str
    clientId: str


class ExternalRef(TypedDict):
    namespace: str
    id: str


class PartnerRelationship(TypedDict):
    id: str
    organizationIds: list[str]
    callerOrganizationId: str
    retentionPolicyRef: str | None
    retentionPeriod: str | None
    completion: Literal["head", "all-confirmed"]
    disclose: list[str]
    allowedKeys: list[str]


class ExecutionReference(TypedDict):
    id: str
    partnerRelationshipId: str
    participatingOrganizationIds: list[str]
    exchangeId: str | None
    externalRefs: list[ExternalRef]
    status: ReferenceStatus
    resourceVersion: int
    headOutcomeId: str | None
    retentionPolicyRef: str | None
    createdAt: str
    ignored: NotRequired[list[str]]


class TimeRange(TypedDict):
    start: str
    end: NotRequired[str | None]


class Confirmation(TypedDict):
    organizationId: str
    status: ConfirmationStatus
    confirmedAt: NotRequired[str | None]


class Deviation(TypedDict):
    code: str
    description: NotRequired[str | None]
    occurredAt: NotRequired[str | None]


class RedactionNotice(TypedDict):
    pointers: list[str]
    redactedAt: str
    statement: str


class ExecutionOutcome(TypedDict):
    id: str
    executionReferenceId: str
    status: ExecutionStatus
    deduplicationKey: str
    plannedTimeRange: TimeRange | None
    actualTimeRange: TimeRange | None
    participantConfirmations: list[Confirmation] | None
    externalExecutionRefs: list[ExternalRef] | None
    operationalDeviations: list[Deviation] | None
    capacityUtilizationObservations: JsonObject | None
    routeObservations: JsonObject | None
    extensions: JsonObject | None
    schemaVersion: str
    correctionReason: str | None
    correctionReasonCode: str | None
    observedOutcomeVersion: int | None
    submittedAt: str
    submittedBy: Actor
    supersedes: str | None
    supersededByOutcomeId: str | None
    resourceVersion: int
    referenceVersion: int
    sequence: int
    conflicting: bool
    completionRuleVersion: NotRequired[int]
    confirmationStatus: NotRequired[Literal["confirmed", "disputed"]]
    redaction: NotRequired[RedactionNotice]
    salt: NotRequired[str]
    previousDigest: str | None
    digest: str


class Redaction(TypedDict):
    id: str
    outcomeId: str
    executionReferenceId: str
    status: Literal["pending", "approved", "declined"]
    pointers: list[str]
    requestedAt: str
    decidedAt: str | None


class ReferenceResult(TypedDict):
    status: int
    reference: NotRequired[ExecutionReference]
    problem: NotRequired[Problem]


class OutcomeResult(TypedDict):
    status: int
    outcome: NotRequired[ExecutionOutcome]
    problem: NotRequired[Problem]


class DryRunResult(TypedDict):
    wouldRespond: int
    existingId: str | None
    reference: NotRequired[ExecutionReference]
    problem: NotRequired[Problem]


class DryRun(DryRunResult):
    dryRun: Literal[True]


class Action(TypedDict):
    name: str
    description: str
    inputSchema: JsonObject


class Approval(TypedDict):
    status: ApprovalStatus
    proposalId: str
    effectId: str | None
    expiresAt: str
    decidedAt: str | None
    decidedBy: str | None


class ApprovalWithInput(Approval):
    action: str
    subject: str | None
    onBehalfOf: str | None
    externalRefs: list[ExternalRef]
    follows: str | None
    releasedEffectId: str | None
    input: Any


class Contradiction(TypedDict):
    kind: str
    foundAt: str


class EffectResult(TypedDict):
    id: str
    outcome: Outcome
    reason: str | None
    claim: str
    kind: Literal["original", "live", "durable"]
    relatedTo: str | None
    verifier: str | None
    authority: str | None
    recordedAt: str


class Effect(TypedDict):
    id: str
    outcome: Outcome
    reason: str | None
    claim: str
    action: str
    subject: str | None
    deduplicationKey: str
    executionReferenceId: str | None
    externalRefs: list[ExternalRef]
    onBehalfOf: str | None
    follows: str | None
    submittedBy: Actor
    submittedAt: str
    inFlight: bool
    foundWithoutDispatch: bool
    blockedBy: str | None
    released: bool
    erased: bool
    approval: Approval | None
    contradictions: list[Contradiction]
    results: list[EffectResult]
    output: JsonObject | None
    errors: NotRequired[list[FieldError] | None]


class EventData(TypedDict, total=False):
    """The members of every event type's `data`. Those of one event depend on its `type`."""

    outcomeId: str
    executionReferenceId: str
    partnerRelationshipId: str
    status: str
    previousStatus: ReferenceStatus
    digest: str
    sequence: int
    headOutcomeId: str
    conflicting: bool
    supersededOutcomeId: str
    redactionId: str
    redactedDigest: str
    effectId: str
    resultId: str
    approvalRequired: bool
    outcome: Outcome
    kind: str
    foundAt: str
    expiresAt: str
    approvedEffectId: str | None
    record: ExecutionOutcome | ExecutionReference | Effect | None


class Event(TypedDict):
    specversion: str
    id: str
    source: str
    type: str
    subject: str
    time: str
    datacontenttype: str
    data: EventData


class EventPage(TypedDict):
    items: list[Event]
    next: str


class Webhook(TypedDict):
    id: str
    url: str
    types: list[str] | None
    createdAt: str
    startedAfter: str
    status: Literal["healthy", "delayed", "failing", "disabled"]
    suspended: bool
    lagSeconds: int
    retrying: int
    parked: int
    givenUp: int
    lastSuccessAt: str | None
    lastFailureAt: str | None
    lastFailure: str | None


class WebhookWithSecret(Webhook):
    secret: str


class Checkpoint(TypedDict):
    position: int
    hash: str
    signedAt: str
    jws: str


class SigningKey(TypedDict):
    kty: str
    crv: str
    alg: str
    use: str
    kid: str
    x: str


class SigningKeys(TypedDict):
    keys: list[SigningKey]
    revokedKeyIds: list[str]


class TimeToResolve(TypedDict):
    seconds: Decimal | None
    minimumSeconds: Decimal


class UnknownAges(TypedDict):
    underHour: int
    hourToDay: int
    dayToWeek: int
    overWeek: int
    released: int


class ReportGroup(TypedDict):
    since: str
    until: str
    action: str | None
    organizationId: str | None
    requests: int
    committed: int
    disproved: int
    unknown: int
    inFlight: int
    notDispatched: int
    awaitingApproval: int
    dispatched: int
    becameUnknown: int
    resolved: int
    unknownShare: Decimal | None
    unknownReasons: dict[str, int]
    unknownAges: UnknownAges
    medianTimeToResolve: TimeToResolve | None
    p95TimeToResolve: TimeToResolve | None
    disputesOpened: int | None
    disputesClosed: int | None


class EffectReport(TypedDict):
    generatedAt: str
    timeZone: str
    interval: Literal["hour", "day", "week", "month", "year"]
    total: ReportGroup
    byAction: list[ReportGroup]
    byPartner: list[ReportGroup]
    byActionAndPartner: list[ReportGroup]
    byInterval: list[ReportGroup]


class Health(TypedDict):
    status: Literal["ok"]
