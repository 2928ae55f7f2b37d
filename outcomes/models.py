"""References and their chains. Database constraints enforce the invariants, even for raw SQL."""

from typing import Any

import orjson
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Case, F, Q, Value, When
from django.db.models.functions import Coalesce

from broker.core.db.constraints import AppendOnly, CompositeForeignKey, DeferredCheck
from broker.core.models import Completion, PartnerRelationship
from outcomes.rules.records import Record
from outcomes.rules.statuses import CLOSING_STATUSES, REFERENCE_STATUSES, STATUSES
from outcomes.visibility import RedactableTextField, SearchTermsField

UNNOTED_CONFLICT = Q(conflict_sequence__gt=F("noted_sequence"))
DISPUTED = Q(head_status="disputed") | ~Q(disputed_by=Value("{}"))
CLOSED_BY_OTHER = Q(closed_by__isnull=False) & ~Q(closed_by=F("raised_by"))

_POINTER_SET = "INSERT OR UPDATE OF superseded_by_id"
_TARGET_TOOK_HEAD_SQL = """(
    SELECT took_head AND reference_id = NEW.reference_id FROM execution_outcome WHERE id = NEW.{}
)"""
# A lookup in `outcome_one_head`. Without the ORDER BY, the planner may read the whole chain.
_SEQUENCE_BY_KEY_SQL = """(
    SELECT sequence FROM execution_outcome
    WHERE CASE WHEN superseded_by_id IS NULL THEN 0 ELSE sequence END = ANY(ARRAY[{}])
      AND reference_id = NEW.reference_id
    ORDER BY CASE WHEN superseded_by_id IS NULL THEN 0 ELSE sequence END LIMIT 1
)"""
_IS_HEAD_SEQUENCE_UNIQUE_SQL = f"""(
    SELECT {_SEQUENCE_BY_KEY_SQL.format("head.sequence")} IS NULL
    FROM {_SEQUENCE_BY_KEY_SQL.format(0)} head
)"""


