"""A verifier's `output`: on every path to `COMMITTED`, in the claim, and under erasure."""

import pytest
from django.db import IntegrityError
from django.utils.html import escape

from broker.core.actors import Caller
from broker.portal import display
from reconciliation import effects
from reconciliation.models import Effect, Evidence, Output
from reconciliation.plugins import Finding, Reading
from reconciliation.recovery.automatic import start_due_recoveries
from reconciliation.recovery.durable import acquire_lease, record_reading
from reconciliation.rules import claims
from tests.reconciliation.dispatch.test_lost_effects import simulate_data_loss
from tests.support import plugins
from tests.support.dumps import find_in_dump
from tests.support.effects import (
    CANCEL,
    SUPPORT_1,
    VERIFIER,
    get_state,
    propose_cancel,
    release_effect,
)
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    tamper_with_rows,
)
from tests.support.loopback import respond_with
from tests.support.retention import erase_subject

RECEIPT = "<b>receipt-{7}</b>"
OUTPUT = {"receipt": RECEIPT, "refund": 750, "currency": "eur"}
CLAIM = f"Cancelled sub-381 under {RECEIPT}, for 7.50 EUR."
TEMPLATE = "Cancelled {subscriptionId} under {output.receipt}, for {output.refund:output.currency}."


def respond_with_receipt(call):
    subscription_id = call.target.rpartition("/")[2]
    return respond_with(200, {"id": subscription_id, "status": "canceled", **OUTPUT})


@pytest.fixture
def receipts(billing):
    """`billing`, with a verifier whose output fills the claim."""
    billing.records.script = lambda call: billing.records_response or respond_with_receipt(call)
    billing.verifier["output"] = {name: f"body.{name}" for name in OUTPUT}
    billing.action["claims"]["committed"] = TEMPLATE
    billing.install()
    return billing


def propose_unknown(billing):
    billing.disable_records()
    attempt = effects.propose(
        Caller("shipper", "test"),
        action=CANCEL,
        input={"subscriptionId": "sub-381"},
        deduplication_key="key",
    )
    assert (attempt.outcome, attempt.output) == ("UNKNOWN", None)
    billing.enable_records()
    return attempt


def get_summary(effect):
    return effect["outcome"], effect["output"], effect["claim"]


def test_output_is_returned_replayed_listed_and_shown_as_text(shipper, receipts, support):
    effect = propose_cancel(shipper, key="key")

    assert get_summary(effect) == ("COMMITTED", OUTPUT, CLAIM)
    assert effect["results"][0]["claim"] == CLAIM
    assert propose_cancel(shipper, key="key") == effect
    assert shipper.get("/effects").json()["items"] == [effect]
    assert "receipt-" not in shipper.get("/events").text
    page = support.read(display.get_detail_url(Effect, effect["id"]))
    assert escape(CLAIM) in page
    assert escape(f'"receipt": "{RECEIPT}"') in page.partition("<dt>Output</dt>")[2][:300]
    assert_intact()


def recover_automatically(attempt, billing):
    billing.install(recovery="automatic")
    Effect.objects.update(recover_after="2020-01-01T00:00:00Z")
    for thread in start_due_recoveries():
        thread.join()


@pytest.mark.parametrize(
    "resolve",
    [
        lambda attempt, _: effects.reconcile(attempt.authority),
        lambda attempt, _: effects.recover(attempt.id, by=SUPPORT_1, reason="It is back."),
        recover_automatically,
    ],
    ids=["live", "durable", "automatic"],
)
def test_recovery_fills_the_claim_that_was_pinned_at_admission(shipper, receipts, resolve):
    attempt = propose_unknown(receipts)
    receipts.action["claims"]["committed"] = "Edited later."
    receipts.install()

    resolve(attempt, receipts)

    effect = shipper.get(f"/effects/{attempt.id}").json()
    assert get_summary(effect) == ("COMMITTED", OUTPUT, CLAIM)
    assert effect["results"][0]["claim"] == claims.UNKNOWN
    assert_intact()


def test_found_lost_effect_has_its_output(shipper, receipts):
    simulate_data_loss(propose_cancel(shipper, key="key"))

    effect = propose_cancel(shipper, key="key")

    assert (effect["foundWithoutDispatch"], len(receipts.sent)) == (True, 1)
    assert get_summary(effect) == ("COMMITTED", OUTPUT, CLAIM)


def test_output_comes_from_the_page_that_proved_presence(shipper, billing):
    def list_page(call):
        number = int(call.query.get("page", 1))
        items = [{"id": number, "ref": "sub-381" if number == 2 else "other"}]
        return respond_with(200, items if number <= 3 else [])

    billing.records.script = list_page
    billing.verifier.update(
        next_page="size(body) > 0 ? {'page': page + 1} : null",
        present="body.exists(r, r.ref == input.subscriptionId)",
        absent="body.all(r, r.ref != input.subscriptionId)",
        output="{'number': body[0].id, 'page': page}",
    )
    billing.install()

    assert propose_cancel(shipper)["output"] == {"number": 2, "page": 2}


