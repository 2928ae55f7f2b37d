"""Legal holds and action periods, which restrict disposal in addition to retention policies."""

from django.db import models
from django.db.models import Q

from broker.core.db.constraints import AppendOnly
from broker.core.models import AuditEntry
from outcomes.models import ExecutionReference
from reconciliation.models import Effect

type Target = ExecutionReference | Effect


class LegalHold(models.Model):
    """Blocks disposal and erasure of everything that it covers, until it is lifted."""

    class On(models.TextChoices):
        REFERENCE = "reference"
        SUBJECT = "subject", "Effect subject"
        RELATIONSHIP = "relationship"
        ORGANIZATION = "organization"

    id = models.UUIDField(primary_key=True)
    kind = models.TextField(choices=On)
    target = models.TextField(help_text="An id, or a subject's keyed hash.")
    placed_by = models.TextField()
    placed_at = models.DateTimeField()
    placing = models.ForeignKey(AuditEntry, models.PROTECT, db_index=False, related_name="+")
    lifted_by = models.TextField(null=True)
    lifted_at = models.DateTimeField(null=True)
    lifting = models.ForeignKey(
        AuditEntry, models.PROTECT, null=True, db_index=False, related_name="+"
    )
    target_object: Target | None = None
    """Not a column: the admin's `prefetch_rows` sets it, for a hold on a reference that exists."""

    class Meta:
        db_table = "legal_hold"
        indexes = [
            models.Index(fields=["target", "id"], name="hold_by_target"),
            models.Index(fields=["id"], condition=Q(lifted_at=None), name="hold_in_force"),
        ]
        constraints = [
            models.CheckConstraint(
                condition=Q(lifted_by=None, lifted_at=None, lifting=None)
                | Q(lifted_by__isnull=False, lifted_at__isnull=False, lifting__isnull=False),
                name="hold_lifted_on_record",
            ),
            AppendOnly(name="legal_hold_stays", set_once=["lifted_by", "lifted_at", "lifting_id"]),
        ]

    def __str__(self) -> str:
        return str(self.id)


class ActionPeriod(models.Model):
    """Each `retention` that an action has ever declared. The longest applies."""

    action = models.TextField()
    period = models.TextField(null=True, help_text="Empty means for ever.")

    class Meta:
        db_table = "retention_action_period"
        constraints = [
            models.UniqueConstraint(
                fields=["action", "period"], nulls_distinct=False, name="action_period_once"
            ),
            AppendOnly(name="action_period_stays"),
        ]
