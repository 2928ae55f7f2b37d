"""DNS lookups of webhook hosts, in a bounded thread pool with a quota for each organization.

`getaddrinfo` blocks and cannot be cancelled. Without the quota, one organization's unresponsive
name servers would occupy every thread.
"""

import threading
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor

from broker.webhooks import url_validation

MAX_THREADS = 32
MAX_THREADS_PER_ORGANIZATION = 4

type Lookup = Future[list[str]]
type Origin = tuple[str, str]
"""A scheme and a host, which are all that a lookup's result depends on."""


class FairResolver:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="webhook-dns")
        self._lock = threading.Lock()
        self._waiting = defaultdict[str, dict[Lookup, url_validation.Target]](dict)
        """For each organization, the lookups that have no result yet, oldest first."""
        self._running = defaultdict[str, set[Origin]](set)

    def submit(self, organization_id: str, target: url_validation.Target) -> Lookup:
        """Return a future of `resolve_allowed_addresses(target)`. Cancel it to stop waiting.

        An organization's concurrent lookups of one origin share one call.
        """
        lookup: Lookup = Future()
        with self._lock:
            self._waiting[organization_id][lookup] = target
            self._start_lookups(organization_id)
        return lookup

    def _start_lookups(self, organization_id: str) -> None:
        """Drop cancelled lookups, and start others up to the quota. The caller holds the lock."""
        waiting, running = self._waiting[organization_id], self._running[organization_id]
        for lookup, target in list(waiting.items()):
            if lookup.cancelled():
                del waiting[lookup]
            elif _get_origin(target) not in running and len(running) < MAX_THREADS_PER_ORGANIZATION:
                self._threads.submit(self._resolve, organization_id, target)
                running.add(_get_origin(target))

    def _resolve(self, organization_id: str, target: url_validation.Target) -> None:
        result: list[str] | Exception
        try:
            result = url_validation.resolve_allowed_addresses(target)
        except Exception as error:
            result = error
        origin = _get_origin(target)
        with self._lock:
            waiting = self._waiting[organization_id]
            for lookup in [each for each in waiting if _get_origin(waiting[each]) == origin]:
                del waiting[lookup]
                _complete_lookup(lookup, result)
            self._running[organization_id].remove(origin)
            self._start_lookups(organization_id)


def _get_origin(target: url_validation.Target) -> Origin:
    return target.scheme, target.host


def _complete_lookup(lookup: Lookup, result: list[str] | Exception) -> None:
    if not lookup.set_running_or_notify_cancel():
        return
    if isinstance(result, Exception):
        lookup.set_exception(result)
    else:
        lookup.set_result(result)


submit_lookup = FairResolver().submit
