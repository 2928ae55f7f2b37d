import pytest

from broker.core.actors import Actor
from broker.core.models import AuditEntry
from broker.core.problems import Problem
from reconciliation.models import Contradiction, Effect
from reconciliation.services import follow_ups
from tests.support import loopback
from tests.support.effects import (
    SUPPORT_1,
    SUPPORT_2,
    EffectFactory,
    get_state,
    propose_cancel,
    release_effect,
)
from tests.support.events import read_feed
from tests.support.partner import get_error_summary

COMMITTED = ("COMMITTED", None)


def get_refusal(effect):
    assert effect["outcome"] == "NOT_DISPATCHED"
    return effect["reason"], effect["blockedBy"]


def post_decision(partner, effect):
    return partner.post(f"/effects/{effect['id']}/decisions", {"reason": "The customer insists."})


@pytest.fixture
def disproved(billing, shipper):
    billing.applies = False
    effect = propose_cancel(shipper)
    assert (effect["outcome"], effect["claim"]) == (
        "DISPROVED",
        "Subscription sub-381 is still active.",
    )
    return effect


def test_unknown_effect_blocks_every_spelling_of_its_subject(billing, shipper, carrier):
    billing.document["actions"]["other"] = dict(billing.action)
    billing.install()
    billing.replies = loopback.reset_connection
    billing.disable_records()
    first = propose_cancel(shipper, "Straße-é")

    for spelling in ("Straße-é", " STRASSE-E\u0301\t"):
        assert get_refusal(propose_cancel(shipper, spelling)) == ("unresolved-effect", first["id"])
    assert (
        get_refusal(propose_cancel(shipper, "Straße-é", action="other"))[0] == "unresolved-effect"
    )
    assert (
        get_refusal(propose_cancel(shipper, "Straße-é", follows=first["id"]))[0]
        == "unresolved-effect"
    )
    assert get_refusal(propose_cancel(carrier, "Straße-é")) == ("unresolved-effect", None)
    assert len(billing.sent) == 1
    assert Effect.objects.filter(blocked_by=first["id"]).count() == 5


def test_release_requires_two_staff_members_and_keeps_unknown(billing, shipper):
    effect = EffectFactory(subscription="sub-381")

    def get_problem_code(service, actor, target=effect, reason="Why"):
        with pytest.raises(Problem) as raised:
            service(target.id, actor=actor, reason=reason)
        return raised.value.code

    request, approve = follow_ups.request_release, follow_ups.approve_release
    assert get_problem_code(approve, SUPPORT_2) == "second-person-required"
    assert get_problem_code(request, Actor("command", "root")) == "authority-not-accepted"
    assert get_problem_code(request, SUPPORT_1, reason=" ") == "validation-failed"
    assert get_problem_code(request, SUPPORT_1, EffectFactory(outcome="COMMITTED")) == "not-unknown"
    assert get_problem_code(request, SUPPORT_1, EffectFactory(in_flight=True)) == "effect-in-flight"
    assert request(effect.id, actor=SUPPORT_1, reason="The account is closed.")
    assert not request(effect.id, actor=SUPPORT_2, reason="Me too")
    assert get_problem_code(approve, SUPPORT_1) == "second-person-required"
    assert get_refusal(propose_cancel(shipper))[0] == "unresolved-effect"

    assert approve(effect.id, actor=SUPPORT_2, reason="Checked.")
    assert not approve(effect.id, actor=SUPPORT_2, reason="Checked.")

    body = shipper.get(f"/effects/{effect.id}").json()
    assert (body["outcome"], body["released"], len(body["results"])) == ("UNKNOWN", True, 1)
    assert get_state(propose_cancel(shipper)) == COMMITTED
    log = AuditEntry.objects.filter(target_id=effect.id).order_by("id")
    assert list(log.values_list("actor", "reason__text")) == [
        ("staff:support-1", "The account is closed."),
        ("staff:support-2", "Checked."),
    ]
    released = [e["data"] for e in read_feed(shipper)[0] if "released" in e["type"]]
    assert released == [{"effectId": str(effect.id)}]


def test_decision_admits_exactly_one_dispatch(billing, shipper, disproved):
    assert get_refusal(propose_cancel(shipper)) == ("decision-required", disproved["id"])
    assert get_refusal(propose_cancel(shipper, follows=disproved["id"]))[0] == "decision-required"
    assert Effect.objects.not_followed_up().count() == 1

    assert [post_decision(shipper, disproved).status_code for _ in range(2)] == [201, 200]
    assert Effect.objects.not_followed_up().count() == 0
    second = propose_cancel(shipper)

    assert second["outcome"] == "DISPROVED"
    assert post_decision(shipper, disproved).status_code == 200
    assert get_refusal(propose_cancel(shipper)) == ("decision-required", second["id"])
    assert (len(billing.sent), len(billing.reads)) == (2, 3)
    assert shipper.get(f"/effects/{disproved['id']}").json() == disproved
    assert [e["type"] for e in read_feed(shipper)[0]].count("broker.effect.decided.v1") == 1


