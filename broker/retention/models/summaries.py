"""Cached scan results, so that no page aggregates the ledger. No disposal relies on them."""

from collections.abc import Sequence

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q

from broker.retention.models.holds import LegalHold, Target

NEVER = "never"
"""The `month` of rows whose period never ends. It sorts after every real month."""


class RetentionScan(models.Model):
    """The single row that schedules the scan. While one runs, `next_at` is its lease's expiry."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    finished_at = models.DateTimeField(null=True)
    next_at = models.DateTimeField()

    class Meta:
        db_table = "retention_survey"
        constraints = [models.CheckConstraint(condition=Q(id=1), name="survey_is_single")]


class Review(models.Model):
    """A chain, or an effect with no reference, whose retention period has ended."""

    class Stage(models.TextChoices):
        DUE = "due"
        BLOCKED = "blocked"
        PROPOSED = "proposed"

    id = models.UUIDField(primary_key=True)
    kind = models.TextField()
    stage = models.TextField(choices=Stage)
    scope = models.TextField(help_text="The relationship, or the action.")
    organization_ids = ArrayField(models.TextField())
    policy = models.TextField(null=True)
    period = models.TextField()
    last_at = models.DateTimeField()
    keep_until = models.DateTimeField()
    records = models.IntegerField()
    effects = models.IntegerField()
    left_open = models.BooleanField()
    blockers = ArrayField(models.TextField())
    target_object: Target | None = None
    """Not a column: the admin's `prefetch_rows` sets it, unless the target was disposed of."""
    holds: Sequence[LegalHold] = ()
    """Not a column: the admin's `prefetch_rows` sets it to the holds in force."""

    class Meta:
        db_table = "retention_review"
        indexes = [
            models.Index(fields=["stage", "keep_until", "id"], name="review_list"),
            *(
                models.Index(fields=["stage", name, "keep_until", "id"], name=f"review_by_{name}")
                for name in ("scope", "policy", "kind", "left_open")
            ),
            GinIndex(fields=["blockers"], name="review_by_blocker"),
        ]


class RetentionCounts(models.Model):
    kind = models.TextField()
    scope = models.TextField(help_text="The relationship, or the action.")
    policy = models.TextField(null=True)
    period = models.TextField(null=True)
    chains = models.BigIntegerField(default=0)
    records = models.BigIntegerField(default=0)
    effects = models.BigIntegerField(default=0)

    class Meta:
        abstract = True


class DatedRetentionCounts(RetentionCounts):
    first_until = models.DateTimeField(null=True)
    last_until = models.DateTimeField(null=True)

    class Meta:
        abstract = True


class RetentionSummary(DatedRetentionCounts):
    """Totals for one relationship, or for one action's effects that have no reference."""

    class Meta:
        db_table = "retention_holding"
        constraints = [models.UniqueConstraint(fields=["scope", "kind"], name="holding_once")]


class OrganizationRetentionSummary(DatedRetentionCounts):
    """One organization's part of a summary. A chain counts for each of its participants."""

    organization_id = models.TextField()
    permanent_count = models.BigIntegerField(
        default=0, help_text="Chains, or effects with no reference, whose period never ends."
    )

    class Meta:
        db_table = "retention_holding_organization"
        constraints = [
            models.UniqueConstraint(
                fields=["organization_id", "scope", "kind"], name="holding_organization_once"
            )
        ]


class MonthlyRetentionSummary(RetentionCounts):
    """The part of a summary whose period ends in one month. An empty `scope` totals all scopes."""

    month = models.TextField(db_collation="C", help_text="Such as 2031-04, in UTC.")

    class Meta:
        db_table = "retention_holding_month"
        constraints = [
            models.UniqueConstraint(fields=["scope", "kind", "month"], name="holding_month_once")
        ]
