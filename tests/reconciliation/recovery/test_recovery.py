"""Live and durable recovery. Each check is tested in isolation."""

import copy
import json
import os
import pickle
import threading
from datetime import timedelta

import pytest

from broker.core import db
from broker.core.actors import Actor, Caller
from broker.core.canonical import compute_sha256
from broker.core.models import AuditEntry
from broker.core.problems import Problem
from reconciliation import jobs
from reconciliation.effects import LiveAuthority, propose, reconcile, recover
from reconciliation.models import Effect, EffectDetails, Lease, RecoveryRecord, StandingAuthority
from reconciliation.recovery import automatic, durable, live
from reconciliation.services.controls import end_standing_authority, grant_standing_authority
from tests.support.database import disable_triggers
from tests.support.effects import (
    ADMINISTRATOR,
    CANCEL,
    SUPPORT_1,
    VERIFIER,
    EffectFactory,
    get_state,
    propose_cancel,
    release_effect,
)
from tests.support.loopback import respond_with
from tests.support.partner import get_error_summary
from tests.support.waiting import wait_until

HOUR = timedelta(hours=1)


def post_recovery(partner, effect_id):
    return partner.post(f"/effects/{effect_id}/recoveries", {"reason": "The records are back."})


def get_problem_code(call, *arguments, **options):
    with pytest.raises(Problem) as raised:
        call(*arguments, **options)
    return raised.value.code


def acquire_test_lease(effect_id):
    return durable.acquire_lease(effect_id, by=SUPPORT_1, reason="Looking")


def expire_leases():
    with disable_triggers():
        Lease.objects.update(expires_at=db.get_database_time())


@pytest.fixture
def unknown(billing, shipper):
    """An attempt whose cancellation was applied while the verifier was unavailable."""
    billing.disable_records()
    attempt = propose(
        shipper.caller, action=CANCEL, input={"subscriptionId": "sub-381"}, deduplication_key="k"
    )
    billing.enable_records()
    billing.reads.clear()
    yield attempt
    assert (
        len([call for call in billing.sent if call.headers["idempotency-key"] == attempt.id]) == 1
    )


def test_each_recovery_appends_a_result_until_one_is_final(billing, shipper, unknown):
    billing.disable_records()
    unresolved = post_recovery(shipper, unknown.id)
    billing.enable_records()
    resolved, again = post_recovery(shipper, unknown.id), post_recovery(shipper, unknown.id)

    assert [response.status_code for response in (unresolved, resolved, again)] == [201, 201, 200]
    assert get_state(unresolved.json()) == ("UNKNOWN", "verifier-unavailable")
    assert again.json() == resolved.json()
    assert resolved.json()["claim"] == "Subscription sub-381 is cancelled."
    original, *related = resolved.json()["results"]
    assert [original] == unknown.effect["results"]
    assert [(r["kind"], r["relatedTo"], r["verifier"], r["authority"]) for r in related] == [
        ("durable", original["id"], VERIFIER, str(shipper.caller.actor))
    ] * 2
    assert len(billing.reads) == 2
    log = AuditEntry.objects.filter(action="effect.recover", target_id=unknown.id)
    assert [entry.reason.text for entry in log] == ["The records are back."] * 2


def test_staff_member_name_is_hidden_from_partners(unknown):
    recovery = recover(unknown.id, by=SUPPORT_1, reason="A customer called")

    assert recovery.effect["results"][-1]["authority"] == "staff"
    assert Effect.objects.get().results.get(number=2).authority == "staff:support-1"


