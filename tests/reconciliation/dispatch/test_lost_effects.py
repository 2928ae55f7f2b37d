"""Proposals after a restore or failover, which may repeat a dispatch whose record was lost."""

import io
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.core.management.base import CommandError
from django.db.models import F

from broker.checkpoints.signing import get_trusted_keys
from broker.core.db.snapshots import read_only_snapshot
from broker.core.models import AuditEntry
from broker.core.timestamps import format_time
from reconciliation import evidence, hashes, integrity
from reconciliation.models import Contradiction, DataLoss, Effect, Read
from reconciliation.rules.enums import ReadPurpose
from reconciliation.services import controls, data_loss
from reconciliation.services.erasure import delete_effects
from tests.portal.fixtures import get_object_url
from tests.support.database import disable_triggers
from tests.support.effects import (
    ADMINISTRATOR,
    CANCEL,
    build_cancel_body,
    get_state,
    propose_cancel,
)
from tests.support.evidence import tamper_with_rows
from tests.support.loopback import respond_with
from tests.support.partner import create_http_client, get_error_summary
from tests.support.retention import erase_subject

PAUSED = (503, "action-paused")
COMMITTED, REPEATED = ("COMMITTED", None), ("NOT_DISPATCHED", "already-committed")


def run_command(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()))
    return output.getvalue()


def simulate_data_loss(*effects, resume_options=()):
    """Remove all rows of `effects`, report the loss, and return the output of `resume`."""
    effect_ids = [effect["id"] for effect in effects]
    with disable_triggers() as cursor:
        delete_effects(effect_ids)
        cursor.execute("DELETE FROM effect_disposed")
        for table in ("pending_event", "event"):
            cursor.execute(f"DELETE FROM {table} WHERE owner_id = ANY(%s::uuid[])", [effect_ids])
    run_command("pause", "--data-lost")
    return run_command("resume", *resume_options)


def advance_time(**duration):
    with disable_triggers():
        DataLoss.objects.update(
            detected_at=F("detected_at") - timedelta(**duration),
            checks_end_at=F("checks_end_at") - timedelta(**duration),
        )


def post_proposal(partner, *arguments, **fields):
    return partner.post("/effects", build_cancel_body(*arguments, **fields))


@pytest.fixture
def refunds(billing):
    """`billing`, with a verifier that looks for `effectId` in the list of a subject's requests."""

    def list_requests(call):
        items = [
            {"effectId": sent.headers["idempotency-key"], "note": sent.target.partition("=")[2]}
            for sent in billing.sent
            if sent.target.partition("?")[0] == call.target
        ]
        return respond_with(200, {"items": items})

    billing.records.script = list_requests
    is_match = "r.effectId == effectId && r.note == input.note"
    billing.verifier["present"] = f"body.items.exists(r, {is_match})"
    billing.verifier["absent"] = f"!body.items.exists(r, {is_match})"
    billing.action["provider"]["path"] += "?note={note}"
    billing.install()
    return billing


def build_refund_body(key, note="500", **fields):
    return build_cancel_body(key=key, input={"subscriptionId": "sub-381", "note": note}, **fields)


def test_lost_effect_is_found_before_its_precondition_is_read(billing, shipper):
    billing.install(
        precondition={
            "connection": "records",
            "path": "/v1/subscriptions/{subscriptionId}",
            "holds": "body.status == 'active'",
        }
    )
    lost = propose_cancel(shipper, key="first")
    simulate_data_loss(lost)

    found = propose_cancel(shipper, key="first")

    assert (found["id"], found["claim"], get_state(found)) == (lost["id"], lost["claim"], COMMITTED)
    assert found["results"][0]["authority"] == f"data-loss:{DataLoss.objects.get().id}"
    assert (lost["foundWithoutDispatch"], found["foundWithoutDispatch"]) == (False, True)
    assert (
        shipper.get(f"/effects/{found['id']}").json()
        == found
        == propose_cancel(shipper, key="first")
    )
    assert [read.purpose for read in Read.objects.all()] == [ReadPurpose.AFTER_DATA_LOSS]
    assert get_state(propose_cancel(shipper, key="second")) == REPEATED
    assert len(billing.sent) == 1


