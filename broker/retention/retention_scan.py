"""The background scan of the ledger, which maintains the reviews and the retention summaries.

An index on the time of a chain's last record would cost every outcome write a new entry in each
of its reference's indexes. Retention changes by the day, so a periodic scan is far cheaper.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import batched
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from broker.core import db
from broker.retention.models import (
    DisposalItem,
    MonthlyRetentionSummary,
    OrganizationRetentionSummary,
    RetentionScan,
    RetentionSummary,
    Review,
)
from broker.retention.models.disposals import OPEN
from broker.retention.models.summaries import NEVER, DatedRetentionCounts, RetentionCounts
from broker.retention.retention_status import CHUNK_SIZE, get_periods_json, get_retention_statuses
from broker.retention.rules import RetentionStatus, TargetType
from broker.retention.services.locking import lock_retention

SCAN_BATCH_SIZE = 5000
# The idle time after a scan, as a multiple of its duration. This bounds the duty cycle.
IDLE_TIME_FACTOR = 100
MIN_IDLE_TIME = timedelta(seconds=10)
# A scan that is unfinished after this long is presumed to have crashed.
SCAN_LEASE_DURATION = timedelta(minutes=10)

_NIL_UUID = "00000000-0000-0000-0000-000000000000"
_SCAN_SQL = {
    TargetType.CHAIN: db.load_sql(__file__, "retention_scan_chains"),
    TargetType.EFFECT: db.load_sql(__file__, "retention_scan_effects"),
}
_REVIEW_FIELDS = [
    *("kind", "scope", "organization_ids", "policy", "period", "last_at", "keep_until"),
    *("records", "effects", "left_open", "blockers"),
]


class _Group(NamedTuple):
    last_key: str
    organization_ids: list[str]
    scope: str
    policy: str | None
    period: str | None
    month: str | None
    chains: int
    records: int
    effects: int
    first_until: datetime | None
    last_until: datetime | None
    newly_due_ids: list[str] | None


def schedule_scan() -> None:
    """Make the next scan due immediately."""
    RetentionScan.objects.update(next_at=Now())


def run_scan_if_due() -> None:
    """Run a scan if one is due. A lease in `next_at` limits it to one machine at a time."""
    now = db.get_database_time()
    RetentionScan.objects.get_or_create(id=1, defaults={"next_at": now})
    if not RetentionScan.objects.filter(next_at__lte=now).update(next_at=now + SCAN_LEASE_DURATION):
        return
    started_at, idle = time.monotonic(), MIN_IDLE_TIME
    try:
        run_scan()
        idle = max(idle, timedelta(seconds=time.monotonic() - started_at) * IDLE_TIME_FACTOR)
    finally:
        # The filter preserves a `schedule_scan` that was called during the scan.
        RetentionScan.objects.filter(next_at=now + SCAN_LEASE_DURATION).update(next_at=Now() + idle)


def run_scan() -> None:
    """Refresh every `Review`, add those that became due, and rebuild the summaries."""
    ids, after = Review.objects.order_by("id").values_list("id", flat=True), _NIL_UUID
    while chunk := list(ids.filter(id__gt=after)[:CHUNK_SIZE]):
        refresh_reviews(chunk)
        after = str(chunk[-1])
    builder = _SummaryBuilder()
    for kind in TargetType:
        for groups in _iter_batches(kind):
            for group in groups:
                builder.add(kind, group)
            due_ids = [id for group in groups for id in group.newly_due_ids or ()]
            for due_chunk in batched(due_ids, CHUNK_SIZE, strict=False):
                refresh_reviews(due_chunk)
    builder.save()


def refresh_reviews_or_schedule(reviews: QuerySet[Review]) -> None:
    """Refresh up to `CHUNK_SIZE` of `reviews` now, and schedule a scan if there are more."""
    ids = list(reviews.values_list("id", flat=True)[: CHUNK_SIZE + 1])
    refresh_reviews(ids[:CHUNK_SIZE])
    if len(ids) > CHUNK_SIZE:
        schedule_scan()


@transaction.atomic
def refresh_reviews(ids: Sequence[object]) -> None:
    """Re-evaluate the targets `ids`, and create, update or delete their reviews."""
    lock_retention()
    target_ids = [str(id) for id in ids]
    items = DisposalItem.objects.filter(OPEN, target_id__in=target_ids)
    proposed = {str(id) for id in items.values_list("target_id", flat=True)}
    expected = {
        id: _build_review_fields(status, proposed=id in proposed)
        for id, status in get_retention_statuses(target_ids).items()
        if status.is_due
    }
    rows = Review.objects.filter(id__in=target_ids).values("id", "stage", *_REVIEW_FIELDS)
    stored = {str(row.pop("id")): row for row in rows}
    Review.objects.filter(id__in=stored.keys() - expected.keys()).delete()
    Review.objects.bulk_create(
        [Review(id=id, **row) for id, row in expected.items() if row != stored.get(id)],
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=["stage", *_REVIEW_FIELDS],
    )


def _build_review_fields(status: RetentionStatus, *, proposed: bool) -> dict[str, object]:
    stage = Review.Stage.PROPOSED if proposed else Review.Stage.DUE
    fields = {name: getattr(status, name) for name in _REVIEW_FIELDS}
    return fields | {"stage": Review.Stage.BLOCKED if status.blockers else stage}


def _iter_batches(kind: TargetType) -> Iterator[list[_Group]]:
    parameters = {"after": _NIL_UUID, "batch_size": SCAN_BATCH_SIZE, "periods": get_periods_json()}
    while groups := [_Group(*row) for row in db.execute_sql(_SCAN_SQL[kind], parameters)]:
        yield groups
        parameters["after"] = max(group.last_key for group in groups)


class _SummaryBuilder:
    """Accumulates the summaries. Memory grows with their number, not with the ledger."""

    def __init__(self) -> None:
        self.summaries: dict[tuple[str, str], RetentionSummary] = {}
        self.months: dict[tuple[str, str, str], MonthlyRetentionSummary] = {}
        self.organizations: dict[tuple[str, str, str], OrganizationRetentionSummary] = {}

    def add(self, kind: TargetType, group: _Group) -> None:
        month = group.month or NEVER
        scope = group.scope
        fields = {"kind": kind, "scope": scope, "policy": group.policy, "period": group.period}
        summary = self.summaries.setdefault((kind, scope), RetentionSummary(**fields))
        _extend_deadlines(summary, group)
        totals: list[RetentionCounts] = [
            summary,
            *(self._add_to_organization(id, kind, group) for id in group.organization_ids),
            self.months.setdefault(
                (kind, scope, month), MonthlyRetentionSummary(month=month, **fields)
            ),
            self.months.setdefault(
                (kind, "", month), MonthlyRetentionSummary(month=month, kind=kind)
            ),
        ]
        for total in totals:
            total.chains += group.chains
            total.records += group.records
            total.effects += group.effects

    def _add_to_organization(
        self, organization_id: str, kind: TargetType, group: _Group
    ) -> OrganizationRetentionSummary:
        """Apply the deadlines of `group` to the organization's summary, and return that summary."""
        key = organization_id, kind, group.scope
        if (summary := self.organizations.get(key)) is None:
            summary = self.organizations[key] = OrganizationRetentionSummary(
                organization_id=organization_id, kind=kind, scope=group.scope, policy=group.policy
            )
        _extend_deadlines(summary, group)
        # An action's effects can have different periods. The one that ends last is shown.
        if group.last_until is None:
            summary.permanent_count += group.chains if kind == TargetType.CHAIN else group.effects
            summary.period = None
        elif group.last_until == summary.last_until and not summary.permanent_count:
            summary.period = group.period
        return summary

    @transaction.atomic
    def save(self) -> None:
        # This comes first, so that its row lock serializes concurrent scans' writes.
        RetentionScan.objects.update_or_create(
            id=1,
            defaults={"finished_at": Now()},
            create_defaults={"finished_at": Now(), "next_at": Now() + MIN_IDLE_TIME},
        )
        RetentionSummary.objects.all().delete()
        MonthlyRetentionSummary.objects.all().delete()
        OrganizationRetentionSummary.objects.all().delete()
        RetentionSummary.objects.bulk_create(self.summaries.values(), batch_size=1000)
        MonthlyRetentionSummary.objects.bulk_create(self.months.values(), batch_size=1000)
        OrganizationRetentionSummary.objects.bulk_create(
            self.organizations.values(), batch_size=1000
        )


def _extend_deadlines(summary: DatedRetentionCounts, group: _Group) -> None:
    if group.first_until and group.last_until:
        summary.first_until = min(summary.first_until or group.first_until, group.first_until)
        summary.last_until = max(summary.last_until or group.last_until, group.last_until)
