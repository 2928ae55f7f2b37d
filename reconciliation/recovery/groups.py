"""Durable recovery of many effects. A group shares its two transactions, and reads serially.

A commit and its statements cost more than a nearby verifier's read. A group's size follows the
verifier's speed, so with a slow one each effect is a group of its own.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from uuid import UUID

from django.db import transaction

from broker.core import db
from broker.core.db.errors import is_database_outage, is_lock_unavailable
from reconciliation import repository
from reconciliation.models import Effect, Subject
from reconciliation.recovery import durable
from reconciliation.recovery.context import UUID_ARRAY_PARAMETER, VerifierRead
from reconciliation.recovery.leases import Authority, HeldLease, acquire_leases, end_leases
from reconciliation.rules.enums import Outcome

MAX_GROUP_SIZE = 64
GROWTH_FACTOR = 4
TARGET_GROUP_SECONDS = 0.5
# Less than `LEASE_MARGIN_SECONDS`, so that each read ends before its lease does.
READ_WINDOW_SECONDS = 2
# Less than PostgreSQL's `deadlock_timeout`, so that a group always yields to another transaction.
LOCK_TIMEOUT = "100ms"

_BY_ID = f"id = ANY({UUID_ARRAY_PARAMETER})"

type ResultsById = dict[UUID, Outcome | Exception]


class GroupSizer:
    """Sizes one thread's groups, so that their reads take about `TARGET_GROUP_SECONDS`.

    The transactions' time is left out: the slower they are, the more a large group saves.
    """

    def __init__(self) -> None:
        self._size = 1

    def iter_groups(self, pending: deque[UUID]) -> Iterator[list[UUID]]:
        """Pop groups from `pending`, which other threads may share, until it is empty."""
        while pending:
            group: list[UUID] = []
            with suppress(IndexError):
                while len(group) < self._size:
                    group.append(pending.popleft())
            yield group

    def record_reads(self, count: int, seconds: float) -> None:
        fitting_count = int(count / seconds * TARGET_GROUP_SECONDS)
        self._size = max(1, min(fitting_count, self._size * GROWTH_FACTOR, MAX_GROUP_SIZE))


def recover_group(
    effect_ids: Sequence[UUID], sizer: GroupSizer, *, by: Authority, reason: str = ""
) -> ResultsById:
    """Recover `effect_ids` as `durable.recover` does, and return each one's outcome or error.

    An effect whose read could not start within `READ_WINDOW_SECONDS` is omitted, for the caller
    to retry. The caller has validated `reason`. Raises only in a database outage.
    """
    effects = db.find_all(Effect, _BY_ID, _format_ids(effect_ids))
    unknown = {e.id: e for e in effects if e.outcome == Outcome.UNKNOWN and not e.in_flight}

    def recover_individually(ids: Sequence[UUID]) -> ResultsById:
        return {id: durable.recover(id, by=by, reason=reason).outcome for id in ids}

    # These can be missing, final, lost in flight, or proposals whose approval made an effect.
    results: ResultsById = {}
    for id in (id for id in effect_ids if id not in unknown):
        results |= _isolate_errors(recover_individually, [id])
    return results | _recover_unknown(unknown, sizer, by, reason) if unknown else results


def _recover_unknown(
    effects: Mapping[UUID, Effect], sizer: GroupSizer, by: Authority, reason: str
) -> ResultsById:
    started_at = time.monotonic()
    durable.wait_for_rate_limit(next(iter(effects.values())))
    leasing_at = time.monotonic()

    def acquire_group_leases(ids: Sequence[UUID]) -> Mapping[UUID, HeldLease | Outcome | Exception]:
        with transaction.atomic(durable=True):
            return acquire_leases(_lock_effects(ids), by=by, reason=reason)

    leased = _isolate_errors(acquire_group_leases, list(effects))
    held = {id: result for id, result in leased.items() if isinstance(result, HeldLease)}
    leasing_seconds = time.monotonic() - leasing_at
    if reads := _read_verifiers(held, deadline=leasing_at + READ_WINDOW_SECONDS):
        sizer.record_reads(len(reads), time.monotonic() - started_at - leasing_seconds)

    def record_results(ids: Sequence[UUID]) -> Mapping[UUID, Outcome | Exception]:
        with transaction.atomic():
            return end_leases(_lock_effects(ids), held, reads)

    unleased = {id: result for id, result in leased.items() if not isinstance(result, HeldLease)}
    return unleased | _isolate_errors(record_results, list(held))


def _read_verifiers(held: Mapping[UUID, HeldLease], *, deadline: float) -> dict[UUID, VerifierRead]:
    """Read the first effect's verifier, and then each other's until the monotonic `deadline`."""
    reads: dict[UUID, VerifierRead] = {}
    for id, (_, context) in held.items():
        if reads:
            if time.monotonic() < deadline:
                context.verifier.reader.wait_for_capacity()
            if time.monotonic() >= deadline:
                break
        reads[id] = context.read_verifier()
    return reads


def _isolate_errors[Value](
    process: Callable[[Sequence[UUID]], Mapping[UUID, Value]], ids: Sequence[UUID]
) -> dict[UUID, Value | Exception]:
    """Call `process` with `ids`. If it raises, call it for each id, so an error fails only one."""
    try:
        return {**process(ids)} if ids else {}
    except Exception as error:
        if is_database_outage(error) and not is_lock_unavailable(error):
            raise
        if len(ids) == 1:
            return {ids[0]: error}
    return {key: result for id in ids for key, result in _isolate_errors(process, [id]).items()}


def _lock_effects(ids: Sequence[UUID]) -> list[Effect]:
    """Lock the subjects and then the effects. For several `ids`, `LOCK_TIMEOUT` applies."""
    if len(ids) == 1:
        return [repository.lock_effect(ids[0])]
    db.execute_sql("SELECT set_config('lock_timeout', %s, true)", [LOCK_TIMEOUT])
    by_subject = f"key = ANY(ARRAY(SELECT subject_id FROM effect WHERE {_BY_ID}))"
    db.find_all(Subject, by_subject, _format_ids(ids), lock=True)
    return db.find_all(Effect, _BY_ID, _format_ids(ids), lock=True)


def _format_ids(ids: Sequence[UUID]) -> str:
    return db.format_uuid_array(list(map(str, ids)))
