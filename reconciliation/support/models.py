from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from broker.core.actors import Actor
from reconciliation.models import Effect


class Assignment(models.Model):
    """An effect's current assignee. The audit log has the history."""

    effect = models.OneToOneField(
        Effect, models.PROTECT, primary_key=True, related_name="assignment"
    )
    assignee = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, db_index=False, related_name="+"
    )
    assigned_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "effect_assignment"
        indexes = [
            models.Index(fields=["assigned_at", "effect"], name="assignment_by_time"),
            models.Index(
                fields=["assignee", "assigned_at", "effect"], name="assignment_by_assignee"
            ),
        ]

    @property
    def version(self) -> str:
        """Identifies the effect and its assignee, as a form showed them."""
        return f"{self.effect_id}:{self.assignee_id}"

    def is_assigned_to(self, actor: Actor) -> bool:
        return actor == Actor("staff", self.assignee.username)


class VerifyRun(models.Model):
    """A staff member's request to verify many effects, which a background job processes."""

    id = models.UUIDField(primary_key=True)
    requested_by = models.TextField(help_text="A staff member's name.")
    requested_at = models.DateTimeField()
    reason = models.TextField(
        help_text="Emptied at the end. Each effect keeps its own copy, which can be erased."
    )
    total = models.IntegerField()
    finished_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "verify_run"
        indexes = [
            models.Index(fields=["id"], condition=Q(finished_at=None), name="verify_run_unfinished")
        ]


class VerifyItem(models.Model):
    run = models.ForeignKey(VerifyRun, models.PROTECT, db_index=False, related_name="items")
    effect_id = models.UUIDField(help_text="No foreign key: the effect may be disposed of.")
    claimed_until = models.DateTimeField(null=True)
    answer = models.TextField(null=True, help_text="An outcome, a problem's code, or 'stopped'.")

    class Meta:
        db_table = "verify_item"
        indexes = [models.Index(fields=["run", "answer", "id"], name="verify_item_by_answer")]


class OverdueAlert(models.Model):
    """When a channel is next alerted about an action. `Summary.key` gives `action`."""

    action = models.TextField()
    channel = models.TextField()
    failure = models.TextField(db_default="", help_text="Why the last attempt failed, if it did.")
    due_at = models.DateTimeField()

    class Meta:
        db_table = "overdue_alert"
        constraints = [models.UniqueConstraint(fields=["action", "channel"], name="one_alert_each")]
