"""Admission control: each tenant gets a bounded share of each resource of a server process.

A tenant is an organization or a member of staff. A request acquires resources in the order
`REQUESTS`, `BODY_MEMORY`, `SMALL_WORK`, `LARGE_WORK`, so waits form no cycle.
"""

import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from django.conf import settings

from broker.core.problems import Problem

KIB, MIB = 1024, 1024 * 1024
QUEUE_TIMEOUT_SECONDS = 15
# The amount of `SMALL_WORK` for a page of a list or of the portal: three fill a tenant's share.
PAGE_COST = 48 * KIB

_lock = threading.Lock()


@dataclass(eq=False)
class Resource:
    """A capacity that is granted to tenants in round-robin order. Methods require `_lock`."""

    capacity: int
    share: int
    prerequisite: Resource | None = None
    """Another resource, of which a tenant must hold nothing, or be below its share."""
    exempt: Resource | None = None
    """Another resource, whose usage counts here in a tenant's share but not in `total`."""
    total: int = 0
    usage: Counter[str] = field(default_factory=Counter)
    queues: dict[str, deque[tuple[int, threading.Event]]] = field(default_factory=dict)

    def is_below_share(self, tenant: str) -> bool:
        """The share shrinks with the free capacity, so that each busy tenant leaves some."""
        usage, waiting = self.usage[tenant], self.exempt.usage[tenant] if self.exempt else 0
        is_below = usage < self.share and usage - waiting < 2 * (self.capacity - self.total)
        # One tenant can exceed `prerequisite.capacity`, because `resize` does not wait.
        prerequisite = self.prerequisite
        return is_below and (
            not prerequisite
            or not prerequisite.usage[tenant]
            or prerequisite.is_below_share(tenant)
        )

    def add_usage(self, tenant: str, amount: int) -> None:
        self.total += amount
        self.usage[tenant] += amount
        if amount < 0 and tenant in self.queues:
            self.queues[tenant] = self.queues.pop(tenant)  # It was served, so it moves to the end.

    def grant_waiters(self) -> None:
        for tenant, queue in list(self.queues.items()):
            while queue and self.is_below_share(tenant):
                if self.total + queue[0][0] > self.capacity:
                    return  # Granting later, smaller amounts would starve this one.
                amount, granted = queue.popleft()
                self.add_usage(tenant, amount)
                granted.set()
            if not queue:
                del self.queues[tenant]


_MAX_REQUESTS = settings.BROKER_MAX_REQUESTS * 3 // 2
# Requests that wait for an event. Each still counts in its tenant's share of `REQUESTS`, which is
# larger, but not in that resource's total. So waiters cannot shut out their tenant or another.
WAITS = Resource(_MAX_REQUESTS, share=settings.BROKER_MAX_WAITS)
# Requests in flight. They never wait for this resource, which bounds the queues of the others.
REQUESTS = Resource(_MAX_REQUESTS, share=settings.BROKER_MAX_REQUESTS, exempt=WAITS)
# Bytes of request bodies, reserved before they are read so that a queued one stays in its socket.
BODY_MEMORY = Resource(48 * MIB, share=12 * MIB)
# Bytes of responses that clients have not read yet. Past its share, a tenant starts no new work.
RESPONSE_MEMORY = Resource(48 * MIB, share=16 * MIB)
# Bytes being parsed or rendered. Large work has its own queue, so small work never waits for it.
SMALL_WORK = Resource(768 * KIB, share=128 * KIB, prerequisite=RESPONSE_MEMORY)
LARGE_WORK = Resource(8 * MIB, share=MIB, prerequisite=RESPONSE_MEMORY)


def _grant_waiters() -> None:
    for resource in (BODY_MEMORY, RESPONSE_MEMORY, SMALL_WORK, LARGE_WORK):
        if resource.queues:
            resource.grant_waiters()
    # A small write waits for the GIL some ten times, each for one interval if a thread computes.
    # The short interval is not the default, because every waiting thread wakes once in each.
    is_computing = LARGE_WORK.total or SMALL_WORK.total >= SMALL_WORK.share
    sys.setswitchinterval(0.0005 if is_computing else 0.005)


