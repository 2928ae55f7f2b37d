"""Delivery workers: one asyncio task for each webhook that has events due.

All tasks share one event loop, so an endpoint that hangs holds sockets but no thread. Database
calls run in a pool of `DATABASE_THREADS` threads, which never wait for an endpoint. Each
organization has a quota of those threads, which also paces the connections that it opens.
"""

import asyncio
import logging
import resource
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, suppress
from functools import cache
from uuid import UUID

from broker.core.db import replication
from broker.core.db.errors import log_failure
from broker.webhooks import delivery_state
from broker.webhooks.delivery_state import DeliveryBatch, Lease
from broker.webhooks.http_client import WebhookClient
from broker.webhooks.retry_policy import DOWN_AFTER_FAILURES

logger = logging.getLogger(__name__)

DATABASE_THREADS = 4
DATABASE_THREADS_PER_ORGANIZATION = 2
MAX_IN_FLIGHT = 16
PROBE_COUNT = 4
BATCH_SECONDS = 1.0
# An idle worker keeps its lease this long, because a new worker must reconnect.
IDLE_TIMEOUT_SECONDS = 1.0
POLL_SECONDS = 0.1
RENEW_SECONDS = 2.0
MAX_OPEN_FILES = 65536

_database_threads = ThreadPoolExecutor(DATABASE_THREADS, thread_name_prefix="webhook-database")
_database_quotas = defaultdict[str, asyncio.Semaphore](
    lambda: asyncio.Semaphore(DATABASE_THREADS_PER_ORGANIZATION)
)


class DeliveryWorkerPool:
    """This process's workers. If it dies, their leases expire and another process takes over."""

    def __init__(self) -> None:
        self.workers: dict[UUID, Future[None]] = {}
        """By lease token."""
        self._next_renewal = 0.0

    def start_due_workers(self) -> None:
        """Renew the running workers' leases, and start a worker for each webhook that is due."""
        self.workers = {token: task for token, task in self.workers.items() if not task.done()}
        if time.monotonic() >= self._next_renewal:
            delivery_state.renew_leases(list(self.workers))
            delivery_state.rebase_future_timers()
            self._next_renewal = time.monotonic() + RENEW_SECONDS
        for lease in delivery_state.acquire_leases():
            worker = asyncio.run_coroutine_threadsafe(_run_worker(lease), _get_event_loop())
            self.workers[lease.token] = worker


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    """Return the workers' event loop. The first call starts it in a daemon thread."""
    _raise_open_file_limit()
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="webhook-delivery", daemon=True).start()
    return loop


def _raise_open_file_limit() -> None:
    """Under the usual limit of 1,024 files, 64 hung endpoints would leave no socket for others."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_OPEN_FILES)), hard))


async def _call_database[*Arguments, Result](
    function: Callable[[Lease, *Arguments], Result], lease: Lease, *arguments: *Arguments
) -> Result:
    """Return `function(lease, *arguments)`, called in a database thread."""
    async with _database_quotas[lease.organization_id]:
        try:
            future = _database_threads.submit(function, lease, *arguments)
        except RuntimeError:  # The interpreter is exiting. The lease expires by itself.
            raise asyncio.CancelledError from None
        return await asyncio.wrap_future(future)


async def _run_worker(lease: Lease) -> None:
    try:
        async with aclosing(WebhookClient(lease.url, lease.organization_id)) as client:
            await _deliver_until_idle(lease, client)
    except Exception as error:
        log_failure(logger, error, "Webhook %s resumes when its lease expires", lease.webhook_id)


async def _deliver_until_idle(lease: Lease, client: WebhookClient) -> None:
    idle_deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
    while batch := await _call_database(_load_replicated_batch, lease):
        if batch.deliveries or batch.last_position:
            await _send_batch(batch, client)
            if not await _call_database(delivery_state.record_batch, lease, batch):
                return
            idle_deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
        elif time.monotonic() >= idle_deadline:
            break
        if len(batch.deliveries) < MAX_IN_FLIGHT and batch.is_end_of_feed:
            await asyncio.sleep(POLL_SECONDS)  # Each batch costs a commit: let events accumulate.
    await _call_database(delivery_state.release_lease, lease)


def _load_replicated_batch(lease: Lease) -> DeliveryBatch | None:
    """Return the next batch once a failover can no longer lose its events."""
    started_at = time.monotonic()
    batch = delivery_state.load_batch(lease)
    if batch and batch.deliveries:
        replication.wait_for_standby(since=started_at)
    return batch


async def _send_batch(batch: DeliveryBatch, client: WebhookClient) -> None:
    """Send `batch.deliveries` in order, `MAX_IN_FLIGHT` at a time, and set each one's `result`.

    No request starts after a 410 or a Retry-After. After the first `PROBE_COUNT`, none starts
    once `BATCH_SECONDS` have passed or while the endpoint is down.
    """
    queue = enumerate(batch.deliveries)
    deadline = time.monotonic() + BATCH_SECONDS
    is_stopped = False

    async def send_sequentially() -> None:
        nonlocal is_stopped
        for index, delivery in queue:
            is_down = batch.consecutive_failures >= DOWN_AFTER_FAILURES
            if is_stopped or (index >= PROBE_COUNT and (is_down or time.monotonic() > deadline)):
                is_stopped = True
                return
            body = delivery.event.document.encode()
            result = await client.post(body, batch.signer.build_headers(delivery.event.id, body))
            delivery.result = result
            batch.consecutive_failures = batch.consecutive_failures + 1 if result.failure else 0
            is_stopped = is_stopped or result.is_gone or result.retry_after > 0

    async with asyncio.TaskGroup() as senders:
        for _ in batch.deliveries[:MAX_IN_FLIGHT]:
            senders.create_task(send_sequentially())
