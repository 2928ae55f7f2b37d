from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import connection

from broker.core import db
from broker.core.problems import Problem
from broker.core.startup import open_unpooled_connection
from reconciliation import hashes, jobs, repository
from reconciliation.dispatch import admission
from reconciliation.effects import Outcome, Reason, propose, reconcile, recover
from reconciliation.models import Contradiction, Effect, Observation, Result
from reconciliation.plugins import Finding
from reconciliation.recovery import durable
from reconciliation.recovery.context import VerifierRead
from reconciliation.rules.evidence import HostClock
from reconciliation.services.follow_ups import approve_release, request_release
from tests.support import plugins
from tests.support.database import disable_triggers
from tests.support.effects import (
    ADMINISTRATOR,
    CANCEL,
    SUPPORT_1,
    SUPPORT_2,
    VERIFIER,
    EffectFactory,
    build_cancel_body,
    get_state,
    propose_cancel,
)
from tests.support.loopback import Gate, respond_with
from tests.support.races import call_and_disconnect, count_lock_waiters, run_concurrently
from tests.support.waiting import wait_until


@pytest.fixture
def subject(billing):
    return EffectFactory(outcome="NOT_DISPATCHED", subscription="sub-381").subject


@contextmanager
def block_at_gate(gate, call):
    """Run `call` until it reaches `gate`, and yield its future. `gate` opens after the block."""
    with ThreadPoolExecutor() as pool:
        future = pool.submit(call_and_disconnect, call)
        wait_until(gate.reached.is_set)
        try:
            yield future
        finally:
            gate.open()


def has_lock_waiters(count):
    """Return whether `count` proposals are waiting for a lock or for the group committer."""
    return count in (count_lock_waiters(), len(admission._committer._callers))


def test_concurrent_duplicates_dispatch_once(billing, shipper, subject):
    body = build_cancel_body()

    responses = run_concurrently(*[lambda: shipper.post("/effects", body)] * 6, blocked_on=subject)

    assert sorted(response.status_code for response in responses) == [200] * 5 + [201]
    assert len(billing.sent) == 1


def test_new_keys_on_one_subject_dispatch_once(billing, shipper, subject):
    effects = run_concurrently(*[lambda: propose_cancel(shipper)] * 6, blocked_on=subject)

    assert sorted(effect["outcome"] for effect in effects) == ["COMMITTED"] + ["NOT_DISPATCHED"] * 5
    assert len(billing.sent) == 1


@pytest.mark.parametrize(
    ("bodies", "statuses"),
    [
        ([build_cancel_body("a", "k"), build_cancel_body("b", "k")], [201, 409]),
        ([build_cancel_body("a", "k", action="nope")] * 2, [200, 201]),
        ([build_cancel_body("a", "k")] * 2, [200, 201]),
    ],
    ids=["two subjects", "no subject", "a new subject"],
)
def test_duplicates_without_a_common_row_lock(billing, shipper, bodies, statuses):
    EffectFactory(outcome="COMMITTED")
    with ThreadPoolExecutor() as pool, open_unpooled_connection() as holder:
        holder.execute("LOCK effect IN SHARE MODE")
        responses = [
            pool.submit(call_and_disconnect, lambda body=body: shipper.post("/effects", body))
            for body in bodies
        ]
        wait_until(lambda: has_lock_waiters(2))
        holder.rollback()

    assert sorted(response.result().status_code for response in responses) == statuses
    assert len(billing.sent) == (bodies[0]["action"] == CANCEL)


@contextmanager
def stall_before_first_write(partner, *bodies):
    """Post `bodies`, and block their admission until the block ends."""
    EffectFactory(outcome="COMMITTED")  # This registers the verifier.
    with ThreadPoolExecutor() as pool, open_unpooled_connection() as holder:
        holder.execute("LOCK effect_subject IN SHARE MODE")
        responses = [
            pool.submit(call_and_disconnect, lambda body=body: partner.post("/effects", body))
            for body in bodies
        ]
        wait_until(lambda: has_lock_waiters(len(bodies)))
        yield holder, responses
        holder.commit()


def test_new_keys_on_a_new_subject_dispatch_once(billing, shipper):
    bodies = [build_cancel_body() for _ in range(4)]
    with stall_before_first_write(shipper, *bodies) as (_, responses):
        pass

    outcomes = sorted(response.result().json()["outcome"] for response in responses)
    assert outcomes == ["COMMITTED"] + ["NOT_DISPATCHED"] * 3
    assert len(billing.sent) == 1


def test_key_disposed_of_during_admission_is_not_dispatched(billing, shipper):
    with stall_before_first_write(shipper, build_cancel_body(key="k")) as (holder, [response]):
        disposed = [hashes.derive_effect_id("shipper", "k"), "shipper"]
        holder.execute("INSERT INTO effect_disposed VALUES (%s, %s)", disposed)

    assert (response.result().json()["code"], billing.sent) == ("disposed", [])


def test_decision_admits_one_of_several_concurrent_proposals(billing, shipper):
    prior = EffectFactory(outcome="DISPROVED", subscription="sub-381", decided=True)
    billing.applies = False

    effects = run_concurrently(*[lambda: propose_cancel(shipper)] * 4, blocked_on=prior.subject)

    assert sorted(effect["outcome"] for effect in effects) == ["DISPROVED"] + ["NOT_DISPATCHED"] * 3
    assert len(billing.sent) == 1


