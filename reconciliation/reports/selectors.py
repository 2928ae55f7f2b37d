"""`read_report`, which aggregates the effects and disputes of a period in one snapshot."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from django.db import connection
from django.db.models import Count, Func, IntegerField, QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone

from broker.core import admission_control, db
from broker.core.db.snapshots import read_only_snapshot
from broker.core.ids import get_min_id_at
from outcomes.models import Dispute
from reconciliation.models import Effect
from reconciliation.reports import figures
from reconciliation.reports.figures import Figure
from reconciliation.reports.periods import IntervalUnit, Period, split_period

DISPUTE_TIME_FIELDS = {"opened": "opened_at", "closed": "closed_at"}

# An effect that is still UNKNOWN ranks last in the first pair of percentiles, and by its age in the
# second. Omitting it would make the time to resolve look shorter as more effects stay unresolved.
_PERCENTILES_SQL = """
    SELECT action_group, organization_id, interval_index,
        percentile_disc(ARRAY[0.5, 0.95]::float8[]) WITHIN GROUP (
            ORDER BY CASE WHEN outcome = 'UNKNOWN' THEN 'Infinity' ELSE seconds END),
        percentile_disc(ARRAY[0.5, 0.95]::float8[]) WITHIN GROUP (ORDER BY seconds)
    FROM ({effects}) effects, LATERAL (
        SELECT greatest(0, date_part('epoch',
            CASE WHEN outcome = 'UNKNOWN' THEN %s ELSE last_recorded_at END - submitted_at))
    ) elapsed (seconds)
    GROUP BY GROUPING SETS (CUBE (action_group, organization_id), (interval_index))
    HAVING count(*) > 0
"""
# The planner expects a group for each row, and would sort them all on disk. Hashing is linear.
_PREFER_HASH_AGGREGATE_SQL = """
    SELECT set_config('enable_sort', 'off', true),
        set_config('enable_incremental_sort', 'off', true)
"""


@dataclass(frozen=True)
class Selection:
    """The rows that a report, or one of its groups, covers. None means all."""

    period: Period
    action: str | None = None
    organization_id: str | None = None


class Percentile(NamedTuple):
    """A percentile of the time to resolve, by nearest rank."""

    seconds: float | None
    """None if the effect at that rank is still UNKNOWN."""
    minimum_seconds: float
    """The value if every effect that is still UNKNOWN were resolved now."""


@dataclass
class Group:
    """The figures of `selection`. The percentiles are None if no effect became UNKNOWN."""

    selection: Selection
    counts: Counter[str] = field(default_factory=Counter)
    """By `Figure` or UNKNOWN reason."""
    dispute_counts: Counter[str] = field(default_factory=Counter)
    median: Percentile | None = None
    p95: Percentile | None = None

    @property
    def unknown_share(self) -> float | None:
        """The fraction of the dispatched effects that became UNKNOWN, or None if there are none."""
        dispatched_count = self.counts[Figure.DISPATCHED]
        return self.counts[Figure.BECAME_UNKNOWN] / dispatched_count if dispatched_count else None

    def get_dispute_count(self, event: str) -> int | None:
        """Return the count for a key of `DISPUTE_TIME_FIELDS`. An action has none."""
        return None if self.selection.action else self.dispute_counts[event]


@dataclass(frozen=True)
class Report:
    generated_at: datetime
    interval_unit: IntervalUnit
    total: Group
    by_action: list[Group]
    by_partner: list[Group]
    by_action_and_partner: list[Group]
    by_interval: list[Group]


class _GroupKey(NamedTuple):
    action: str | None = None
    organization_id: str | None = None
    interval_index: int | None = None


class _Groups(dict[_GroupKey, Group]):
    """A report's groups, each created on first use."""

    def __init__(self, selection: Selection, intervals: Sequence[Period]) -> None:
        self.selection, self.intervals = selection, intervals

    def __missing__(self, key: _GroupKey) -> Group:
        selection = replace(
            self.selection,
            action=key.action or self.selection.action,
            organization_id=key.organization_id or self.selection.organization_id,
        )
        if key.interval_index is not None:
            selection = replace(selection, period=self.intervals[key.interval_index])
        return self.setdefault(key, Group(selection))

    def iter_containing(self, action: str | None, partner: str, index: int) -> Iterator[Group]:
        """Yield each group that counts a row of `action` and `partner` in the interval `index`."""
        keys = [_GroupKey(), _GroupKey(None, partner), _GroupKey(interval_index=index)]
        keys += [_GroupKey(action), _GroupKey(action, partner)] if action else []
        return (self[key] for key in keys)

    def list_by(self, *, action: bool, partner: bool) -> list[Group]:
        """Return the groups of one breakdown, in order of their names."""
        shape = action, partner
        keys = (key for key in self if (bool(key.action), bool(key.organization_id)) == shape)
        return [self[key] for key in sorted(keys)]