def test_only_an_accepted_authority_can_recover(billing, unknown):
    EffectFactory(action="another")
    grant = {
        "expires_at": db.get_database_time() + HOUR,
        "actor": ADMINISTRATOR,
        "reason": "Outage",
    }
    ended = grant_standing_authority(CANCEL, **grant)
    end_standing_authority(ended.id, actor=ADMINISTRATOR, reason="Over")
    expired = grant_standing_authority(CANCEL, **grant)
    with disable_triggers():
        StandingAuthority.objects.filter(id=expired.id).update(expires_at=db.get_database_time())
    forged = StandingAuthority(id=unknown.id, action=CANCEL)

    for by in (Actor("system", "jobs"), ended, expired, forged, None):
        assert get_problem_code(recover, unknown.id, by=by, reason="x") == "authority-not-accepted"
    other_authority = grant_standing_authority("another", **grant)
    assert get_problem_code(recover, unknown.id, by=other_authority) == "authority-not-accepted"
    without_scope = Caller("shipper", "client")
    assert (
        get_problem_code(recover, unknown.id, by=without_scope, reason="x") == "insufficient-scope"
    )
    assert get_problem_code(recover, unknown.id, by=SUPPORT_1) == "validation-failed"
    assert billing.reads == []


@pytest.mark.parametrize(
    ("change", "is_digest_updated"),
    [
        ({"dispatchDeadline": "2000-01-01T00:00:00Z"}, False),
        ({"dispatchDeadline": "2000-01-01T00:00:00Z"}, True),
        ({"recordVersion": 3}, True),
    ],
)
def test_edited_record_is_refused(billing, shipper, unknown, change, is_digest_updated):
    stored = RecoveryRecord.objects.get()
    document = json.dumps(json.loads(stored.text) | change)
    with disable_triggers():
        RecoveryRecord.objects.update(
            document=document,
            digest=compute_sha256(document) if is_digest_updated else stored.digest,
        )

    assert get_error_summary(post_recovery(shipper, unknown.id)) == (409, "recovery-record-invalid")
    assert billing.reads == []


@pytest.mark.parametrize("change", [{"input": '{"subscriptionId":"x"}'}, {"on_behalf_of": "x"}])
def test_edited_details_are_refused(shipper, unknown, change):
    with disable_triggers():
        EffectDetails.objects.update(**change)

    assert get_error_summary(post_recovery(shipper, unknown.id)) == (409, "recovery-record-invalid")


def test_record_contains_no_personal_data_or_secret(billing, unknown):
    document = RecoveryRecord.objects.get().text

    assert "sub-381" not in document
    assert "127.0.0.1" not in document


def test_only_the_recorded_verifier_or_its_successor_is_read(billing, shipper, unknown):
    verifiers, second = billing.document["verifiers"], "subscription-cancelled@2"
    billing.verifier["present"] = "true"
    billing.install()
    assert get_error_summary(post_recovery(shipper, unknown.id)) == (409, "verifier-not-registered")
    response = shipper.post(
        "/effects", {"action": CANCEL, "input": {"subscriptionId": "x"}, "deduplicationKey": "x"}
    )
    assert get_error_summary(response) == (503, "unavailable")

    verifiers[second] = verifiers.pop(VERIFIER) | {"absent": "false"}
    billing.install(verifier=second)
    assert get_error_summary(post_recovery(shipper, unknown.id)) == (409, "verifier-not-registered")

    verifiers[second]["succeeds"] = 1
    billing.install()
    results = post_recovery(shipper, unknown.id).json()["results"]
    assert [(r["outcome"], r["verifier"]) for r in results] == [
        ("UNKNOWN", VERIFIER),
        ("COMMITTED", second),
    ]


def test_effect_outlives_its_action(billing, shipper, unknown):
    billing.document["actions"] = {}
    billing.verifier["timeout"] = 20
    billing.install()

    assert (
        post_recovery(shipper, unknown.id).json()["claim"] == "Subscription sub-381 is cancelled."
    )


def test_lease_excludes_other_recoveries(billing, shipper, unknown):
    lease, _ = acquire_test_lease(unknown.id)

    assert lease.expires_at - lease.taken_at == timedelta(seconds=30 + 5)
    assert get_error_summary(post_recovery(shipper, unknown.id)) == (409, "recovery-in-progress")
    expire_leases()
    assert post_recovery(shipper, unknown.id).status_code == 201