def test_precondition_is_reread_if_the_subject_history_changes(billing, shipper):
    billing.document["actions"]["other"] = dict(billing.action)
    holds = {"holds": "body.status == 'active'", "timeout": 30}
    billing.install(precondition={k: billing.verifier[k] for k in ("connection", "path")} | holds)
    billing.records_response = gate = Gate(respond_with(200, {"status": "active"}))

    with block_at_gate(gate, lambda: propose_cancel(shipper)) as slow:
        billing.enable_records()
        assert propose_cancel(shipper, action="other")["outcome"] == "COMMITTED"

    assert get_state(slow.result()) == ("NOT_DISPATCHED", "precondition-failed")
    assert len(billing.sent) == 1


def test_dispatch_follows_the_commit_and_holds_no_connection(billing, shipper):
    billing.replies = gate = Gate(respond_with())

    def count_used_connections():
        stats = connection.pool.get_stats()
        return stats["pool_size"] - stats["pool_available"]

    before = count_used_connections()
    with block_at_gate(gate, lambda: propose_cancel(shipper)):
        assert Effect.objects.unresolved().get().recovery_record.digest
        wait_until(lambda: count_used_connections() <= before, timeout=20)


def test_live_and_durable_recovery_resolve_once(billing, shipper):
    billing.disable_records()
    attempt = propose(
        shipper.caller, action=CANCEL, input={"subscriptionId": "a"}, deduplication_key="k"
    )
    billing.records_response = gate = Gate(respond_with(200, {"id": "a", "status": "active"}))

    with block_at_gate(gate, lambda: reconcile(attempt.authority)) as live:
        billing.enable_records()
        recover(attempt.id, by=SUPPORT_1, reason="Now")

    assert [r["outcome"] for r in live.result()["results"]] == ["UNKNOWN", "COMMITTED"]


def test_concurrent_recoveries_acquire_one_lease(billing, shipper):
    effect = EffectFactory()

    def acquire_token():
        try:
            return durable.acquire_lease(effect.id, by=SUPPORT_1, reason="Now")[0].token
        except Problem as problem:
            return problem.code

    tokens = run_concurrently(
        acquire_token, acquire_token, acquire_token, blocked_on=effect.subject
    )

    assert sorted(tokens, key=str) == [1] + ["recovery-in-progress"] * 2


def test_concurrent_approvals_release_once(billing):
    effect = EffectFactory()
    request_release(effect.id, actor=SUPPORT_1, reason="Gone")

    approvals = [
        lambda actor=actor: approve_release(effect.id, actor=actor, reason="Yes")
        for actor in (SUPPORT_2, ADMINISTRATOR)
    ]

    assert sorted(run_concurrently(*approvals, blocked_on=effect.subject)) == [False, True]


def expire_attempt():
    """Write the result that `record_lost_attempts` writes after `attempt_deadline`."""
    effect = Effect.objects.get()
    lost = repository.build_result(
        effect, Outcome.UNKNOWN, Reason.PROCESS_LOST, at=db.get_database_time()
    )
    repository.record_result(effect, lost)
    return effect.id


def test_late_dispatcher_stores_observations_and_no_result(billing, shipper):
    billing.replies = gate = Gate(respond_with())

    with block_at_gate(gate, lambda: propose_cancel(shipper)) as late:
        expire_attempt()

    assert list(map(get_state, late.result()["results"])) == [("UNKNOWN", "process-lost")]
    assert (Observation.objects.get().late, Observation.objects.get().status) == (True, 200)
    reads = Effect.objects.get().reads.values_list("purpose", "finding")
    assert list(reads) == [("late", "present")]
    assert not Contradiction.objects.exists()


def test_late_present_read_contradicts_disproved(billing, shipper):
    billing.replies = gate = Gate(respond_with())

    with block_at_gate(gate, lambda: propose_cancel(shipper)) as late:
        lease, context = durable.acquire_lease(expire_attempt(), by=SUPPORT_1, reason="Now")
        billing.cancelled.clear()
        reading, database_time, reader_clock = context.read_verifier()
        later_clock = HostClock(None, 0, reader_clock.unix_time + 2 * 86400)
        read = VerifierRead(reading, database_time + timedelta(days=2), later_clock)
        durable.record_reading(lease, context, read)
        billing.cancelled.add("sub-381")

    assert late.result()["outcome"] == "DISPROVED"
    assert Contradiction.objects.get().doubt == "landed-after-all"


def test_concurrent_jobs_record_a_lost_attempt_once(billing):
    effect = EffectFactory(in_flight=True, age=timedelta(hours=1))

    run_concurrently(jobs.record_lost_attempts, jobs.record_lost_attempts, blocked_on=effect)

    assert Result.objects.get().reason == "process-lost"


def test_result_is_written_after_connections_are_terminated(billing, shipper, script):
    def drop_connections(_request):
        with open_unpooled_connection() as other:
            other.execute(
                "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid()"
                " AND backend_type = 'client backend'"
            )
        return Finding.PRESENT

    script.read = drop_connections
    verifier = {"python": plugins.VERIFIER, "final_after": 0, "timeout": 60}
    billing.document["verifiers"][VERIFIER] = verifier
    billing.install()

    assert get_state(propose_cancel(shipper)) == ("COMMITTED", None)
    assert (len(billing.sent), script.calls) == (1, ["read"])


def test_nothing_is_sent_if_the_commit_fails(billing, shipper):
    with disable_triggers() as cursor:
        cursor.execute(
            "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS"
            " $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9); END $$;"
            "CREATE CONSTRAINT TRIGGER die AFTER INSERT ON effect INITIALLY DEFERRED"
            " FOR EACH ROW EXECUTE FUNCTION die()"
        )
    try:
        response = shipper.post("/effects", build_cancel_body(key="k"))
    finally:
        db.execute_sql("DROP FUNCTION die() CASCADE")

    assert (response.status_code, billing.sent) == (503, [])
    assert get_state(propose_cancel(shipper, key="k")) == ("COMMITTED", None)
