"""The durable schedule of an action's `reverify`."""

from django.db import models

from reconciliation.models.effects import Effect


class Reverification(models.Model):
    """The next read of a `COMMITTED` effect. It commits with that result, and goes after the last.

    While a job reads, `due_at` is the end of its lease, and also its fencing token.
    """

    effect = models.OneToOneField(
        Effect, models.PROTECT, primary_key=True, related_name="reverification"
    )
    action = models.TextField()
    scheduled_at = models.DateTimeField(help_text="A read of an older state is stale.")
    due_at = models.DateTimeField(help_text="scheduled_at, or the end of a lease or a backoff.")
    attempt_count = models.IntegerField(help_text="Reads begun for this scheduled_at.")
    has_disposed_successor = models.BooleanField(
        help_text="A later effect was dispatched on the subject, and has been disposed of."
    )

    class Meta:
        db_table = "effect_reverification"
        indexes = [models.Index(fields=["action", "due_at"], name="reverification_due")]

    def __str__(self) -> str:
        return f"{self.effect_id} at {self.due_at}"
