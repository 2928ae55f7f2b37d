"""Rate-limited verification of many effects. Each item is an ordinary durable recovery."""

import logging
import math
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models.functions import Now

from broker.accounts.services import has_lost_role
from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.db.errors import is_database_outage, log_failure
from broker.core.ids import generate_id
from broker.core.problems import Problem
from reconciliation.recovery.groups import GroupSizer, recover_group
from reconciliation.rules.enums import Outcome
from reconciliation.services.reasons import validate_reason
from reconciliation.support.models import VerifyItem, VerifyRun

logger = logging.getLogger(__name__)

STOPPED = "stopped"
THREAD_COUNT = 4
MAX_PACED_BATCH_SIZE = 50
UNPACED_BATCH_SIZE = 2000
# After this time, an unpaced batch releases its remaining items, so that the next run proceeds.
UNPACED_BATCH_SECONDS = 5
MAX_CONCURRENT_RUNS = 4
# After a crash, an item's lease only delays it. The effect's lease provides mutual exclusion.
ITEM_LEASE_DURATION = timedelta(minutes=2)

_INSERT_ITEMS = "INSERT INTO verify_item (run_id, effect_id) SELECT %s, unnest(%s::uuid[])"
_ACQUIRE_ITEMS = """
    UPDATE verify_item SET claimed_until = statement_timestamp() + %s WHERE id = ANY(ARRAY(
        SELECT id FROM verify_item WHERE run_id = %s AND answer IS NULL
        AND (claimed_until IS NULL OR claimed_until < statement_timestamp())
        ORDER BY answer, id LIMIT %s FOR UPDATE SKIP LOCKED
    )) RETURNING id, effect_id
"""
# With `answer IS NULL` as a condition, the planner could scan the run's items in its index.
_SELECT_ANSWERS = "SELECT effect_id, answer FROM verify_item WHERE id = ANY(%s::bigint[])"
_SAVE_ANSWERS = """
    UPDATE verify_item SET answer = new.answer
    FROM json_to_recordset(%s) AS new (id bigint, answer text)
    WHERE verify_item.id = ANY(ARRAY[new.id])
"""


@transaction.atomic
def start_run(effect_ids: Sequence[UUID], *, actor: Actor, reason: str) -> VerifyRun:
    """Create a run that the background job processes on the authority of `actor`."""
    now, distinct_ids = db.get_database_time(), list(dict.fromkeys(map(str, effect_ids)))
    run = VerifyRun.objects.create(
        id=generate_id(now),
        requested_by=actor.name,
        requested_at=now,
        reason=validate_reason(reason),
        total=len(distinct_ids),
    )
    db.execute_sql(_INSERT_ITEMS, [run.id, db.format_uuid_array(distinct_ids)])
    audit.record_entry(actor, "verify-run.start", "verify-run", run.id, effects=run.total)
    return run


@transaction.atomic
def stop_run(run: VerifyRun, *, actor: Actor) -> None:
    """Mark the unprocessed items of `run` as stopped. Reads in progress still finish."""
    if count := run.items.filter(answer=None).update(answer=STOPPED):
        audit.record_entry(actor, "verify-run.stop", "verify-run", run.id, effects=count)
    _finish_if_done(run)


def process_next_batch() -> bool:
    """Process one batch of each of the oldest runs, and return whether there was any item.

    The runs share the rate limit `BROKER_VERIFY_RATE`.
    """
    runs = list(VerifyRun.objects.filter(finished_at=None).order_by("id")[:MAX_CONCURRENT_RUNS])
    for run in runs:
        # A run uses its requester's authority, so it stops when they lose the support role.
        if has_lost_role(run.requested_by, "support"):
            stop_run(run, actor=Actor("system", "jobs"))
    if rate := settings.BROKER_VERIFY_RATE:
        size = min(math.ceil(2 * rate / max(len(runs), 1)), MAX_PACED_BATCH_SIZE)
        batches = [_Batch(run, size) for run in runs]
        _process_paced(batches, rate)
    else:
        batches = [_process_unpaced(run) for run in runs]
    for run in runs:
        _finish_if_done(run)
    return any(batch.item_ids for batch in batches)


class _Batch:
    """Up to `size` items of `run`, which this process has leased."""

    def __init__(self, run: VerifyRun, size: int) -> None:
        self._run = run
        rows = db.execute_sql(_ACQUIRE_ITEMS, [ITEM_LEASE_DURATION, run.id, size])
        self.item_ids: dict[UUID, int] = {effect_id: id for id, effect_id in sorted(rows)}
        self.pending = deque(self.item_ids)

    def process_group(self, effect_ids: Sequence[UUID], sizer: GroupSizer) -> None:
        """Recover those of `effect_ids` that were not stopped, and save their answers."""
        try:
            rows = db.execute_sql(_SELECT_ANSWERS, [[self.item_ids[id] for id in effect_ids]])
            unanswered = [effect_id for effect_id, answer in rows if answer is None]
            requester = Actor("staff", self._run.requested_by)
            answers = recover_group(unanswered, sizer, by=requester, reason=self._run.reason)
            self.pending.extend(id for id in unanswered if id not in answers)
            items = [
                {"id": self.item_ids[id], "answer": text}
                for id, answer in answers.items()
                if (text := _format_answer(id, answer))
            ]
            db.execute_sql(_SAVE_ANSWERS, [db.to_json_parameter(items)])
        except Exception as error:
            logger.warning("%s effects will be verified later: %r", len(effect_ids), error)

    def release_pending(self) -> None:
        item_ids = [self.item_ids[id] for id in self.pending]
        VerifyItem.objects.filter(id__in=item_ids).update(claimed_until=None)


def _process_paced(batches: Sequence[_Batch], rate: float) -> None:
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        for batch in batches:
            for effect_id in batch.item_ids:
                pool.submit(batch.process_group, [effect_id], GroupSizer())
                time.sleep(1 / rate)


def _process_unpaced(run: VerifyRun) -> _Batch:
    batch, deadline = _Batch(run, UNPACED_BATCH_SIZE), time.monotonic() + UNPACED_BATCH_SECONDS

    def process_groups() -> None:
        sizer = GroupSizer()
        for group in sizer.iter_groups(batch.pending):
            batch.process_group(group, sizer)
            if time.monotonic() > deadline:
                return

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        for _ in range(THREAD_COUNT):
            pool.submit(process_groups)
    batch.release_pending()
    return batch


def _format_answer(effect_id: UUID, answer: Outcome | Exception) -> str | None:
    """Return None after a lock timeout, so that the item is retried when its lease expires."""
    if isinstance(answer, Outcome):
        return answer.value
    if isinstance(answer, Problem):
        return answer.code
    log_failure(logger, answer, "Verifying effect %s failed", effect_id)
    return None if is_database_outage(answer) else "internal-error"


def _finish_if_done(run: VerifyRun) -> None:
    if not run.items.filter(answer=None).exists():
        VerifyRun.objects.filter(id=run.id, finished_at=None).update(finished_at=Now(), reason="")