def read_report(selection: Selection) -> Report:
    """Return the current figures of the effects proposed, and the disputes, in `selection`.

    It reads only that period's rows, and no column that can be erased or redacted. Call it outside
    a transaction: it can wait for admission control.
    """
    resource = admission_control.LARGE_WORK
    admission_control.get_ticket().acquire(resource, resource.share)
    unit, intervals = split_period(selection.period)
    groups, now = _Groups(selection, intervals), timezone.now()
    requests = _select_requests(selection, intervals)
    with read_only_snapshot():
        _add_percentiles(groups, requests, now)
        db.execute_sql(_PREFER_HASH_AGGREGATE_SQL)
        _add_request_counts(groups, requests, now)
        if not selection.action:
            _add_dispute_counts(groups)
    return Report(
        generated_at=now,
        interval_unit=unit,
        total=groups[_GroupKey()],
        by_action=groups.list_by(action=True, partner=False),
        by_partner=groups.list_by(action=False, partner=True),
        by_action_and_partner=groups.list_by(action=True, partner=True),
        by_interval=[groups[_GroupKey(interval_index=index)] for index in range(len(intervals))],
    )


def filter_disputes(
    disputes: QuerySet[Dispute], event: str, since: datetime | None, until: datetime | None
) -> QuerySet[Dispute]:
    """Return the `disputes` whose `event`, a key of `DISPUTE_TIME_FIELDS`, is within the bounds."""
    name = DISPUTE_TIME_FIELDS[event]
    lookups = {f"{name}__isnull": False, f"{name}__gte": since, f"{name}__lt": until}
    return disputes.filter(**{key: value for key, value in lookups.items() if value is not None})


def _build_interval_index(field_name: str, intervals: Sequence[Period]) -> Func:
    starts = RawSQL("%s::timestamptz[]", [[interval.since for interval in intervals[1:]]])
    return Func(field_name, starts, function="width_bucket", output_field=IntegerField())


def _select_requests(selection: Selection, intervals: Sequence[Period]) -> QuerySet[Effect]:
    requests = figures.select_requests().filter(
        serial__gte=get_min_id_at(selection.period.since),
        serial__lt=get_min_id_at(selection.period.until),
    )
    if selection.action:
        requests = figures.filter_by_action(requests, selection.action)
    if selection.organization_id:
        requests = requests.filter(organization_id=selection.organization_id)
    return requests.annotate(
        action_group=figures.ACTION_GROUP,
        interval_index=_build_interval_index("submitted_at", intervals),
    )


def _add_request_counts(groups: _Groups, requests: QuerySet[Effect], now: datetime) -> None:
    rows = requests.values_list(
        "action_group",
        "organization_id",
        "interval_index",
        figures.build_state_expression(now),
        figures.FIRST_UNKNOWN_REASON,
    ).annotate(row_count=Count("*"))
    for action, partner, index, state, reason, row_count in rows:
        counts = dict.fromkeys(figures.iter_figures(state, reason), row_count)
        for group in groups.iter_containing(action, partner, index):
            group.counts.update(counts)


def _add_percentiles(groups: _Groups, requests: QuerySet[Effect], now: datetime) -> None:
    effects = figures.filter_by_figure(requests, Figure.BECAME_UNKNOWN, now).values(
        *("action_group", "organization_id", "interval_index"),
        *("outcome", "submitted_at", "last_recorded_at"),
    )
    sql, params = effects.query.sql_with_params()
    # Not prepared: the best plan depends on the length of the period.
    with connection.cursor() as cursor:
        cursor.execute(_PERCENTILES_SQL.format(effects=sql), [*params, now])
        rows = cursor.fetchall()
    for *key, values, minimums in rows:
        group = groups[_GroupKey(*key)]
        group.median, group.p95 = (
            Percentile(None if math.isinf(value) else round(value, 3), round(minimum, 3))
            for value, minimum in zip(values, minimums, strict=True)
        )


def _add_dispute_counts(groups: _Groups) -> None:
    period, disputes = groups.selection.period, Dispute.objects.all()
    if groups.selection.organization_id:
        disputes = disputes.filter(raised_by=groups.selection.organization_id)
    for event, field_name in DISPUTE_TIME_FIELDS.items():
        rows = (
            filter_disputes(disputes, event, period.since, period.until)
            .values_list("raised_by", _build_interval_index(field_name, groups.intervals))
            .annotate(row_count=Count("*"))
        )
        for partner, index, row_count in rows:
            for group in groups.iter_containing(None, partner, index):
                group.dispute_counts[event] += row_count
