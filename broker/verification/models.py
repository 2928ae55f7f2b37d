from datetime import timedelta

from django.db import models
from django.db.models import Q


class Verification(models.Model):
    """One run of `verify_ledger`: from the command line, the portal or the daily schedule.

    `flaws` and `flaw_count` hold its integrity violations, and `heard_at` is its heartbeat.
    """

    SILENCE = timedelta(minutes=2)
    """A run whose `heard_at` is older than this is presumed to have lost its process."""

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        INTACT = "intact"
        DAMAGED = "damaged"
        INTERRUPTED = "interrupted"

    id = models.UUIDField(primary_key=True)
    requested_by = models.TextField()
    requested_at = models.DateTimeField()
    state = models.TextField(choices=State)
    heard_at = models.DateTimeField(help_text="When it last made progress, or ended.")
    percent = models.SmallIntegerField(default=0)
    checked = models.JSONField(default=list, help_text="Pairs of what was checked, and how many.")
    flaw_count = models.BigIntegerField(default=0)
    flaws = models.JSONField(default=list, help_text="The first of them.")
    notes = models.JSONField(default=list)

    class Meta:
        db_table = "ledger_verification"
        constraints = [
            models.UniqueConstraint(
                fields=["state"], condition=Q(state="waiting"), name="verification_waits_once"
            )
        ]

    def __str__(self) -> str:
        return str(self.id)
