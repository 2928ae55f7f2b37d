"""Restores and failovers after which the ledger may lack effects that were dispatched."""

from typing import Self

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from broker.core.db.constraints import AppendOnly
from broker.core.models import AuditEntry


class DatabaseIdentity(models.Model):
    """The database server to which the broker last wrote. `database_state.sql` gives the columns.

    The row is replicated to a standby or a copy, where it no longer matches the server's state.
    """

    id = models.SmallIntegerField(primary_key=True, default=1)
    identity = models.TextField()
    timeline = models.BigIntegerField()
    synchronous = models.BooleanField(help_text="Commits waited for a standby.")

    class Meta:
        db_table = "database_identity"
        constraints = [
            models.CheckConstraint(condition=Q(id=1), name="database_identity_is_single")
        ]

    def __str__(self) -> str:
        return f"{self.identity}, timeline {self.timeline}"


class DataLossQuerySet(models.QuerySet["DataLoss"]):
    def active(self) -> Self:
        """The losses that require a proposal to read its verifier before it is dispatched."""
        return self.filter(Q(checks_end_at=None) | Q(checks_end_at__gt=Now()))


class DataLoss(models.Model):
    """A restore or failover. Transactions committed before `detected_at` may be lost."""

    class Cause(models.TextChoices):
        RESTORE = "restore"
        FAILOVER = "failover"
        REPORTED = "reported"

    id = models.UUIDField(primary_key=True)
    cause = models.TextField(choices=Cause)
    entry = models.ForeignKey(AuditEntry, models.PROTECT, db_index=False, related_name="+")
    detected_at = models.DateTimeField(help_text="Every lost effect was admitted before this.")
    wait_waived_at = models.DateTimeField(null=True)
    checks_end_at = models.DateTimeField(null=True, help_text="Null until dispatch is resumed.")

    objects = DataLossQuerySet.as_manager()

    class Meta:
        db_table = "data_loss"
        verbose_name_plural = "data losses"
        constraints = [
            AppendOnly(
                name="data_loss_is_append_only",
                mutable=["checks_end_at"],
                set_once=["wait_waived_at"],
            )
        ]

    def __str__(self) -> str:
        return f"{self.cause} ({self.id})"