def test_stale_fencing_token_is_rejected_even_for_the_same_actor(unknown):
    old, context = acquire_test_lease(unknown.id)
    read = context.read_verifier()
    expire_leases()
    new, _ = acquire_test_lease(unknown.id)

    assert get_problem_code(durable.record_reading, old, context, read) == "recovery-superseded"
    assert Effect.objects.get().reads.count() == 1
    durable.record_reading(new, context, read)
    assert get_problem_code(durable.record_reading, new, context, read) == "recovery-superseded"
    assert list(
        Effect.objects.get().results.values_list("lease__token", flat=True).order_by("number")
    ) == [None, 2]


def test_concurrent_result_supersedes_a_recovery(billing, shipper, unknown):
    lease, context = acquire_test_lease(unknown.id)
    read = context.read_verifier()
    billing.disable_records()
    reconcile(unknown.authority)

    assert get_problem_code(durable.record_reading, lease, context, read) == "recovery-superseded"
    assert post_recovery(shipper, unknown.id).status_code == 201


def test_concurrent_record_edit_supersedes_a_recovery(unknown):
    lease, context = acquire_test_lease(unknown.id)
    with disable_triggers():
        RecoveryRecord.objects.update(digest="0" * 64)

    assert (
        get_problem_code(durable.record_reading, lease, context, context.read_verifier())
        == "recovery-superseded"
    )


def finish_due_rounds():
    for thread in automatic.start_due_recoveries():
        thread.join()


def test_lost_attempt_is_recorded_without_a_read(billing, shipper):
    running, lost = EffectFactory(in_flight=True), EffectFactory(in_flight=True, age=HOUR)

    jobs.record_lost_attempts()
    finish_due_rounds()

    assert get_state(shipper.get(f"/effects/{lost.id}").json()) == ("UNKNOWN", "process-lost")
    assert get_error_summary(post_recovery(shipper, running.id)) == (409, "effect-in-flight")
    assert running.attempt_deadline - running.submitted_at < timedelta(seconds=30 + 30 + 10)
    assert billing.reads == billing.sent == []


def test_with_no_observation_absence_waits_for_the_longer_bound(billing, shipper):
    recent = EffectFactory(in_flight=True, age=23 * HOUR)
    old = EffectFactory(in_flight=True, age=25 * HOUR)

    assert get_state(post_recovery(shipper, recent.id).json()) == ("UNKNOWN", "absence-not-final")
    results = post_recovery(shipper, old.id).json()["results"]
    assert list(map(get_state, results)) == [("UNKNOWN", "process-lost"), ("DISPROVED", None)]


def test_finality_counts_from_when_the_read_began(billing, shipper):
    billing.verifier["final_after"] = 60
    billing.install()
    effect = EffectFactory(age=2 * HOUR)
    lease, context = acquire_test_lease(effect.id)
    read = context.read_verifier()
    read = read._replace(database_time=effect.submitted_at + timedelta(seconds=59))

    durable.record_reading(lease, context, read)

    assert Effect.objects.get().reason == "absence-not-final"
    assert get_state(post_recovery(shipper, effect.id).json()) == ("DISPROVED", None)


def test_later_dispatch_overtakes_a_released_effects_evidence(billing, shipper, unknown, dead_url):
    release_effect(unknown.id)
    billing.document["connections"]["billing"]["url"] = dead_url
    billing.install()
    assert propose_cancel(shipper)["outcome"] == "NOT_DISPATCHED"
    lease, context = acquire_test_lease(unknown.id)
    billing.document["connections"]["billing"]["url"] = billing.provider.url
    billing.install()

    propose_cancel(shipper)

    assert (
        get_problem_code(durable.record_reading, lease, context, context.read_verifier())
        == "evidence-overtaken"
    )
    assert get_problem_code(reconcile, unknown.authority) == "evidence-overtaken"
    assert get_error_summary(post_recovery(shipper, unknown.id)) == (409, "evidence-overtaken")

    by_id = billing.verifier | {"succeeds": 1, "present": "body.cancelledBy == effectId"}
    billing.document["verifiers"]["subscription-cancelled@2"] = by_id
    billing.install()
    billing.cancelled.clear()
    assert get_state(post_recovery(shipper, unknown.id).json()) == (
        "UNKNOWN",
        "evidence-inconclusive",
    )
    billing.records_response = respond_with(200, {"cancelledBy": unknown.id})
    assert get_state(post_recovery(shipper, unknown.id).json()) == ("COMMITTED", None)