def test_not_dispatched_does_not_consume_a_decision(billing, shipper, disproved, dead_url):
    post_decision(shipper, disproved)
    connection = billing.document["connections"]["billing"]
    connection["url"] = dead_url
    billing.install()
    assert get_state(propose_cancel(shipper))[1] == "provider-unreachable"
    connection["url"], billing.applies = billing.provider.url, True
    billing.install()

    billing.disable_records()
    assert get_refusal(propose_cancel(shipper)) == ("precondition-failed", None)
    billing.enable_records()

    assert get_state(propose_cancel(shipper)) == COMMITTED
    assert not Effect.objects.not_followed_up().exists()


def test_contradicted_effect_is_not_dispatched_again(billing, shipper, disproved):
    post_decision(shipper, disproved)
    billing.cancelled.add("sub-381")

    assert get_refusal(propose_cancel(shipper)) == ("already-committed", disproved["id"])
    billing.cancelled.clear()
    assert get_refusal(propose_cancel(shipper)) == ("already-committed", disproved["id"])

    contradiction = Contradiction.objects.get(reviewed_at=None)
    assert (str(contradiction.effect_id), contradiction.doubt) == (
        disproved["id"],
        "landed-after-all",
    )
    assert (contradiction.effect.outcome, len(billing.sent)) == ("DISPROVED", 1)
    assert follow_ups.review_contradictions(disproved["id"], actor=SUPPORT_1, reason="Seen")
    assert get_refusal(propose_cancel(shipper))[0] == "already-committed"
    billing.applies = True
    assert get_state(propose_cancel(shipper, follows=disproved["id"])) == COMMITTED


def test_disproved_blocks_only_its_action_and_is_hidden_from_others(
    billing, shipper, carrier, disproved
):
    billing.document["actions"]["other"] = dict(billing.action)
    billing.install()
    billing.applies = True

    foreign = propose_cancel(carrier)
    assert get_refusal(foreign) == ("unresolved-effect", None)
    assert carrier.get(f"/effects/{foreign['id']}").json() == foreign
    assert Effect.objects.get(id=foreign["id"]).reason == "decision-required"
    assert get_state(propose_cancel(shipper, action="other")) == COMMITTED
    assert get_refusal(propose_cancel(shipper)) == ("decision-required", disproved["id"])


def test_only_a_disproved_effect_accepts_a_decision(billing, shipper, disproved):
    for outcome in ("COMMITTED", "UNKNOWN", "NOT_DISPATCHED"):
        response = post_decision(shipper, {"id": EffectFactory(outcome=outcome).id})
        assert get_error_summary(response) == (409, "not-disproved")
    response = shipper.post(f"/effects/{disproved['id']}/decisions", {"reason": " "})
    assert get_error_summary(response) == (422, "validation-failed", "/reason")


def test_following_up_admits_nothing(billing, shipper, disproved):
    assert follow_ups.mark_followed_up(disproved["id"], actor=SUPPORT_1, reason="Told the customer")

    assert not Effect.objects.not_followed_up().exists()
    assert get_refusal(propose_cancel(shipper))[0] == "decision-required"


def test_repeating_a_committed_effect_must_name_the_last_one(billing, shipper, carrier):
    first = propose_cancel(shipper)

    assert get_refusal(propose_cancel(shipper)) == ("already-committed", first["id"])
    second = propose_cancel(shipper, follows=first["id"].upper())
    assert (second["outcome"], second["follows"]) == ("COMMITTED", first["id"])
    assert get_refusal(propose_cancel(shipper, follows=first["id"])) == (
        "already-committed",
        second["id"],
    )
    billing.install(identity=["subscriptionId", "note"])
    assert (
        get_state(propose_cancel(shipper, input={"subscriptionId": "sub-381", "note": 1}))
        == COMMITTED
    )
    assert get_state(propose_cancel(shipper)) == COMMITTED
    assert get_state(propose_cancel(carrier)) == COMMITTED


def test_same_input_with_its_subject_respelled_is_still_a_repeat(billing, shipper):
    first = propose_cancel(shipper)

    assert get_refusal(propose_cancel(shipper, " SUB-381 ")) == ("already-committed", first["id"])
    assert len(billing.sent) == 1


def test_released_effect_that_is_disproved_later_needs_its_own_decision(billing, shipper):
    billing.verifier["path"] += "?effect={effectId}"
    billing.install()
    first = EffectFactory(subscription="sub-381")
    release_effect(first.id)
    second = propose_cancel(shipper)
    billing.cancelled.clear()

    shipper.post(f"/effects/{first.id}/recoveries", {"reason": "It is readable again."})

    assert get_refusal(propose_cancel(shipper, follows=second["id"])) == (
        "decision-required",
        str(first.id),
    )
