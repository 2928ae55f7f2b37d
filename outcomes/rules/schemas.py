"""Request body schemas for references, submissions and corrections."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from broker.core.schemas import (
    DeduplicationKey,
    Id,
    Name,
    Reason,
    Schema,
    Version,
    validate_not_blank,
)
from broker.core.timestamps import normalize_timestamp
from outcomes.rules.statuses import Status

SCHEMA_VERSION = "1.0"
FREE_FORM_FIELDS = ("capacityUtilizationObservations", "routeObservations", "extensions")
MAX_PARTICIPANTS = 100
MAX_EXTERNAL_REFS = 1000
MAX_CONFIRMATION_REASON_LENGTH = 4000
REASON_CODES = (
    "data-entry-error",
    "late-information",
    "system-error",
    "duplicate-report",
    "dispute-raised",
    "dispute-resolved",
    "other",
)

Code = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(validate_not_blank)]

# The zero time of Go and .NET, in any zone; and that of protobuf, Java and JavaScript.
_ZERO_DATES = ("0001-01-01", "0000-12-31")
_UNIX_EPOCH = "1970-01-01T00:00:00Z"


def _parse_reported_time(text: str) -> str:
    """Return `text` in its stored format. Reject a zero time, which would be recorded as a fact."""
    if text.startswith(_ZERO_DATES) or (stored := normalize_timestamp(text)) == _UNIX_EPOCH:
        raise ValueError(
            "This is the zero time that programs send for an unset value. "
            "Send the real time, or omit the field."
        )
    return stored


Time = Annotated[
    str,
    AfterValidator(_parse_reported_time),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


class TimeRange(Schema):
    start: Time
    end: Time | None = None

    @field_validator("end")
    @classmethod
    def _validate_end(cls, end: str | None, info: ValidationInfo) -> str | None:
        # Both are already in UTC, and without the final Z such strings sort chronologically.
        if end and end[:-1] < info.data.get("start", "")[:-1]:
            raise ValueError("`end` must not be before `start`.")
        return end


class Confirmation(Schema):
    organization_id: Name
    status: Literal["confirmed", "pending", "disputed"]
    confirmed_at: Time | None = None


class ExternalRef(Schema):
    namespace: Name
    id: Name


class Deviation(Schema):
    code: Name
    description: str | None = None
    occurred_at: Time | None = None


def _validate_unique_organizations(confirmations: list[Confirmation]) -> list[Confirmation]:
    if len({entry.organization_id for entry in confirmations}) < len(confirmations):
        raise ValueError("An organization id may appear only once in this list.")
    return confirmations


Confirmations = Annotated[
    list[Confirmation],
    Field(max_length=MAX_PARTICIPANTS),
    AfterValidator(_validate_unique_organizations),
]
ExternalRefs = Annotated[list[ExternalRef], Field(max_length=MAX_EXTERNAL_REFS)]


class Report(Schema):
    """The fields that submissions and corrections share."""

    status: Status
    deduplication_key: DeduplicationKey
    planned_time_range: TimeRange | None = None
    actual_time_range: TimeRange | None = Field(
        None, description="`completed` needs one, with both a start and an end."
    )
    participant_confirmations: Confirmations | None = None
    external_execution_refs: ExternalRefs | None = None
    operational_deviations: list[Deviation] | None = None
    capacity_utilization_observations: dict[str, Any] | None = None
    route_observations: dict[str, Any] | None = None
    extensions: dict[Name, dict[str, Any]] | None = None
    schema_version: Literal["1.0"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _add_missing_actual_range(cls, data: Any) -> Any:
        # pydantic skips absent fields, and would report a validated default by its Python name.
        is_completed = isinstance(data, dict) and data.get("status") == "completed"
        return {"actualTimeRange": None} | data if is_completed else data

    @field_validator("actual_time_range")
    @classmethod
    def _validate_actual_range(
        cls, actual: TimeRange | None, info: ValidationInfo
    ) -> TimeRange | None:
        if info.data.get("status") == "completed" and not (actual and actual.end):
            raise ValueError(
                "Status `completed` requires `actualTimeRange` with `start` and `end`."
            )
        return actual


class Submission(Report):
    execution_reference_id: Id
    resource_version: Version = Field(description="The reference's version, as last read.")
    participant_confirmations: Annotated[Confirmations, Field(min_length=1)]


class Correction(Report):
    """A whole record, not a patch."""

    correction_reason: Reason
    correction_reason_code: Code | None = Field(
        None, description=f"Preferably one of: {', '.join(REASON_CODES)}."
    )
    observed_outcome_version: Version = Field(description="The corrected record's own version.")
    execution_reference_id: Id | None = None
    supersedes: Id | None = None


class NewConfirmation(Schema):
    """The caller's own confirmation or dispute of the head."""

    status: Literal["confirmed", "disputed"]
    observed_outcome_version: Version = Field(description="The head's own `resourceVersion`.")
    deduplication_key: DeduplicationKey
    reason: Annotated[Reason, Field(max_length=MAX_CONFIRMATION_REASON_LENGTH)] | None = Field(
        None, validate_default=True, description="A dispute needs one."
    )

    @field_validator("reason")
    @classmethod
    def _validate_reason(cls, reason: str | None, info: ValidationInfo) -> str | None:
        if reason is None and info.data.get("status") == "disputed":
            raise ValueError("Status `disputed` requires `reason`.")
        return reason


def _validate_unique_participants(organization_ids: list[str]) -> list[str]:
    if len(set(organization_ids)) < len(organization_ids):
        raise ValueError("An organization id may appear only once in this list.")
    return organization_ids


def _validate_not_padded(text: str) -> str:
    """Reject padding, with which two participants would get two references for one exchange."""
    if text != text.strip():
        raise ValueError("This field cannot start or end with white space.")
    return text


ParticipantIds = Annotated[
    list[Name],
    Field(min_length=1, max_length=MAX_PARTICIPANTS),
    AfterValidator(_validate_unique_participants),
]


class NewReference(Schema):
    partner_relationship_id: Name
    participating_organization_ids: ParticipantIds
    deduplication_key: DeduplicationKey
    external_refs: ExternalRefs | None = None
    exchange_id: Annotated[Name, AfterValidator(_validate_not_padded)] | None = Field(
        None,
        description="An id that the participants share. It is unique for the relationship and "
        "the set of participants: whoever sends it again gets the same reference.",
    )


class DraftSubmission(Report):
    """Only with `dryRun=true`: the first submission of a reference that does not exist yet."""

    partner_relationship_id: Name
    participating_organization_ids: ParticipantIds | None = Field(
        None, description="By default, all members of the relationship."
    )
    resource_version: Version | None = Field(None, description="It is not checked.")
    participant_confirmations: Annotated[Confirmations, Field(min_length=1)]
