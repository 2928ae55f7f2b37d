"""A proposal under a new key is a repeat if the fields that identify its change are equal."""

import pytest

from reconciliation.actions.identity import Identity
from reconciliation.dispatch import providers
from reconciliation.models import Effect
from reconciliation.outbound.deadlines import Deadline
from reconciliation.services.erasure import erase_details
from tests.support import plugins
from tests.support.effects import get_state, propose_cancel


@pytest.fixture
def refunds(billing):
    """The action sends an `amount`, and its verifier looks for `effectId`."""
    billing.action["input"]["properties"] |= {"amount": {}, "currency": {}}
    billing.action["provider"]["json"] = "{'amount': input.amount}"
    billing.verifier["path"] += "?effect={effectId}"
    billing.install()
    return billing


def propose_refund(partner, amount, *, follows=None, **fields):
    fields = {"subscriptionId": "sub-381", "amount": amount} | fields
    return propose_cancel(partner, input=fields, follows=follows)


def get_blocker(effect):
    """Return the id of the effect that `effect` repeats, or None if it was dispatched."""
    assert get_state(effect) in [("COMMITTED", None), ("NOT_DISPATCHED", "already-committed")]
    return effect["blockedBy"]


def test_fields_that_do_not_reach_the_provider_do_not_make_a_new_change(refunds, shipper):
    first = propose_refund(shipper, 500, reason="Damaged")

    for fields in ({}, {"reason": "It was broken"}, {"reason": None}, {"note": 1}):
        assert get_blocker(propose_refund(shipper, 500, **fields)) == first["id"]
    assert get_blocker(propose_refund(shipper, "500")) == first["id"]
    assert len(refunds.sent) == 1


def test_null_equals_absent_in_a_whole_input(billing, shipper):
    billing.action["provider"]["json"] = "input"
    billing.install()
    first = propose_refund(shipper, 500, note={"text": None})

    assert get_blocker(propose_refund(shipper, 500, reason=None)) == first["id"]
    assert get_blocker(propose_refund(shipper, 500, reason="Sent too")) is None
    assert len(billing.sent) == 2


def test_money_is_compared_by_value(refunds, shipper):
    refunds.action["provider"]["json"] = "{'amount': minorUnits(input.amount, input.currency)}"
    refunds.install()
    first = propose_refund(shipper, "7.50", currency="EUR")

    assert get_blocker(propose_refund(shipper, 7.5, currency="eur")) == first["id"]
    assert len(refunds.sent) == 1


@pytest.mark.parametrize(
    ("expression", "first", "repeat"),
    [
        (
            "input.amount.map(line, minorUnits(line.net, 2))",
            [{"net": "7.5"}],
            [{"net": "7.50", "note": 1}],
        ),
        ("has(input.amount.count) ? input.amount.count : 1", {}, {"count": 1}),
        ("timestamp(input.amount)", "2027-02-01T10:00:00Z", "2027-02-01T11:00:00+01:00"),
    ],
)
def test_inputs_that_make_the_same_request_are_repeats(refunds, shipper, expression, first, repeat):
    refunds.action["provider"]["json"] = f"{{'id': effectId, 'value': {expression}}}"
    refunds.install()
    effect = propose_refund(shipper, first)
    erase_details([effect["id"]])

    assert (get_blocker(propose_refund(shipper, repeat)), len(refunds.sent)) == (effect["id"], 1)


def test_class_is_identified_by_the_fields_that_its_schema_declares(billing, shipper, script):
    billing.action["input"] |= {"allOf": [{"properties": {"amount": {}}}]}
    billing.install(provider={"python": plugins.PROVIDER})
    billing.cancelled.add("sub-381")
    first = propose_refund(shipper, 500)

    assert get_blocker(propose_refund(shipper, 500, reason="Again")) == first["id"]
    assert get_blocker(propose_refund(shipper, 600)) is None
    assert script.calls == ["send"] * 2


def test_every_committed_effect_is_compared_when_changes_accumulate(refunds, shipper):
    first, second = propose_refund(shipper, 500), propose_refund(shipper, 600)

    assert get_blocker(propose_refund(shipper, 500)) == first["id"]
    assert get_blocker(propose_refund(shipper, 500, follows=second["id"])) == first["id"]
    third = propose_refund(shipper, 500, follows=first["id"])
    assert get_blocker(propose_refund(shipper, 500, follows=first["id"])) == third["id"]
    assert len(refunds.sent) == 3


def test_erased_effect_blocks_its_repeats_only(refunds, shipper):
    first = propose_refund(shipper, 500, reason="Damaged")
    erase_details([first["id"]])

    assert get_blocker(propose_refund(shipper, 600)) is None
    assert get_blocker(propose_refund(shipper, 500, reason="Reworded")) == first["id"]
    assert len(refunds.sent) == 2


def test_changed_identity_applies_to_earlier_effects(refunds, shipper):
    refunds.install(identity=["amount", "note"])
    first = propose_refund(shipper, 500, note="One")
    refunds.install(identity=["amount"])

    assert get_blocker(propose_refund(shipper, 500, note="Two")) == first["id"]
    assert get_blocker(propose_refund(shipper, 600)) is None


@pytest.mark.parametrize("is_erased", [False, True])
def test_effect_in_the_released_format_blocks_its_repeats(refunds, shipper, monkeypatch, is_erased):
    with monkeypatch.context() as patch:
        patch.setattr(Identity, "compute_digest", Identity.compute_version_2_digest)
        first = propose_refund(shipper, 500, reason="Damaged")
    erase_details([first["id"]] * is_erased)

    for reason in ("Damaged", "Reworded"):
        assert get_blocker(propose_refund(shipper, 500, reason=reason)) == first["id"]
    # An erased input cannot be shown to differ.
    assert get_blocker(propose_refund(shipper, 600)) == (first["id"] if is_erased else None)
    assert get_blocker(propose_refund(shipper, 700, follows=first["id"])) is None


def fail_to_reach_provider(billing, partner, dead_url):
    connection = billing.document["connections"]["billing"]
    connection["url"] = dead_url
    billing.install()
    effect = propose_refund(partner, 500)
    connection["url"] = billing.provider.url
    billing.install()
    assert effect["reason"] == "provider-unreachable"
    return effect


def list_follow_ups():
    return [str(effect.id) for effect in Effect.objects.not_followed_up()]


def test_resend_that_misses_its_deadline_stays_in_the_follow_up_queue(
    refunds, shipper, dead_url, monkeypatch
):
    fail_to_reach_provider(refunds, shipper, dead_url)
    send = providers.ProviderClient.send
    monkeypatch.setattr(providers.ProviderClient, "send", lambda s, m, _: send(s, m, Deadline(0)))

    resend = propose_refund(shipper, 500)

    assert resend["reason"] == "deadline-passed"
    assert (list_follow_ups(), refunds.sent) == ([resend["id"]], [])


def test_only_the_same_change_closes_a_follow_up(refunds, shipper, dead_url):
    unsent = fail_to_reach_provider(refunds, shipper, dead_url)

    propose_refund(shipper, 600)
    assert list_follow_ups() == [unsent["id"]]
    propose_refund(shipper, 500)
    assert list_follow_ups() == []