def test_integrity_check_covers_found_effects(billing, shipper):
    simulate_data_loss(propose_cancel(shipper, key="first"))
    found = propose_cancel(shipper, key="first")
    assert list(integrity.find_violations([found["id"]])) == []

    tamper_with_rows("DELETE FROM audit_entry WHERE action = 'data-loss.record'")
    [(_, violation)] = integrity.find_violations([found["id"]])
    assert "no restore or failover" in violation
    tamper_with_rows("UPDATE effect_result SET authority = NULL")
    [(_, violation)] = integrity.find_violations([found["id"]])
    assert "was edited" in violation


@pytest.mark.parametrize(("final_after", "final_after_uncertain"), [(600, 5), (5, 600)])
def test_absence_is_final_after_the_timeout_and_the_longer_wait(
    billing, shipper, final_after, final_after_uncertain
):
    billing.verifier.update(final_after=final_after, final_after_uncertain=final_after_uncertain)
    billing.install()
    output = simulate_data_loss()
    wait_end = DataLoss.objects.get().detected_at + timedelta(seconds=30 + 600)
    assert f"{CANCEL}  until {format_time(wait_end)[:19]}Z" in output

    advance_time(seconds=605)
    response = post_proposal(shipper, key="new")

    assert get_error_summary(response) == PAUSED
    assert 1 <= int(response.headers["Retry-After"]) <= 25
    assert (billing.sent, Effect.objects.count(), Read.objects.count()) == ([], 0, 0)
    advance_time(seconds=25)
    assert get_state(propose_cancel(shipper, key="new")) == COMMITTED
    assert len(billing.sent) == 1


def test_request_applied_during_the_wait_is_not_sent_again(billing, shipper):
    billing.applies, billing.replies = False, respond_with(202)
    simulate_data_loss(propose_cancel(shipper, key="slow"))
    assert get_error_summary(post_proposal(shipper, key="slow")) == PAUSED

    billing.cancelled.add("sub-381")

    assert get_state(propose_cancel(shipper, key="slow")) == COMMITTED
    assert len(billing.sent) == 1


@pytest.mark.parametrize(
    "response", [respond_with(503), respond_with(200, {"id": "sub-381", "status": "?"})]
)
def test_waiver_admits_absence_but_no_indeterminate_read(billing, shipper, response):
    output = simulate_data_loss(resume_options=["--waive-wait"])
    assert "reads its verifier" in output
    assert "503" not in output
    billing.records_response = response

    assert get_error_summary(post_proposal(shipper, key="new")) == PAUSED
    assert (billing.sent, Effect.objects.count()) == ([], 0)
    billing.enable_records()
    assert get_state(propose_cancel(shipper, key="new")) == COMMITTED
    assert len(billing.sent) == 1


def test_checks_end_a_week_after_resume(billing, shipper):
    run_command("pause", "--data-lost")
    advance_time(days=30)
    run_command("resume")
    billing.disable_records()

    advance_time(days=6, hours=23)
    run_command("resume")
    assert get_error_summary(post_proposal(shipper)) == PAUSED
    advance_time(hours=1)
    assert get_state(propose_cancel(shipper)) == ("UNKNOWN", "verifier-unavailable")
    assert len(billing.sent) == 1


def test_nothing_lost_applies_only_to_the_latest_loss(billing, shipper):
    simulate_data_loss()
    assert "reads its verifier" in simulate_data_loss(resume_options=["--nothing-lost"])
    assert get_error_summary(post_proposal(shipper)) == PAUSED

    assert run_command("resume", "--nothing-lost") == "Paused: nothing.\n"

    billing.reads.clear()
    assert get_state(propose_cancel(shipper)) == COMMITTED
    assert (len(billing.sent), len(billing.reads)) == (1, 1)
    assert AuditEntry.objects.filter(action="data-loss.end-checks").count() == 2


