from datetime import UTC, datetime, timedelta

import pytest

from reconciliation.rules.evidence import CLOCK_TOLERANCE, HostClock, compute_read_time
from reconciliation.rules.rechecks import Progress, compute_next_offset

NOON = datetime(2026, 8, 2, 12, tzinfo=UTC)


def list_offsets(*, final_at, readable_at):
    offsets = [compute_next_offset(0, Progress())]
    while (now := offsets[-1]) is not None:
        progress = Progress(final_at - now, is_final_read=now >= max(final_at, readable_at))
        offsets.append(compute_next_offset(now, progress))
    return offsets[:-1]


def test_rechecks_back_off_until_a_successful_read_after_finality():
    assert list_offsets(final_at=0, readable_at=0) == [2, 4, 8, 16]
    assert list_offsets(final_at=60, readable_at=0) == [2, 4, 8, 16, 32, 61]
    assert list_offsets(final_at=0, readable_at=10_000)[-3:] == [4096, 7696, 11_296]
    assert list_offsets(final_at=86_400, readable_at=0)[-1] == 86_401


@pytest.mark.parametrize(
    ("dispatcher", "reader"),
    [
        (HostClock("a", 50, 1000), HostClock("a", 55, 1125)),
        (HostClock("a", 50, 1000), HostClock("b", 9000, 1005)),
        (HostClock(None, 50, 1000), HostClock(None, 0, 1005)),
        (None, HostClock("a", 0, NOON.timestamp() + 5)),
    ],
    ids=["same boot", "other host", "no boot id", "released format"],
)
def test_a_read_is_dated_by_the_clock_that_advanced_least(dispatcher, reader):
    def compute_offset(database_seconds):
        now = NOON + timedelta(seconds=database_seconds)
        return (
            compute_read_time(now, reader=reader, dispatcher=dispatcher, submitted_at=NOON) - NOON
        )

    assert compute_offset(125) == timedelta(seconds=5) + CLOCK_TOLERANCE
    assert compute_offset(3) == timedelta(seconds=3)
