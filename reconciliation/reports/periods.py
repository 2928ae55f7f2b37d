"""A report's period, and its division into calendar intervals of one time zone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import pairwise
from typing import Literal

DEFAULT_DAY_COUNT = 30
MAX_INTERVAL_COUNT = 50

IntervalUnit = Literal["hour", "day", "week", "month", "year"]


@dataclass(frozen=True)
class Period:
    """From `since` (inclusive) to `until` (exclusive), both in UTC. `zone` defines its days."""

    since: datetime
    until: datetime
    zone: tzinfo


def get_midnight(day: date, zone: tzinfo) -> datetime:
    """Return the first instant of `day` in `zone`, in UTC."""
    return datetime.combine(day, time.min, zone).astimezone(UTC)


def build_period(since: datetime | None, until: datetime | None, zone: tzinfo) -> Period:
    """Return a period. `until` defaults to the end of today, and `since` to 30 days before it.

    Raise ValueError unless `until` is later than `since`.
    """
    until = until or get_midnight(datetime.now(zone).date() + timedelta(days=1), zone)
    since = since or until.astimezone(zone) - timedelta(days=DEFAULT_DAY_COUNT)
    period = Period(since.astimezone(UTC), until.astimezone(UTC), zone)
    if period.until <= period.since:
        raise ValueError("The period must end after it starts.")
    return period


def split_period(period: Period) -> tuple[IntervalUnit, list[Period]]:
    """Return the smallest unit that gives at most `MAX_INTERVAL_COUNT` intervals, and those.

    The intervals cover `period` exactly, so the first and the last may be partial.
    """
    unit, starts = _choose_interval_starts(period)
    inner = sorted({start for start in starts if period.since < start < period.until})
    bounds = pairwise([period.since, *inner, period.until])
    return unit, [Period(since, until, period.zone) for since, until in bounds]


def _choose_interval_starts(period: Period) -> tuple[IntervalUnit, Iterable[datetime]]:
    zone, length = period.zone, period.until - period.since
    first, last = period.since.astimezone(zone), period.until.astimezone(zone)
    offsets = range(MAX_INTERVAL_COUNT)
    if length <= timedelta(hours=MAX_INTERVAL_COUNT - 1):
        hour = first.replace(minute=0, second=0, microsecond=0).astimezone(UTC)
        return "hour", (hour + timedelta(hours=offset) for offset in offsets)
    unit, days = _choose_first_days(first.date(), last.date())
    return unit, (get_midnight(day, zone) for day in days)


def _choose_first_days(first: date, last: date) -> tuple[IntervalUnit, Iterable[date]]:
    if (day_count := (last - first).days + 1) <= MAX_INTERVAL_COUNT:
        return "day", (first + timedelta(days=offset) for offset in range(day_count))
    monday = first - timedelta(days=first.weekday())
    if (week_count := (last - monday).days // 7 + 1) <= MAX_INTERVAL_COUNT:
        return "week", (monday + timedelta(weeks=offset) for offset in range(week_count))
    months = range(first.year * 12 + first.month - 1, last.year * 12 + last.month)
    if len(months) <= MAX_INTERVAL_COUNT:
        return "month", (date(month // 12, month % 12 + 1, 1) for month in months)
    step = math.ceil((last.year - first.year + 1) / MAX_INTERVAL_COUNT)
    return "year", (date(year, 1, 1) for year in range(first.year, last.year + 1, step))
