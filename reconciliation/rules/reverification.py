"""When a `COMMITTED` effect is read again, given its action's `reverify` and its last read."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from reconciliation.rules.enums import Finding
from reconciliation.rules.evidence import compute_backoff

# For one scheduled time. With the backoff, the attempts span about 16 days.
MAX_ATTEMPTS = 30
MAX_RETRY_DELAY = timedelta(days=1)


class NextRead(NamedTuple):
    """A read that starts at `due_at`, and counts if its state is no older than `scheduled_at`."""

    scheduled_at: datetime
    due_at: datetime
    attempt_count: int = 0


@dataclass(frozen=True, slots=True)
class Schedule:
    """An action's `reverify`, as `offsets` in seconds from an effect's `COMMITTED` result."""

    committed_at: datetime
    offsets: Sequence[float]

    def find_next_read(self, *, after: datetime) -> NextRead | None:
        """Return the first scheduled read later than `after`, or None if there is none."""
        times = (self.committed_at + timedelta(seconds=offset) for offset in self.offsets)
        at = min((time for time in times if time > after), default=None)
        return NextRead(at, at) if at else None

    def plan_after_read(
        self,
        current: NextRead,
        finding: Finding,
        *,
        state_time: datetime,
        final_from: datetime,
        now: datetime,
    ) -> NextRead | None:
        """Return the read that follows `current`, whose `finding` did not contradict the result.

        Presence at `state_time` covers every scheduled time up to it, so a backlog needs one read
        for each effect. Absence is read again when it would be final, at `final_from`.
        """
        if finding is Finding.PRESENT and state_time >= current.scheduled_at:
            return self.find_next_read(after=state_time)
        if finding is Finding.ABSENT and final_from > now:
            return NextRead(final_from, final_from)
        return self.plan_retry(current, now=now)

    def plan_retry(self, current: NextRead, *, now: datetime) -> NextRead | None:
        """Return `current` after a backoff or, after `MAX_ATTEMPTS`, the next scheduled read."""
        if current.attempt_count >= MAX_ATTEMPTS:
            return self.find_next_read(after=now)
        return current._replace(due_at=now + compute_retry_delay(current.attempt_count))


def compute_retry_delay(attempt_count: int) -> timedelta:
    return compute_backoff(attempt_count, limit=MAX_RETRY_DELAY)