class ExecutionReference(models.Model):
    """One accepted exchange. Its row is the chain's lock, and stores the chain's derived state."""

    id = models.UUIDField(primary_key=True)
    relationship = models.ForeignKey(
        PartnerRelationship, models.PROTECT, related_name="+", db_index=False
    )
    participant_ids = ArrayField(models.TextField())
    audience_id = models.UUIDField()
    created_by = models.TextField(help_text="The organization that made it.")
    created_at = models.DateTimeField()
    deduplication_key = models.TextField(db_collation="C")
    external_refs = RedactableTextField(help_text="Canonical JSON.")
    search_terms = SearchTermsField(models.TextField(db_collation="C"))
    completion = models.TextField(
        choices=Completion, help_text="Copied at creation: only a correction may reopen."
    )
    exchange_id = models.TextField(
        null=True, db_collation="C", help_text="The id that its participants share, if any."
    )
    seal = models.TextField(help_text="A keyed hash of the columns above.")

    status = models.TextField(db_default="created")
    version = models.IntegerField(db_default=1)
    head_id = models.UUIDField(null=True)
    head_status = models.TextField(null=True)
    record_count = models.IntegerField(db_default=0)
    last_digest = models.TextField(null=True)
    last_recorded_at = models.DateTimeField(null=True)
    corrected_version = models.IntegerField(
        db_default=1, help_text="The version after the latest correction."
    )
    reports = ArrayField(
        models.TextField(),
        db_default=Value("{}"),
        help_text="Who has reported which closing status, in the latest correction or since.",
    )
    conflict_sequence = models.IntegerField(
        null=True, help_text="The latest conflicting record, until a correction resolves it."
    )
    disputed_by = ArrayField(
        models.TextField(),
        db_default=Value("{}"),
        help_text="Who reported a closing status with its own confirmation disputed.",
    )
    noted_sequence = models.IntegerField(
        db_default=0, help_text="The latest conflicting record that a staff note has answered."
    )

    class Meta:
        db_table = "execution_reference"
        indexes = [
            models.Index(fields=["audience_id", "id"], name="reference_list"),
            models.Index(fields=["audience_id", "status", "id"], name="reference_list_status"),
            models.Index(
                fields=["audience_id", "relationship", "id"], name="reference_by_relationship"
            ),
            GinIndex(fields=["search_terms"], name="reference_search", fastupdate=False),
            models.Index(fields=["id"], condition=DISPUTED, name="reference_disputed"),
            models.Index(fields=["id"], condition=UNNOTED_CONFLICT, name="reference_to_note"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["deduplication_key", "created_by"], name="reference_key_once"
            ),
            models.UniqueConstraint(
                fields=["exchange_id", "relationship", "audience_id"],
                condition=Q(exchange_id__isnull=False),
                name="reference_exchange_once",
            ),
            models.CheckConstraint(
                condition=Q(status__in=REFERENCE_STATUSES), name="reference_status_known"
            ),
            models.CheckConstraint(
                condition=Q(status="created", head_id=None, head_status=None)
                | (~Q(status="created") & Q(head_id__isnull=False, head_status__isnull=False)),
                name="reference_has_head_once_linked",
            ),
            models.CheckConstraint(
                condition=~Q(status__in=CLOSING_STATUSES) | Q(status=F("head_status")),
                name="reference_closed_by_its_head",
            ),
            CompositeForeignKey(
                name="reference_head_is_the_head",
                columns=["id", "head_id", "head_status"],
                table="execution_outcome",
                to=["reference_id", "id", "head_status"],
            ),
            AppendOnly(
                name="reference_stays",
                mutable=[
                    "status",
                    "version",
                    "head_id",
                    "head_status",
                    "record_count",
                    "last_digest",
                    "last_recorded_at",
                    "corrected_version",
                    "reports",
                    "conflict_sequence",
                    "disputed_by",
                    "noted_sequence",
                ],
                disposal_key="id",
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)


class ExecutionOutcome(models.Model):
    """One record of a chain. `document` is the record; other columns serve indexes and constraints.

    Ids increase with `sequence`, because each encodes its record's timestamp. A record that took
    the head points only to a higher id, and no pointer targets a record that did not. So there
    is no cycle, and the last record to take the head has a null pointer.
    """

    id = models.UUIDField(primary_key=True)
    reference = models.ForeignKey(
        ExecutionReference, models.PROTECT, related_name="outcomes", db_index=False
    )
    audience_id = models.UUIDField()
    sequence = models.IntegerField()
    reference_version = models.IntegerField()
    status = models.TextField()
    deduplication_key = models.TextField(db_collation="C")
    submitted_at = models.DateTimeField()
    submitted_by = models.TextField(help_text="The organization that reported it.")
    actual_start = models.DateTimeField(null=True)
    actual_end = models.DateTimeField(null=True)
    took_head = models.BooleanField(help_text="False for a record born beside the head.")
    conflicting = models.BooleanField()
    supersedes_id = models.UUIDField(null=True)
    correction_reason = RedactableTextField(null=True)
    superseded_by_id = models.UUIDField(null=True)
    search_terms = SearchTermsField(models.TextField(db_collation="C"))
    digest = models.TextField()
    document = RedactableTextField()

    # This column exists because a foreign key can compare only columns.
    head_status = models.GeneratedField(
        expression=Case(When(superseded_by_id=None, then="status")),
        output_field=models.TextField(null=True),
        db_persist=True,
    )

    class Meta:
        db_table = "execution_outcome"
        indexes = [
            models.Index(fields=["audience_id", "id"], name="outcome_list"),
            models.Index(fields=["audience_id", "status", "id"], name="outcome_list_status"),
            models.Index(
                fields=["audience_id", "id"],
                condition=Q(superseded_by_id__isnull=False),
                name="outcome_list_superseded",
            ),
            GinIndex(fields=["search_terms"], name="outcome_search", fastupdate=False),
            models.Index(
                fields=["audience_id", "actual_start", "id"],
                condition=Q(actual_start__isnull=False),
                name="outcome_by_actual_start",
            ),
            models.Index(
                fields=["audience_id", "actual_end", "id"],
                condition=Q(actual_end__isnull=False),
                name="outcome_by_actual_end",
            ),
        ]
        constraints = [
            # `reference` is not the leading column, so that the planner cannot use one of these
            # indexes to scan a whole chain. Queries must read a chain in id order.
            models.UniqueConstraint(
                fields=["deduplication_key", "reference"], name="outcome_key_once"
            ),
            # A head's key is 0, so one index allows one head, and each other `sequence` once.
            models.UniqueConstraint(
                Case(When(superseded_by_id=None, then=0), default="sequence"),
                "reference",
                name="outcome_one_head",
            ),
            models.UniqueConstraint(
                fields=["reference", "id", "head_status"], name="outcome_chain"
            ),
            models.UniqueConstraint(
                fields=["supersedes_id"],
                condition=Q(supersedes_id__isnull=False),
                name="outcome_corrected_once",
            ),
            # It covers the head's `sequence`. Each record after the first sets a pointer. A head
            # must exist, or SET CONSTRAINTS could run the check before the new one is inserted.
            DeferredCheck(
                name="outcome_sequence_once",
                event=_POINTER_SET,
                when="NEW.superseded_by_id IS NOT NULL",
                lock="execution_reference WHERE id = NEW.reference_id",
                condition=_IS_HEAD_SEQUENCE_UNIQUE_SQL,
            ),
            DeferredCheck(
                name="outcome_pointer_within_reference",
                event=_POINTER_SET,
                when="NEW.superseded_by_id IS NOT NULL",
                condition=_TARGET_TOOK_HEAD_SQL.format("superseded_by_id"),
            ),
            DeferredCheck(
                name="outcome_supersedes_within_reference",
                event="INSERT",
                when="NEW.supersedes_id IS NOT NULL",
                condition=_TARGET_TOOK_HEAD_SQL.format("supersedes_id"),
            ),
            models.CheckConstraint(
                condition=Q(took_head=True, superseded_by_id=None)
                | Q(took_head=True, superseded_by_id__gt=F("id"))
                | Q(took_head=False, superseded_by_id__isnull=False),
                name="outcome_points_forwards",
            ),
            models.CheckConstraint(
                condition=Q(supersedes_id=None)
                | Q(
                    supersedes_id__lt=F("id"),
                    took_head=True,
                    correction_reason__isnull=False,
                    correction_reason__regex=r"[^ \t\r\n]",
                ),
                name="outcome_corrects_earlier_with_reason",
            ),
            models.CheckConstraint(condition=Q(status__in=STATUSES), name="outcome_status_known"),
            models.CheckConstraint(
                condition=~Q(status="completed")
                | Q(actual_start__isnull=False, actual_end__isnull=False),
                name="outcome_completed_has_range",
            ),
            AppendOnly(
                name="outcome_stays", set_once=["superseded_by_id"], disposal_key="reference_id"
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)

    def as_record(self) -> Record:
        pointer = str(self.superseded_by_id) if self.superseded_by_id else None
        return Record(str(self.id), self.document, self.digest, self.took_head, pointer)

    def as_json(self) -> dict[str, Any]:
        """Return the record as the API serializes it."""
        record: dict[str, Any] = orjson.loads(self.as_record().as_text())
        return record


class Redaction(models.Model):
    """A request to hide text of a record, and its decision. Its id is that of its audit entry.

    `pointers`, `reason` and `hidden_texts` may hold the text, so they are not in the audit log.
    """

    class Status(models.TextChoices):
        APPROVED = "approved"
        DECLINED = "declined"

    id = models.UUIDField(primary_key=True)
    reference = models.ForeignKey(ExecutionReference, models.PROTECT, related_name="+")
    outcome = models.ForeignKey(ExecutionOutcome, models.PROTECT, related_name="+")
    pointers = ArrayField(models.TextField())
    reason = models.TextField()
    requested_by = models.TextField()
    requested_at = models.DateTimeField()
    status = models.TextField(null=True, choices=Status, help_text="Null while it is pending.")
    decided_by = models.TextField(null=True)
    decided_at = models.DateTimeField(null=True)
    hidden_texts = ArrayField(
        models.TextField(), null=True, help_text="What the chain's new records may not repeat."
    )

    class Meta:
        db_table = "redaction"
        indexes = [
            models.Index(fields=["id"], condition=Q(status=None), name="redaction_pending"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["id", "reference", "status"], name="redaction_version_target"
            ),
            models.CheckConstraint(
                condition=Q(status=None, decided_by=None, decided_at=None, hidden_texts=None)
                | Q(
                    status__isnull=False,
                    status__in=["approved", "declined"],
                    decided_by__isnull=False,
                    decided_by__startswith="staff:",
                    decided_at__isnull=False,
                    hidden_texts__isnull=False,
                ),
                name="redaction_decided_by_staff",
            ),
            models.CheckConstraint(
                condition=~Q(status="approved", decided_by=F("requested_by")),
                name="redaction_approved_by_second_person",
            ),
            AppendOnly(
                name="redaction_is_append_only",
                set_once=["status", "decided_by", "decided_at", "hidden_texts"],
                disposal_key="reference_id",
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def is_pending(self) -> bool:
        return self.status is None


class RedactedVersion(models.Model):
    """What remains of a record after a redaction, or of its reference's `external_refs`.

    Readers get the version with the highest `number`, through `outcomes.visibility`.
    """

    id = models.UUIDField(primary_key=True)
    redaction = models.ForeignKey(Redaction, models.PROTECT, related_name="versions")
    reference = models.ForeignKey(ExecutionReference, models.PROTECT, related_name="+")
    outcome = models.ForeignKey(ExecutionOutcome, models.PROTECT, related_name="+", null=True)
    number = models.IntegerField(help_text="1, 2, … for each record or reference.")
    document = models.TextField(help_text="Canonical JSON.")
    correction_reason = models.TextField(null=True)
    search_terms = ArrayField(models.TextField(db_collation="C"))
    summary = models.TextField(help_text="Canonical JSON: `pointers` and `redactedAt`.")
    statement = models.TextField(help_text="A JWS that ties `document` to the record's digest.")

    target_id = models.GeneratedField(
        expression=Coalesce("outcome", "reference", output_field=models.UUIDField()),
        output_field=models.UUIDField(),
        db_persist=True,
    )
    # This column exists because a foreign key can compare only columns.
    redaction_status = models.GeneratedField(
        expression=Value("approved"), output_field=models.TextField(), db_persist=True
    )

    class Meta:
        db_table = "redacted_version"
        constraints = [
            models.UniqueConstraint(
                fields=["target_id", "number"], name="redacted_version_is_unique"
            ),
            CompositeForeignKey(
                name="redacted_version_is_approved",
                columns=["redaction_id", "reference_id", "redaction_status"],
                table="redaction",
                to=["id", "reference_id", "status"],
            ),
            AppendOnly(name="redacted_version_is_append_only", disposal_key="reference_id"),
        ]

    def __str__(self) -> str:
        return str(self.id)


class Dispute(models.Model):
    """One participant's dispute of a chain. `rules.disputes` derives it from the records."""

    id = models.UUIDField(primary_key=True, help_text="That of the record that opened it.")
    reference = models.ForeignKey(
        ExecutionReference, models.PROTECT, related_name="+", db_index=False
    )
    raised_by = models.TextField()
    opened_at = models.DateTimeField()
    closed_at = models.DateTimeField(null=True)
    closed_by = models.TextField(null=True)
    closing_outcome_id = models.UUIDField(null=True)

    class Meta:
        db_table = "execution_dispute"
        indexes = [
            models.Index(fields=["reference", "opened_at"], name="dispute_by_reference"),
            models.Index(fields=["opened_at"], name="dispute_opened"),
            models.Index(fields=["closed_at"], name="dispute_closed"),
            models.Index(
                fields=["closing_outcome_id", "id"],
                condition=CLOSED_BY_OTHER,
                name="dispute_closed_by_other",
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["reference", "raised_by"],
                condition=Q(closed_at=None),
                name="dispute_open_once",
            ),
            models.CheckConstraint(
                condition=Q(closed_at=None, closed_by=None, closing_outcome_id=None)
                | Q(
                    closed_at__isnull=False,
                    closed_by__isnull=False,
                    closing_outcome_id__isnull=False,
                    closing_outcome_id__gt=F("id"),
                ),
                name="dispute_closed_by_later_record",
            ),
            AppendOnly(
                name="dispute_is_append_only",
                set_once=["closed_at", "closed_by", "closing_outcome_id"],
                disposal_key="reference_id",
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)


class DisposedId(models.Model):
    """The tombstone of a disposed reference or record: its id and audience, with no content."""

    id = models.UUIDField(primary_key=True)
    reference_id = models.UUIDField()
    audience_id = models.UUIDField()
    key_hash = models.TextField(
        null=True, db_collation="C", help_text="A keyed hash of a reference's creator and key."
    )
    exchange_hash = models.TextField(
        null=True, db_collation="C", help_text="A keyed hash of a reference's exchange."
    )

    class Meta:
        db_table = "execution_disposed"
        constraints = [
            models.UniqueConstraint(
                fields=["key_hash"], condition=Q(key_hash__isnull=False), name="disposed_key_once"
            ),
            models.UniqueConstraint(
                fields=["exchange_hash"],
                condition=Q(exchange_hash__isnull=False),
                name="disposed_exchange_once",
            ),
            AppendOnly(name="execution_disposed_stays"),
        ]