def test_nothing_lost_leaves_an_earlier_loss_that_was_never_resumed(billing, shipper):
    run_command("pause", "--data-lost")

    assert "reads its verifier" in simulate_data_loss(resume_options=["--nothing-lost"])

    assert (get_error_summary(post_proposal(shipper)), billing.sent) == (PAUSED, [])
    assert not DataLoss.objects.filter(checks_end_at=None).exists()


def test_checks_outlast_a_wait_of_more_than_a_week(billing, shipper):
    billing.verifier["final_after_uncertain"] = timedelta(days=10).total_seconds()
    billing.install()
    simulate_data_loss()

    advance_time(days=9)

    assert (get_error_summary(post_proposal(shipper)), billing.sent) == (PAUSED, [])


@pytest.mark.parametrize("arguments", [("pause", "--data-lost"), ("resume", "--nothing-lost")])
def test_data_loss_options_take_no_action(billing, arguments):
    with pytest.raises(CommandError, match="name none"):
        run_command(*arguments, CANCEL)


def test_second_loss_during_the_read_restarts_the_wait(billing, shipper):
    simulate_data_loss(resume_options=["--waive-wait"])
    handle_read = billing.records.script

    def lose_data_again(call):
        billing.records.script = handle_read
        data_loss.record_data_loss(DataLoss.Cause.FAILOVER, actor=ADMINISTRATOR, reason="Again")
        controls.resume_actions(actor=ADMINISTRATOR, reason="Reviewed")
        return handle_read(call)

    billing.records.script = lose_data_again

    assert get_error_summary(post_proposal(shipper)) == PAUSED
    assert billing.sent == []


def test_lost_retry_uses_its_decision_and_contradicts_nothing(billing, shipper):
    billing.applies = False
    disproved = propose_cancel(shipper)
    shipper.post(f"/effects/{disproved['id']}/decisions", {"reason": "Again"}).raise_for_status()
    billing.cancelled.add("sub-381")  # Applied by the retry, whose rows were lost.
    simulate_data_loss()

    found = propose_cancel(shipper)

    assert get_state(found) == COMMITTED
    assert str(Effect.objects.get(id=disproved["id"]).decision.used_by) == found["id"]
    assert (len(billing.sent), Contradiction.objects.count()) == (1, 0)


def test_second_key_resent_first_waits_for_the_lost_effect(refunds, shipper):
    first, second = (
        shipper.post("/effects", build_refund_body(key)).json() for key in ("first", "second")
    )
    assert [get_state(first), get_state(second)] == [COMMITTED, REPEATED]
    simulate_data_loss(first, second, resume_options=["--waive-wait"])

    assert get_error_summary(shipper.post("/effects", build_refund_body("second"))) == PAUSED
    assert get_state(shipper.post("/effects", build_refund_body("first")).json()) == COMMITTED
    assert get_state(shipper.post("/effects", build_refund_body("second")).json()) == REPEATED
    assert len(refunds.sent) == 1


def test_lost_effect_with_a_refused_resend_still_blocks_a_new_key(refunds, shipper):
    lost = shipper.post("/effects", build_refund_body("first")).json()
    simulate_data_loss(lost, resume_options=["--waive-wait"])
    resent = shipper.post("/effects", build_cancel_body(key="first", input={})).json()
    assert get_state(resent) == ("NOT_DISPATCHED", "invalid-input")

    response = shipper.post("/effects", build_refund_body("second"))

    assert len(refunds.sent) == 1
    assert get_error_summary(response) == PAUSED


def test_lost_effect_blocks_neither_another_change_nor_a_declared_repeat(refunds, shipper):
    lost = shipper.post("/effects", build_refund_body("first")).json()
    simulate_data_loss(lost, resume_options=["--waive-wait"])

    for body in (
        build_refund_body("other", "600"),
        build_refund_body("repeat", follows=lost["id"]),
    ):
        assert get_state(shipper.post("/effects", body).json()) == COMMITTED
    assert len(refunds.sent) == 3


