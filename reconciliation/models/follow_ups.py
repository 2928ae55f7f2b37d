"""Decisions, releases and contradictions. Reasons are in the audit log, where they are erasable."""

from django.db import models
from django.db.models import F, Q

from broker.core.db.constraints import AppendOnly
from broker.core.models import AuditEntry
from reconciliation.models.constraints import get_choices
from reconciliation.models.effects import Effect
from reconciliation.rules.enums import ContradictionType

OPEN_RELEASE = Q(approved_at=None, cancelled_at=None)


class Decision(models.Model):
    """Permission for one more dispatch after `DISPROVED`."""

    effect = models.OneToOneField(Effect, models.PROTECT, primary_key=True, related_name="decision")
    entry = models.ForeignKey(AuditEntry, models.PROTECT, db_index=False, related_name="+")
    decided_by = models.TextField()
    decided_at = models.DateTimeField()
    used_by = models.UUIDField(null=True, help_text="The effect that it admitted.")

    class Meta:
        db_table = "effect_decision"
        constraints = [
            AppendOnly(name="effect_decision_stays", mutable=["used_by"], disposal_key="effect_id")
        ]


class Release(models.Model):
    """A request to unblock the subject of an effect that cannot be verified. It stays `UNKNOWN`.

    A second staff member approves it. Otherwise it may be cancelled: declined by a second member,
    or withdrawn by its requester. An effect has at most one request that is not cancelled.
    """

    effect = models.ForeignKey(Effect, models.PROTECT, db_index=False, related_name="releases")
    requested_by = models.TextField()
    requested_at = models.DateTimeField()
    request_entry = models.OneToOneField(
        AuditEntry, models.PROTECT, primary_key=True, related_name="+"
    )
    approved_by = models.TextField(null=True)
    approved_at = models.DateTimeField(null=True)
    approval_entry = models.ForeignKey(
        AuditEntry, models.PROTECT, null=True, db_index=False, related_name="+"
    )
    cancelled_by = models.TextField(null=True)
    cancelled_at = models.DateTimeField(null=True)
    cancellation_entry = models.ForeignKey(
        AuditEntry, models.PROTECT, null=True, db_index=False, related_name="+"
    )
    overtaken_by = models.UUIDField(null=True, help_text="The next effect sent on the subject.")

    class Meta:
        db_table = "effect_release"
        indexes = [
            models.Index(fields=["requested_at"], condition=OPEN_RELEASE, name="release_to_approve")
        ]
        constraints = [
            models.UniqueConstraint(fields=["effect", "approved_at"], name="release_as_approved"),
            models.CheckConstraint(
                condition=Q(requested_by__startswith="staff:")
                & (
                    Q(approved_by=None, approved_at=None)
                    | Q(
                        approved_by__isnull=False,
                        approved_by__startswith="staff:",
                        approved_at__isnull=False,
                        approval_entry__isnull=False,
                    )
                    & ~Q(approved_by=F("requested_by"))
                ),
                name="release_takes_two_staff_members",
            ),
            models.UniqueConstraint(
                fields=["effect"], condition=Q(cancelled_at=None), name="release_one_per_effect"
            ),
            models.CheckConstraint(
                condition=Q(cancelled_by=None, cancelled_at=None, cancellation_entry=None)
                | Q(
                    approved_at=None,
                    cancelled_by__isnull=False,
                    cancelled_by__startswith="staff:",
                    cancelled_at__isnull=False,
                    cancellation_entry__isnull=False,
                ),
                name="release_approved_or_cancelled",
            ),
            AppendOnly(
                name="effect_release_stays",
                mutable=["overtaken_by"],
                set_once=[
                    *("approved_by", "approved_at", "approval_entry_id"),
                    *("cancelled_by", "cancelled_at", "cancellation_entry_id"),
                ],
                disposal_key="effect_id",
            ),
        ]

    @property
    def is_declined(self) -> bool:
        return self.cancelled_by not in (None, self.requested_by)


class Contradiction(models.Model):
    """Later evidence against a final result. The result is unchanged, and staff must review it."""

    effect = models.ForeignKey(
        Effect, models.PROTECT, db_index=False, related_name="contradictions"
    )
    doubt = models.TextField(choices=get_choices(ContradictionType))
    found_at = models.DateTimeField()
    reviewed_at = models.DateTimeField(null=True)
    has_event = models.BooleanField(help_text="False if it was stored before the event existed.")

    class Meta:
        db_table = "effect_contradiction"
        indexes = [
            models.Index(
                fields=["found_at"], condition=Q(reviewed_at=None), name="contradiction_to_review"
            )
        ]
        constraints = [
            models.UniqueConstraint(fields=["effect", "doubt"], name="contradiction_found_once"),
            AppendOnly(
                name="effect_contradiction_stays",
                set_once=["reviewed_at"],
                disposal_key="effect_id",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.effect_id}: {self.doubt}"
