"""Concurrent attempts that share their admission transaction and their result statement."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from broker.core import db
from reconciliation import registry, repository
from reconciliation.dispatch import admission, attempt, subject_history
from reconciliation.dispatch.admission_facts import Rejection
from reconciliation.dispatch.proposals import Proposal, prepare_proposal
from reconciliation.hashes import compute_subject_key
from reconciliation.models import Effect, EffectDetails, RecoveryRecord, Subject
from reconciliation.outbound.deadlines import get_monotonic_time
from reconciliation.rules.enums import Outcome, Reason
from reconciliation.services.controls import pause_actions
from tests.support.effects import (
    ADMINISTRATOR,
    EffectFactory,
    build_cancel_body,
    get_state,
    propose_cancel,
)
from tests.support.outcomes import ReferenceFactory
from tests.support.races import call_and_disconnect, hold_lock
from tests.support.waiting import wait_until


@pytest.fixture
def admit(billing, shipper):
    """A function that admits bodies in one shared transaction, and describes each decision."""
    billing.document["actions"]["other"] = dict(billing.action)
    billing.install()
    propose_cancel(shipper, "earlier", key="earlier")

    def describe_decision(decision):
        if isinstance(decision, admission.AdmittedEffect):
            return "admitted"
        if isinstance(decision, admission.UndispatchedEffect):
            return decision.result["reason"]
        return "individually" if decision is admission.Retry.INDIVIDUALLY else decision

    def build_request(body):
        prepared = prepare_proposal(shipper.caller, Proposal(**body), registry.get_catalog())
        return admission.AdmissionRequest(prepared, repository.ObservationSet(prepared.id))

    def admit_bodies(*bodies):
        decisions = admission._admit_group(list(map(build_request, bodies)))
        return list(map(describe_decision, decisions))

    return admit_bodies


def list_in_flight_keys():
    """Also assert that each effect has all its rows, and that no subject is without an effect."""
    assert EffectDetails.objects.count() == Effect.objects.count()
    assert RecoveryRecord.objects.count() == Effect.objects.exclude(turn=None).count()
    assert not Subject.objects.filter(effects=None).exists()
    return sorted(Effect.objects.filter(version=None).values_list("deduplication_key", flat=True))


def test_each_proposal_gets_its_own_decision(admit, reference):
    pause_actions(["other"], actor=ADMINISTRATOR, reason="Repairs")

    decisions = admit(
        build_cancel_body("a", "paused", action="other"),
        build_cancel_body("a", "first"),
        build_cancel_body("earlier", "earlier"),
        build_cancel_body("b", "earlier"),
        build_cancel_body("earlier", "second"),
        build_cancel_body("c", "linked", executionReferenceId=str(reference.id)),
    )

    assert decisions == [
        *(Rejection.PAUSED, "admitted", Rejection.REPLAY, Rejection.KEY_CONFLICT),
        *(Reason.ALREADY_COMMITTED, "admitted"),
    ]
    assert list_in_flight_keys() == ["first", "linked"]


def test_non_participant_is_rejected(admit, carrier, outsider):
    reference = ReferenceFactory(between=[carrier, outsider])
    body = build_cancel_body(executionReferenceId=str(reference.id))

    assert admit(body) == [Rejection.NOT_PARTICIPANT]
    assert list_in_flight_keys() == []


@pytest.mark.parametrize(
    "second",
    [("a", "k"), ("a", "l"), ("b", "k"), ("earlier", "k")],
    ids=["same subject and key", "same subject", "same key", "same key, subject with history"],
)
def test_group_admits_one_proposal_per_key_and_subject(admit, second):
    decisions = admit(build_cancel_body("a", "k"), build_cancel_body(*second))

    assert decisions == ["admitted", "individually"]
    assert list_in_flight_keys() == ["k"]


def test_pause_applies_to_a_proposal_that_waited_to_insert_its_subject(billing, shipper):
    propose_cancel(shipper, "earlier")
    insert = f"INSERT INTO effect_subject VALUES ('{compute_subject_key('subscription:new')}')"
    send = partial(shipper.post, "/effects", build_cancel_body("new"))
    waiting_sql = """
        SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
        AND wait_event_type = 'Lock' AND query_start < clock_timestamp() - interval '0.2 s'
    """

    with ThreadPoolExecutor() as pool, hold_lock(insert) as holder:
        response = pool.submit(call_and_disconnect, send)
        wait_until(lambda: db.execute_sql(waiting_sql))
        pause_actions([build_cancel_body()["action"]], actor=ADMINISTRATOR, reason="Repairs")
        holder.rollback()

    assert response.result().json()["code"] == "action-paused"
    assert len(billing.sent) == 1


def test_group_does_not_scan_the_effects_of_a_subject(admit, monkeypatch):
    monkeypatch.setattr(subject_history, "should_compare_all", lambda _prepared: True)

    assert admit(build_cancel_body("earlier"), build_cancel_body("a")) == [
        "individually",
        "admitted",
    ]


def test_replay_keeps_prepared_statements(admit):
    sql = "SELECT name FROM pg_prepared_statements WHERE strpos(statement, 'effect_pause') > 0"
    with db.hold_connection():
        assert admit(build_cancel_body("earlier", "earlier")) == [Rejection.REPLAY]
        assert len(db.execute_sql(sql)) >= 2  # The facts query, and this one.


def test_lock_timeout_falls_back_to_individual_transactions(admit, reference):
    locked, unlocked = (
        EffectFactory(in_flight=True, subscription="busy"),
        EffectFactory(in_flight=True),
    )
    pending = [
        repository.PendingResult(
            effect,
            repository.build_result(
                effect, Outcome.UNKNOWN, Reason.PROCESS_LOST, at=db.get_database_time()
            ),
            repository.ObservationSet(str(effect.id)),
        )
        for effect in (locked, unlocked)
    ]
    linked = build_cancel_body("a", executionReferenceId=str(reference.id))
    started_at = get_monotonic_time()

    with hold_lock(f"SELECT FROM effect WHERE id = '{locked.id}' FOR UPDATE"):
        assert attempt._record_group(pending) == [False, False]
    with hold_lock(f"SELECT FROM execution_reference WHERE id = '{reference.id}' FOR UPDATE"):
        assert admit(linked, build_cancel_body("b")) == ["individually"] * 2
    with hold_lock(locked.subject):
        assert admit(build_cancel_body("busy"), build_cancel_body("b")) == ["individually"] * 2

    assert get_monotonic_time() - started_at < 5, "the session's lock_timeout applied"
    assert attempt._record_group(pending) == [True, True]
    assert list_in_flight_keys() == []


def test_concurrent_proposals_dispatch_once_and_get_their_own_results(billing, shipper):
    def propose(number):
        return call_and_disconnect(
            lambda: propose_cancel(shipper, f"sub-{number}", key=f"key-{number}")
        )

    numbers = [number for number in range(30) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        effects = list(pool.map(propose, numbers))

    assert [effect["subject"] for effect in effects] == [f"subscription:sub-{n}" for n in numbers]
    assert len(billing.sent) == len(billing.cancelled) == 30
    assert list(map(get_state, shipper.list("/effects"))) == [("COMMITTED", None)] * 30