def test_standing_authority_recovers_its_action_with_backoff(billing, shipper):
    due, fresh = EffectFactory(age=HOUR, subscription="sub-381"), EffectFactory()
    EffectFactory(age=HOUR, action="another")
    Effect.objects.filter(id=fresh.id).update(recover_after=db.get_database_time() + HOUR)
    authority = grant_standing_authority(
        CANCEL,
        expires_at=db.get_database_time() + HOUR,
        actor=ADMINISTRATOR,
        reason="Billing is flaky",
    )
    billing.disable_records()

    finish_due_rounds()

    due.refresh_from_db()
    assert len(billing.reads) == 1
    assert due.recover_after - due.last_recorded_at == timedelta(seconds=10)
    billing.enable_records()
    billing.cancelled.add("sub-381")
    Effect.objects.filter(id=due.id).update(recover_after=db.get_database_time())
    finish_due_rounds()
    last = shipper.get(f"/effects/{due.id}").json()["results"][-1]
    assert (last["outcome"], last["authority"]) == ("COMMITTED", f"standing:{authority.id}")
    assert billing.sent == []


def test_hung_verifier_blocks_only_its_own_action(billing):
    blocked, other = EffectFactory(age=HOUR), EffectFactory(age=HOUR, action="another")
    grant = {"expires_at": db.get_database_time() + HOUR, "actor": ADMINISTRATOR, "reason": "Flaky"}
    grant_standing_authority(CANCEL, **grant)
    may_respond = threading.Event()
    billing.records_response = lambda call: may_respond.wait(60) and respond_with(503, {})(call)
    jobs.recover_under_standing_authorities()
    wait_until(lambda: billing.reads)
    Effect.objects.filter(id=blocked.id).update(recover_after=db.get_database_time())
    grant_standing_authority("another", **grant)

    jobs.recover_under_standing_authorities()

    due = set(
        Effect.objects.filter(recover_after__lte=db.get_database_time()).values_list(
            "id", flat=True
        )
    )
    assert other.id not in due
    assert blocked.id in due
    may_respond.set()
    finish_due_rounds()


def test_live_reconciliation_appends_to_the_original(billing, unknown):
    effect = reconcile(unknown.authority)

    original, related = effect["results"]
    assert (related["kind"], related["relatedTo"]) == ("live", original["id"])
    assert get_state(effect) == ("COMMITTED", None)
    assert reconcile(unknown.authority) == effect
    assert len(billing.reads) == 1


def test_live_authority_cannot_be_built_copied_or_replayed(billing, shipper, unknown):
    for forge in (copy.copy, copy.deepcopy, pickle.dumps, lambda _: LiveAuthority()):
        with pytest.raises(TypeError):
            forge(unknown.authority)
    for forged in (object.__new__(LiveAuthority), unknown.id, None):
        assert get_problem_code(reconcile, forged) == "authority-not-accepted"
    replay = propose(
        shipper.caller, action=CANCEL, input={"subscriptionId": "sub-381"}, deduplication_key="k"
    )
    assert (replay.replayed, replay.authority) == (True, None)
    assert billing.reads == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_live_authority_does_not_survive_a_fork(unknown):
    if (child := os.fork()) == 0:
        try:
            os._exit(
                get_problem_code(live.reconcile, unknown.authority) == "authority-not-accepted"
            )
        finally:
            os._exit(0)

    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert reconcile(unknown.authority)["outcome"] == "COMMITTED"


def test_server_rechecks_at_the_configured_offsets_and_then_stops(billing, shipper):
    billing.install(recheck=[0.01, 0.02])
    billing.disable_records()
    path = f"/effects/{propose_cancel(shipper)['id']}"

    wait_until(lambda: len(shipper.get(path).json()["results"]) == 3)

    effect = shipper.get(path).json()
    assert [result["kind"] for result in effect["results"]] == ["original", "live", "live"]
    assert (effect["outcome"], len(billing.sent)) == ("UNKNOWN", 1)