class Ticket:
    """The resources of one request. Until `admit` names its tenant, nothing is counted."""

    def __init__(self) -> None:
        self.tenant = ""
        self.is_shed = False
        self.is_wait_refused = False
        self.waited_seconds = 0.0
        self._held: dict[Resource, int] = {}

    def admit(self, tenant: str) -> None:
        """Count the request for `tenant`, or raise `unavailable` if its share is used up."""
        if self.tenant:
            return
        with _lock:
            if not REQUESTS.is_below_share(tenant):
                raise self._shed_request("Your organization has too many requests in flight.")
            REQUESTS.add_usage(tenant, 1)
        self.tenant, self._held[REQUESTS] = tenant, 1

    def acquire(self, resource: Resource, amount: int) -> None:
        """Wait for `amount`, unless the request holds `resource`. Times out with `unavailable`."""
        if not self.tenant or self._held.get(resource):
            return
        granted = threading.Event()
        with _lock:
            resource.queues.setdefault(self.tenant, deque()).append((amount, granted))
            _grant_waiters()
        if not granted.is_set():
            granted.wait(QUEUE_TIMEOUT_SECONDS)
            with _lock:
                if not granted.is_set():
                    resource.queues[self.tenant].remove((amount, granted))
                    _grant_waiters()
                    raise self._shed_request(
                        f"The request was queued for {QUEUE_TIMEOUT_SECONDS} s."
                    )
        self._held[resource] = amount

    def resize(self, resource: Resource, amount: int) -> None:
        """Hold exactly `amount` of `resource`, without waiting."""
        if self.tenant and (difference := amount - self._held.get(resource, 0)):
            self._held[resource] = amount
            with _lock:
                resource.add_usage(self.tenant, difference)
                if resource is not REQUESTS:  # It has no queue, and is no prerequisite.
                    _grant_waiters()

    def release(self, *resources: Resource) -> None:
        """Release `resources`; by default, all that the request holds."""
        for resource in resources or list(self._held):
            self.resize(resource, 0)

    def release_work(self) -> None:
        self.release(SMALL_WORK, LARGE_WORK)

    @contextmanager
    def try_start_wait(self) -> Iterator[bool]:
        """Yield whether the request may wait for an event, and count it in `WAITS` meanwhile."""
        if not self.tenant:
            yield True
            return
        with _lock:
            self.is_wait_refused = not self._may_wait()
            if not self.is_wait_refused:
                self._count_wait(1)
        if self.is_wait_refused:
            yield False
            return
        started_at = time.monotonic()
        try:
            yield True
        finally:
            self.waited_seconds += time.monotonic() - started_at
            with _lock:
                self._count_wait(-1)

    def _may_wait(self) -> bool:
        """A waiter keeps its body in memory, so it leaves half of `BODY_MEMORY` to others."""
        is_memory_low = (
            BODY_MEMORY.usage[self.tenant] > BODY_MEMORY.share // 2
            or BODY_MEMORY.total > BODY_MEMORY.capacity // 2
        )
        has_body = bool(self._held.get(BODY_MEMORY))
        return WAITS.is_below_share(self.tenant) and not (has_body and is_memory_low)

    def _count_wait(self, change: int) -> None:
        WAITS.add_usage(self.tenant, change)
        REQUESTS.total -= change

    def _shed_request(self, cause: str) -> Problem:
        self.is_shed = True
        return Problem("unavailable", f"{cause} Wait for Retry-After, then resend it.")


class _NullTicket(Ticket):
    def admit(self, tenant: str) -> None:
        """Do nothing: only `LoadSheddingMiddleware` releases a ticket."""


current_ticket = ContextVar[Ticket]("ticket", default=_NullTicket())  # noqa: B039
get_ticket = current_ticket.get
