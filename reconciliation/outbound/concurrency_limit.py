"""Limits concurrent calls to other systems, with a share for each organization."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from broker.core import admission_control
from reconciliation.rules.shares import compute_shares


class ConcurrencyLimiter:
    """Allows `limit` threads to wait on other systems, so that a hung one cannot block them all."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._reset_slots()
        # A child has none of the threads that would release the slots.
        os.register_at_fork(after_in_child=self._reset_slots)

    def _reset_slots(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def try_acquire(self, organization_id: str, organization_count: int) -> Iterator[bool]:
        """Yield whether the organization got a slot within its share. It never waits."""
        shares = compute_shares(self._limit, organization_count)
        with self._lock:
            total_count, own_count = self._counts.total(), self._counts[organization_id]
            is_acquired = total_count < self._limit and shares.has_capacity(
                total_count=total_count, own_count=own_count
            )
            self._counts[organization_id] += is_acquired
        if is_acquired:  # A wait for another system must not delay the tenant's other work.
            admission_control.get_ticket().release(admission_control.SMALL_WORK)
        try:
            yield is_acquired
        finally:
            with self._lock:
                self._counts[organization_id] -= is_acquired
