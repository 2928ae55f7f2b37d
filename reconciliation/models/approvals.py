"""A proposal's wait for approval, and the request that its approver is shown."""

from typing import Self

from django.db import models
from django.db.models import BooleanField, F, Func, Q, TextField

from broker.core.db.constraints import AppendOnly, Refuse
from broker.core.models import AuditEntry
from reconciliation.models.constraints import Erasable, get_choices
from reconciliation.models.effects import Effect
from reconciliation.rules.enums import ApprovalStatus

PENDING = Q(status="pending")
_CLIENT_PREFIX = Func(
    F("organization_id"), template="'client:' || %(expressions)s || '/'", output_field=TextField()
)
_IS_OTHER_APPROVER = ~Q(decided_by=F("proposed_by")) & (
    Q(decided_by__startswith="staff:")
    | Q(Func("decided_by", _CLIENT_PREFIX, function="starts_with", output_field=BooleanField()))
)


class ApprovalQuerySet(models.QuerySet["Approval"]):
    def pending(self) -> Self:
        return self.filter(PENDING)


class Approval(models.Model):
    """The state of an `approval-required` proposal. It changes once, under its subject's lock."""

    effect = models.OneToOneField(Effect, models.PROTECT, primary_key=True, related_name="approval")
    # These four repeat the proposal's columns, for the indexes and constraints below.
    serial = models.UUIDField(unique=True)
    subject_key = models.TextField(db_collation="C")
    action = models.TextField()
    organization_id = models.TextField()
    proposed_by = models.TextField()
    requested_at = models.DateTimeField()
    expires_at = models.DateTimeField()
    preview_digest = models.TextField(help_text="A keyed hash of the request that may be sent.")

    status = models.TextField(choices=get_choices(ApprovalStatus))
    decided_by = models.TextField(null=True)
    decided_at = models.DateTimeField(null=True)
    entry = models.ForeignKey(
        AuditEntry, models.PROTECT, null=True, db_index=False, related_name="+"
    )
    # No foreign key, so that either effect can be disposed of without the other.
    approved_effect_id = models.UUIDField(null=True, unique=True)
    data_loss_id = models.UUIDField(
        null=True, help_text="A restore or failover that may have lost an earlier approval of it."
    )

    objects = ApprovalQuerySet.as_manager()

    class Meta:
        db_table = "effect_approval"
        indexes = [
            models.Index(fields=["status", "serial"], name="approval_by_status"),
            models.Index(fields=["expires_at"], condition=PENDING, name="approval_to_expire"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["subject_key", "action"], condition=PENDING, name="approval_one_pending"
            ),
            models.CheckConstraint(
                condition=PENDING & Q(decided_by=None, decided_at=None, entry=None)
                | Q(decided_by__isnull=False, decided_at__isnull=False, entry__isnull=False)
                & (
                    Q(status__in=["approved", "denied"]) & _IS_OTHER_APPROVER
                    | Q(status="withdrawn", decided_by=F("proposed_by"))
                    | Q(status="expired")
                ),
                name="approval_has_valid_decider",
            ),
            models.CheckConstraint(
                condition=Q(status="approved", approved_effect_id__isnull=False)
                | ~Q(status="approved") & Q(approved_effect_id=None),
                name="approval_has_effect_if_approved",
            ),
            Refuse(
                name="approval_is_resolved_once",
                event="UPDATE",
                when="OLD.status <> 'pending'",
                message="only a pending approval can change",
            ),
            AppendOnly(
                name="effect_approval_is_append_only",
                mutable=["status", "decided_by", "decided_at", "entry_id", "approved_effect_id"],
                set_once=["data_loss_id"],
                disposal_key="effect_id",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.effect_id}: {self.status}"

    @property
    def is_pending(self) -> bool:
        return self.status == ApprovalStatus.PENDING


class RequestPreview(models.Model):
    """The provider's request as it was built for the proposal. An erased effect has no such row."""

    effect = models.OneToOneField(Effect, models.PROTECT, primary_key=True, related_name="preview")
    document = models.TextField(help_text="JSON, with the secrets masked.")

    class Meta:
        db_table = "effect_request_preview"
        constraints = [Erasable(name="effect_request_preview_is_erasable")]
