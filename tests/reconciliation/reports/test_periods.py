from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from reconciliation.admin.report_formatting import format_seconds, format_share
from reconciliation.reports.periods import MAX_INTERVAL_COUNT, build_period, split_period


def split_local_period(since, until, zone_name):
    zone = ZoneInfo(zone_name)
    bounds = (datetime.fromisoformat(text).replace(tzinfo=zone) for text in (since, until))
    period = build_period(*bounds, zone)
    return period, *split_period(period)


@pytest.mark.parametrize(
    ("since", "until", "zone", "expected_unit", "expected_count"),
    [
        ("2026-10-25", "2026-10-26", "Europe/Zurich", "hour", 25),
        ("2026-03-02T09:10", "2026-03-02T11:00", "Asia/Kathmandu", "hour", 2),
        ("2026-09-01", "2026-10-01", "America/Santiago", "day", 30),  # One has no midnight.
        ("2011-12-28", "2012-01-02", "Pacific/Apia", "day", 4),  # It skipped 30 December.
        ("2026-01-01", "2026-04-01", "UTC", "week", 14),
        ("2025-01-15", "2027-01-01", "America/New_York", "month", 24),
        ("1970-01-01", "9998-12-31", "Pacific/Kiritimati", "year", 50),
    ],
)
def test_intervals_cover_the_period_exactly(since, until, zone, expected_unit, expected_count):
    period, unit, intervals = split_local_period(since, until, zone)

    assert (unit, len(intervals)) == (expected_unit, expected_count)
    assert len(intervals) <= MAX_INTERVAL_COUNT
    assert (intervals[0].since, intervals[-1].until) == (period.since, period.until)
    assert all(a.since < a.until == b.since for a, b in pairwise(intervals))


def test_a_day_follows_the_zones_clock_change():
    _, _, days = split_local_period("2026-03-28", "2026-03-31", "Europe/Zurich")

    assert [(day.until - day.since) / timedelta(hours=1) for day in days] == [24, 23, 24]


def test_formatting_does_not_round_a_figure_away():
    shares = [0, 1 / 5000, 0.125, 4999 / 5000, 1]
    assert list(map(format_share, shares)) == ["0%", "<0.1%", "12.5%", ">99.9%", "100%"]
    assert list(map(format_seconds, [0.42, 119 * 60, 86400])) == ["0.4 s", "1 h 59 min", "1 d"]
