"""Recovering several effects in shared transactions, and the unpaced bulk verification."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import uuid4

from django.db import transaction

from broker.core import db
from broker.core.models import AuditEntry
from reconciliation import repository
from reconciliation.models import Effect, Lease, RecoveryRecord, Subject
from reconciliation.recovery import durable, groups
from reconciliation.support import bulk_verification
from tests.support.database import disable_triggers
from tests.support.effects import SUPPORT_1, SUPPORT_2, EffectFactory
from tests.support.evidence import assert_intact
from tests.support.waiting import wait_until

DAY = timedelta(days=1)
# A session that has waited for this one for longer than `LOCK_TIMEOUT`.
BLOCKED_SQL = """
    SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))
    AND waitstart < clock_timestamp() - make_interval(secs => 0.3)
"""


def create_effects(count):
    return [EffectFactory(age=DAY, subscription=f"sub-{index}") for index in range(count)]


def recover_effects(*effects):
    ids = [Effect._meta.pk.to_python(getattr(effect, "id", effect)) for effect in effects]
    answers = groups.recover_group(ids, groups.GroupSizer(), by=SUPPORT_1, reason="Outage over.")
    return [getattr(answer, "code", answer) for answer in map(answers.get, ids)]


def test_group_gives_each_effect_its_own_answer_lease_and_audit_entry(billing):
    present, absent, leased = create_effects(3)
    final, in_flight = EffectFactory(outcome="COMMITTED"), EffectFactory(in_flight=True)
    billing.cancelled.add("sub-0")
    durable.acquire_lease(leased.id, by=SUPPORT_2, reason="Looking.")

    answers = recover_effects(present, leased, absent, final, in_flight, uuid4())

    assert answers == [
        *("COMMITTED", "recovery-in-progress", "DISPROVED"),
        *("COMMITTED", "effect-in-flight", "not-found"),
    ]
    assert (len(billing.reads), billing.sent) == (2, [])
    for effect in (present, absent):
        result = effect.results.get(number=2)
        entry = result.lease.entry
        assert (result.lease.effect_id, entry.target_id) == (result.effect_id, str(effect.id))
        assert (result.authority, entry.reason.text) == (str(SUPPORT_1), "Outage over.")
        assert result.lease.ended_at
    assert AuditEntry.objects.filter(action="effect.recover").count() == 3
    assert_intact()


def test_stale_token_and_edited_record_fail_only_their_effects(billing, monkeypatch):
    superseded, edited, valid = create_effects(3)
    read_verifiers = groups._read_verifiers

    def read_then_interfere(held, *, deadline):
        reads = read_verifiers(held, deadline=deadline)
        with disable_triggers():
            Lease.objects.filter(effect=superseded).update(expires_at=superseded.submitted_at)
            RecoveryRecord.objects.filter(effect=edited).update(digest="0" * 64)
        durable.acquire_lease(superseded.id, by=SUPPORT_2, reason="Looking.")
        return reads

    monkeypatch.setattr(groups, "_read_verifiers", read_then_interfere)

    assert recover_effects(superseded, edited, valid) == [
        *["recovery-superseded"] * 2,
        "DISPROVED",
    ]


def test_effects_past_the_read_window_are_released_unread(billing, monkeypatch):
    effects = create_effects(3)
    monkeypatch.setattr(groups, "READ_WINDOW_SECONDS", 0)

    answers = recover_effects(*effects)

    assert (answers.count("DISPROVED"), answers.count(None), len(billing.reads)) == (1, 2, 1)
    assert not Lease.objects.filter(ended_at=None).exists()


def test_group_size_grows_while_reads_are_fast_and_drops_to_one_when_slow():
    sizer, sizes = groups.GroupSizer(), []
    iterator = sizer.iter_groups(deque(range(1000)))

    for seconds_per_read in [0.001] * 4 + [0.0625, 30, 30]:
        sizes.append(len(next(iterator)))
        sizer.record_reads(sizes[-1], sizes[-1] * seconds_per_read)

    assert sizes == [1, 4, 16, 64, 64, 8, 1]


def test_unpaced_run_reads_each_effect_once_across_batches(billing, support, settings, monkeypatch):
    settings.BROKER_VERIFY_RATE = 0
    monkeypatch.setattr(bulk_verification, "UNPACED_BATCH_SECONDS", 0)
    ids = [effect.id for effect in create_effects(6)]
    run = bulk_verification.start_run([*ids, ids[0]], actor=support.actor, reason="Outage over.")

    assert bulk_verification.process_next_batch()
    assert run.items.filter(answer=None, claimed_until=None).count() == 2
    assert bulk_verification.process_next_batch()

    run.refresh_from_db()
    assert list(run.items.values_list("answer", flat=True)) == ["DISPROVED"] * 6
    assert (run.total, len(billing.reads), run.finished_at is not None) == (6, 6, True)


def test_group_holds_no_lock_while_it_waits_for_one_subject(billing):
    effects = create_effects(3)

    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            repository.lock_effect(effects[1].id)
            answers = pool.submit(recover_effects, *effects)
            wait_until(lambda: db.execute_sql(BLOCKED_SQL))
            other_keys = [effects[0].subject_id, effects[2].subject_id]
            assert (
                len(Subject.objects.filter(key__in=other_keys).select_for_update(nowait=True)) == 2
            )

        assert answers.result() == ["DISPROVED"] * 3