@pytest.mark.parametrize(
    ("expression", "body", "cause"),
    [
        ("body.missing", {}, "missing"),
        ("body.text", {"text": "x" * 17_000}, "over 16384 bytes"),
        ("b'x'", {}, "bytes"),
        ("1.0 / body.zero", {"zero": 0.0}, "not valid in JSON"),
        ("body.id", b"<h1>Not JSON", "body"),
    ],
)
def test_failed_output_changes_no_verdict(shipper, receipts, expression, body, cause):
    receipts.records_response = respond_with(200, body)
    receipts.verifier.update(present="status == 200", absent="false")
    receipts.verifier["output"]["receipt"] = expression
    receipts.verifier["output"] |= {"refund": "750", "currency": "'eur'"}
    receipts.install()

    effect = propose_cancel(shipper)

    assert get_summary(effect) == ("COMMITTED", None, claims.COMMITTED)
    note = Evidence.objects.get(read__isnull=False).text.partition("\n")[0]
    assert (note.startswith("[The output failed"), cause in note) == (True, True)
    assert_intact()


def test_claim_is_neutral_if_the_output_lacks_its_value(shipper, receipts):
    receipts.verifier["output"]["receipt"] = "null"
    receipts.install()

    effect = propose_cancel(shipper)

    assert get_summary(effect) == ("COMMITTED", OUTPUT | {"receipt": None}, claims.COMMITTED)


def test_input_cannot_become_a_placeholder_of_the_claim(shipper, receipts):
    receipts.action["claims"]["committed"] = "{{{note}}} {output.refund}"
    receipts.install()

    effect = propose_cancel(shipper, input={"subscriptionId": "s", "note": "{output.receipt}"})

    assert effect["claim"] == "{{output.receipt}} 750"


def test_input_field_named_output_keeps_its_meaning(shipper, billing, script):
    billing.document["verifiers"][VERIFIER] = {"python": plugins.VERIFIER, "final_after": 0}
    billing.action["input"]["properties"]["output"] = {"type": "object"}
    billing.action["claims"]["committed"] = "Saved as {output.format}."
    billing.install()

    effect = propose_cancel(shipper, input={"subscriptionId": "s", "output": {"format": "PDF"}})

    assert effect["claim"] == "Saved as PDF."


@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        (Reading(Finding.PRESENT, output=OUTPUT), ("COMMITTED", OUTPUT, CLAIM)),
        (Reading(Finding.PRESENT, output={"a": object()}), ("COMMITTED", None, claims.COMMITTED)),
        (Reading(Finding.PRESENT, output=[1]), ("COMMITTED", None, claims.COMMITTED)),
        (Reading(Finding.INCONCLUSIVE, output=OUTPUT), ("UNKNOWN", None, claims.UNKNOWN)),
    ],
)
def test_python_verifier_gives_output(shipper, receipts, script, reading, expected):
    receipts.document["verifiers"][VERIFIER] = {"python": plugins.VERIFIER, "final_after": 0}
    receipts.install()
    script.read = reading

    assert get_summary(propose_cancel(shipper)) == expected


def test_erasure_removes_the_output_and_its_claim(shipper, receipts, tmp_path):
    effect = Effect.objects.get(id=propose_cancel(shipper, key="key")["id"])
    assert find_in_dump({"receipt-"}, tmp_path)

    erase_subject(effect)

    assert get_summary(propose_cancel(shipper, key="key")) == ("COMMITTED", None, claims.COMMITTED)
    assert not find_in_dump({"receipt-"}, tmp_path)
    assert_intact()
    with pytest.raises(IntegrityError, match="the effect is erased"):
        Output.objects.create(effect=effect, document="{}")


def test_effect_erased_during_its_recovery_gets_no_output(shipper, receipts):
    attempt = propose_unknown(receipts)
    release_effect(attempt.id)
    lease, context = acquire_lease(attempt.id, by=SUPPORT_1, reason="It is back.")
    read = context.read_verifier()
    erase_subject(Effect.objects.get())

    record_reading(lease, context, read)

    effect = shipper.get(f"/effects/{attempt.id}").json()
    assert (get_state(effect), read.reading.output) == (("COMMITTED", None), OUTPUT)
    assert (effect["output"], Output.objects.count()) == (None, 0)
    assert_intact()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("UPDATE effect_output SET document = replace(document, '7', '8')", "output was edited"),
        ("DELETE FROM effect_output", "output was removed"),
        ("UPDATE effect_result SET output_digest = NULL", "was edited."),
    ],
)
def test_verify_ledger_detects_a_changed_output(shipper, receipts, sql, message):
    effect = propose_cancel(shipper)

    tamper_with_rows(sql)

    assert contains_all_terms(find_violations(), effect["id"], message)
