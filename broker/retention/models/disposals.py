"""Disposal and erasure requests, and certificates. Their reasons are in the audit log."""

from collections.abc import Sequence

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import F, Q

from broker.core.actors import Actor
from broker.core.db.constraints import AppendOnly, CompositeForeignKey
from broker.core.models import AuditEntry
from broker.core.problems import Problem
from broker.core.two_person_rule import require_second_person, require_staff
from broker.retention.models.holds import LegalHold, Target
from broker.retention.rules import OPEN_ITEM_STATUSES, ItemStatus

OPEN = Q(fate__in=[fate.value for fate in OPEN_ITEM_STATUSES])
_DECISION_FIELDS = ["approved_by", "approved_at", "withdrawn_by", "withdrawn_at"]


class TwoPersonRequest(models.Model):
    """A request that one staff member proposes and a different one approves."""

    id = models.UUIDField(primary_key=True)
    proposed_by = models.TextField()
    proposed_at = models.DateTimeField()
    proposal = models.ForeignKey(AuditEntry, models.PROTECT, db_index=False, related_name="+")
    approved_by = models.TextField(null=True)
    approved_at = models.DateTimeField(null=True)
    withdrawn_by = models.TextField(null=True)
    withdrawn_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True
        constraints = [
            models.CheckConstraint(
                condition=Q(proposed_by__startswith="staff:")
                & (
                    Q(approved_by=None, approved_at=None)
                    | Q(
                        approved_by__isnull=False,
                        approved_by__startswith="staff:",
                        approved_at__isnull=False,
                    )
                    & ~Q(approved_by=F("proposed_by"))
                ),
                name="%(class)s_takes_two_staff_members",
            )
        ]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def is_pending(self) -> bool:
        return self.approved_at is None and self.withdrawn_at is None

    def validate_approver(self, actor: Actor) -> None:
        """Raise `Problem` if the request was withdrawn, or `actor` is not a second staff member."""
        require_staff(actor)
        if self.withdrawn_at:
            raise Problem("validation-failed", "This was withdrawn, so it cannot be approved.")
        detail = "You proposed this, so a different compliance member must approve it."
        require_second_person(actor, requested_by=self.proposed_by, detail=detail)


class Disposal(TwoPersonRequest):
    """A proposal to dispose of a fixed set of chains and effects."""

    total = models.IntegerField()
    finished_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "disposal"
        indexes = [
            models.Index(fields=["id"], condition=Q(finished_at=None), name="disposal_unfinished")
        ]
        constraints = [
            *TwoPersonRequest.Meta.constraints,
            models.UniqueConstraint(
                fields=["id", "proposed_by", "approved_by"], name="disposal_as_approved"
            ),
            AppendOnly(name="disposal_stays", set_once=[*_DECISION_FIELDS, "finished_at"]),
        ]


class DisposalItem(models.Model):
    disposal = models.ForeignKey(Disposal, models.PROTECT, db_index=False, related_name="items")
    target_id = models.UUIDField()
    kind = models.TextField()
    extent = models.TextField(help_text="How many records, effects and results it had.")
    fate = models.TextField(db_default=ItemStatus.WAITING.value)
    target_object: Target | None = None
    """Not a column: the admin's `prefetch_rows` sets it, unless the target was disposed of."""
    holds: Sequence[LegalHold] = ()
    """Not a column: the admin's `prefetch_rows` sets it, while the item is open."""

    class Meta:
        db_table = "disposal_item"
        indexes = [
            models.Index(fields=["disposal", "fate", "target_id"], name="disposal_item_by_fate"),
            models.Index(fields=["id"], condition=Q(fate="held"), name="disposal_item_held"),
            models.Index(fields=["target_id"], name="disposal_item_by_target"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["disposal", "target_id"], name="disposal_item_once"),
            models.UniqueConstraint(fields=["target_id"], condition=OPEN, name="proposed_once"),
            AppendOnly(name="disposal_item_stays", mutable=["fate"]),
        ]


class Certificate(models.Model):
    """Authorizes the delete triggers. `jws` is the certificate; the other columns index it.

    Triggers accept one only for a target that is approved and not held, and only in the
    transaction that deletes all of that target's rows.
    """

    id = models.UUIDField(primary_key=True)
    target_id = models.UUIDField(unique=True, help_text="A reference, or an effect with none.")
    kind = models.TextField()
    scope = models.TextField(help_text="The relationship, or the action.")
    policy = models.TextField(null=True)
    period = models.TextField()
    kept_until = models.DateTimeField()
    records = models.IntegerField()
    effect_ids = ArrayField(models.UUIDField())
    disposal = models.ForeignKey(
        Disposal, models.PROTECT, db_index=False, related_name="certificates"
    )
    proposed_by = models.TextField()
    approved_by = models.TextField()
    disposed_at = models.DateTimeField()
    digest = models.TextField(help_text="Of the signed payload. The audit log repeats it.")
    jws = models.TextField()

    class Meta:
        db_table = "disposal_certificate"
        indexes = [
            GinIndex(fields=["effect_ids"], name="certificate_by_effect", fastupdate=False),
            models.Index(fields=["disposal", "id"], name="certificate_by_disposal"),
            models.Index(fields=["scope", "id"], name="certificate_by_scope"),
        ]
        constraints = [
            CompositeForeignKey(
                name="certificate_names_who_agreed",
                columns=["disposal_id", "proposed_by", "approved_by"],
                table="disposal",
                to=["id", "proposed_by", "approved_by"],
            ),
            AppendOnly(name="disposal_certificate_stays"),
        ]

    def __str__(self) -> str:
        return str(self.id)


class Erasure(TwoPersonRequest):
    """A request to erase personal details. The approving transaction executes it."""

    kind = models.TextField(help_text="'subject', or 'effect' for one that has no subject.")
    target = models.TextField(help_text="The subject's keyed hash, or the effect's id.")
    effects = models.IntegerField(null=True, help_text="How many were erased.")

    class Meta:
        db_table = "erasure"
        constraints = [
            *TwoPersonRequest.Meta.constraints,
            models.UniqueConstraint(
                fields=["target"],
                condition=Q(approved_at=None, withdrawn_at=None),
                name="erasure_requested_once",
            ),
            AppendOnly(name="erasure_stays", set_once=[*_DECISION_FIELDS, "effects"]),
        ]