def test_lost_effects_resent_in_reverse_order_are_both_found(refunds, shipper):
    first = shipper.post("/effects", build_refund_body("first")).json()
    repeat_body = build_refund_body("repeat", follows=first["id"])
    simulate_data_loss(first, shipper.post("/effects", repeat_body).json())

    for body in (repeat_body, build_refund_body("first")):
        assert get_state(shipper.post("/effects", body).json()) == COMMITTED
    assert get_state(shipper.post("/effects", build_refund_body("third")).json()) == REPEATED
    assert len(refunds.sent) == 2


def test_lost_effect_behind_an_unknown_one_is_never_reported_as_not_sent(refunds, shipper):
    list_requests = refunds.records.script
    refunds.records.script = lambda _call: respond_with(503)
    earlier = shipper.post("/effects", build_refund_body("earlier", "100")).json()
    simulate_data_loss()
    # In the lost transactions, `earlier` was resolved and this request was sent.
    headers = {"Idempotency-Key": hashes.derive_effect_id("shipper", "lost")}
    create_http_client(refunds.provider.url).delete(
        "/v1/subscriptions/sub-381?note=500", headers=headers
    )
    assert get_error_summary(shipper.post("/effects", build_refund_body("lost"))) == PAUSED
    refunds.records.script = list_requests

    blocked = shipper.post("/effects", build_refund_body("blocked")).json()
    assert get_state(blocked) == ("NOT_DISPATCHED", "unresolved-effect")
    assert get_error_summary(shipper.post("/effects", build_refund_body("lost"))) == PAUSED
    shipper.post(f"/effects/{earlier['id']}/recoveries", {"reason": "Restored"}).raise_for_status()
    assert shipper.post("/effects", build_refund_body("lost")).json()["foundWithoutDispatch"]
    assert len(refunds.sent) == 2


def test_second_key_waits_for_a_lost_effect_on_an_earlier_page(refunds, shipper):
    lost = shipper.post("/effects", build_refund_body("first")).json()
    simulate_data_loss(lost, resume_options=["--waive-wait"])
    first_page = {"items": [{"effectId": lost["id"], "note": "500"}]}
    refunds.records.script = lambda call: (
        respond_with(200, {"items": []})
        if call.query
        else respond_with(200, first_page, Link=f'<{call.target}?page=2>; rel="next"')
    )

    response = shipper.post("/effects", build_refund_body("second"))

    assert (get_error_summary(response), len(refunds.sent)) == (PAUSED, 1)
    assert "another key" in response.json()["detail"]


@pytest.mark.parametrize("status", ["active", "canceled"])
def test_state_cached_before_the_loss_decides_nothing(billing, shipper, status):
    simulate_data_loss(resume_options=["--waive-wait"])
    billing.records_response = respond_with(200, {"id": "sub-381", "status": status}, Age="600")

    assert get_error_summary(post_proposal(shipper)) == PAUSED
    assert (billing.sent, Effect.objects.count()) == ([], 0)


def test_refusal_without_a_verifier_read_does_not_claim_that_nothing_was_sent(
    billing, shipper, support
):
    lost = propose_cancel(shipper, key="lost")
    simulate_data_loss(lost)
    billing.install(organizations=["carrier"])

    resent = propose_cancel(shipper, key="lost")

    assert (resent["id"], get_state(resent)) == (lost["id"], ("NOT_DISPATCHED", "not-authorized"))
    erase_subject(Effect.objects.get())
    with read_only_snapshot():
        stored, bundle = evidence.read_verified_effect(lost["id"], get_trusted_keys(), max_reads=1)
    assert bundle["erasedAt"]
    assert {
        resent["claim"],
        propose_cancel(shipper, key="lost")["claim"],
        stored.claim,
        bundle["conclusion"]["claim"],
    } == {"The request was refused, but it may have been sent earlier."}
    assert "It was never sent" not in support.read(get_object_url(stored))
    advance_time(days=8)
    assert propose_cancel(shipper, key="new")["claim"] == "The request was not sent."
