"""Pauses, standing authorities, connection rate limits and verifier registrations."""

from typing import Self

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now

from broker.core.actors import Actor
from broker.core.db.constraints import AppendOnly
from broker.core.models import AuditEntry


class Pause(models.Model):
    """Exists while dispatch of `action` is paused. The audit log has the history."""

    EVERYTHING = "*"

    action = models.TextField(primary_key=True, help_text="Or *, for all actions and disposal.")
    entry = models.ForeignKey(AuditEntry, models.PROTECT, db_index=False, related_name="+")

    class Meta:
        db_table = "effect_pause_rows"  # Behind the view `effect_pause`: see `version_fence`.

    def __str__(self) -> str:
        return self.action


class StandingAuthorityQuerySet(models.QuerySet["StandingAuthority"]):
    def in_force(self) -> Self:
        return self.filter(Q(expires_at=None) | Q(expires_at__gt=Now()), ended_at=None)


class StandingAuthority(models.Model):
    """Permission for the jobs to recover one action's `UNKNOWN` effects, and to `reverify`.

    An administrator grants one with an expiry. `recovery = "automatic"` declares one without.
    """

    id = models.UUIDField(primary_key=True)
    action = models.TextField()
    entry = models.ForeignKey(AuditEntry, models.PROTECT, db_index=False, related_name="+")
    granted_by = models.TextField()
    granted_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True, help_text="Null if the actions file declares it.")
    ended_at = models.DateTimeField(null=True)

    objects = StandingAuthorityQuerySet.as_manager()

    class Meta:
        db_table = "standing_authority"
        verbose_name_plural = "standing authorities"
        constraints = [
            models.CheckConstraint(
                condition=Q(expires_at__gt=F("granted_at")), name="standing_authority_expires_later"
            ),
            models.UniqueConstraint(
                fields=["action"], condition=Q(ended_at=None), name="standing_authority_per_action"
            ),
            AppendOnly(name="standing_authority_stays", set_once=["ended_at"]),
        ]

    def __str__(self) -> str:
        return f"{self.action} ({self.id})"

    @property
    def is_declared(self) -> bool:
        """Whether the actions file declares it."""
        return self.expires_at is None

    @property
    def actor(self) -> Actor:
        """The actor of the audit entry of each read that is made under it."""
        return Actor("system", f"standing-authority/{self.id}")

    @property
    def label(self) -> str:
        """The `authority` of each result that is recorded under it."""
        return f"{'actions-file' if self.is_declared else 'standing'}:{self.id}"


class ConnectionPace(models.Model):
    """The rate limiter's state for a connection that has a `rate`: the time of its next read."""

    connection = models.TextField(primary_key=True)
    next_turn = models.DateTimeField()
    next_rested = models.DateTimeField(null=True, help_text="For a read that is in no hurry.")

    class Meta:
        db_table = "connection_pace"

    def __str__(self) -> str:
        return self.connection


class VerifierRegistration(models.Model):
    """The digest of a verifier version, stored on its first use."""

    label = models.TextField(primary_key=True, help_text="name@version")
    digest = models.TextField()
    registered_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "verifier_registration"
        constraints = [AppendOnly(name="verifier_registration_stays")]

    def __str__(self) -> str:
        return self.label
