"""The Python API, and each way in which a Python plugin can fail."""

import threading
from decimal import Decimal

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction

from broker.core.problems import Problem
from reconciliation.effects import Caller, Outcome, Reason, propose, recover
from reconciliation.models import Effect, Evidence, Observation
from reconciliation.plugins import Finding, NotSent, Observed, Permission, Reading, Reply
from tests.support import plugins
from tests.support.effects import CANCEL, SUPPORT_1, VERIFIER, EffectFactory, build_cancel_body
from tests.support.partner import get_error_summary

INVALID_RESULTS = [None, 1, "present", "allow", ValueError("broken"), SystemExit(0)]


@pytest.fixture
def propose_effect(billing, shipper, script):
    """A function that proposes an action with only Python plugins, by default on a new subject."""
    timeout = {"timeout": 30}
    billing.verifier = {"python": plugins.VERIFIER, "final_after": 0} | timeout
    billing.document["verifiers"][VERIFIER] = billing.verifier
    billing.install(
        provider={"python": plugins.PROVIDER} | timeout,
        precondition={"python": plugins.PRECONDITION} | timeout,
        policy={"python": plugins.POLICY} | timeout,
    )

    def propose_effect(caller=shipper.caller, **options):
        key = build_cancel_body()["deduplicationKey"]
        defaults = {"action": CANCEL, "input": {"subscriptionId": key}, "deduplication_key": key}
        return propose(caller, **defaults | options)

    return propose_effect


def test_python_and_http_apis_share_effects(propose_effect, shipper, script):
    attempt = propose_effect(input={"subscriptionId": "sub-381"}, deduplication_key="k")

    assert (attempt.outcome, attempt.reason, attempt.authority) == (Outcome.COMMITTED, None, None)
    assert attempt.claim == "Subscription sub-381 is cancelled."
    replay = shipper.post("/effects", build_cancel_body(key="k"))
    assert (replay.status_code, replay.json()) == (200, attempt.effect)
    assert script.calls == ["decide", "holds", "send", "read"]


def test_propose_and_recover_raise_inside_a_transaction(propose_effect, script):
    effect = EffectFactory()
    propose_effect()
    script.calls.clear()

    with transaction.atomic():
        with pytest.raises(RuntimeError):
            propose_effect()
        with pytest.raises(RuntimeError):
            recover(effect.id, by=SUPPORT_1, reason="Now")
    transaction.set_autocommit(False)
    with pytest.raises(RuntimeError):
        propose_effect()
    connection.close()

    assert script.calls == []


def test_wrong_secret_key_unknown_organization_and_non_json_input_are_rejected(
    propose_effect, script, settings
):
    with pytest.raises(Problem, match="no organization"):
        propose_effect(Caller("nobody", "client"))
    for value in (Decimal(1), float("nan"), b"x"):
        with pytest.raises(Problem, match="input"):
            propose_effect(input={"subscriptionId": "a", "note": value})
    settings.SECRET_KEY = "another machine's"
    with pytest.raises(ImproperlyConfigured, match="BROKER_SECRET_KEY"):
        propose_effect()

    assert (script.calls, Effect.objects.count()) == ([], 0)


def test_policy_allows_denies_or_asks_and_fails_closed(propose_effect, script):
    script.decide = lambda r: Permission.ALLOW if r.on_behalf_of == "agent-7" else Permission.DENY
    assert propose_effect(on_behalf_of="agent-8").reason is Reason.NOT_AUTHORIZED
    assert propose_effect(on_behalf_of="agent-7").outcome is Outcome.COMMITTED
    script.calls.clear()

    script.decide = Permission.CLARIFY
    assert propose_effect().reason is Reason.CLARIFICATION_NEEDED
    for script.decide in [*INVALID_RESULTS, True]:
        assert propose_effect().reason is Reason.NOT_AUTHORIZED
    assert "send" not in script.calls


def test_denial_comes_before_a_busy_subject_and_clarification_last(propose_effect, script):
    EffectFactory(subscription="busy")
    busy = {"input": {"subscriptionId": "busy"}}

    script.decide = Permission.DENY
    assert propose_effect(**busy).reason is Reason.NOT_AUTHORIZED
    script.decide, script.holds = Permission.CLARIFY, False
    assert propose_effect(**busy).reason is Reason.UNRESOLVED_EFFECT
    assert propose_effect().reason is Reason.PRECONDITION_FAILED


def test_precondition_holds_only_when_it_returns_true(propose_effect, script):
    for script.holds in [*INVALID_RESULTS, False, Finding.PRESENT]:
        assert propose_effect().reason is Reason.PRECONDITION_FAILED
    assert "send" not in script.calls


def test_continuously_changing_subject_fails_the_precondition(propose_effect, script):
    script.holds = lambda _r: bool(EffectFactory(outcome="COMMITTED", subscription="a", action="x"))

    assert propose_effect(input={"subscriptionId": "a"}).reason is Reason.PRECONDITION_FAILED
    assert (script.calls.count("holds"), script.calls.count("send")) == (3, 0)


def test_provider_failure_is_uncertain_unless_it_raises_not_sent(propose_effect, script):
    script.read = Finding.ABSENT

    for script.send in [*INVALID_RESULTS, ConnectionRefusedError(), Reply("ACKNOWLEDGED")]:
        assert propose_effect().reason is Reason.ABSENCE_NOT_FINAL
    script.send = Reply(Observed.REJECTED, "no \0 \ud800")
    assert propose_effect().outcome is Outcome.DISPROVED
    script.send = NotSent("no route")
    assert propose_effect().reason is Reason.PROVIDER_UNREACHABLE


def test_verifier_that_fails_leaves_it_unknown(propose_effect, script):
    for script.read in [*INVALID_RESULTS, True, Reading("present")]:
        assert propose_effect().outcome is Outcome.UNKNOWN
    script.read = Reading(Finding.PRESENT, "row 7")

    assert Evidence.objects.get(effect=propose_effect().id).text == "row 7"


def test_timeouts_apply_to_python_plugins(propose_effect, billing, script):
    billing.action["provider"]["timeout"] = billing.verifier["timeout"] = 1.5
    billing.install()
    may_return = threading.Event()
    script.send = script.read = lambda _request: may_return.wait(60)

    attempt = propose_effect()
    may_return.set()

    assert attempt.reason is Reason.VERIFIER_UNAVAILABLE
    assert Observation.objects.get().observed == "UNCERTAIN"


def test_python_provider_is_not_called_after_the_deadline(propose_effect, billing, script):
    billing.action["provider"]["timeout"] = 1e-6
    billing.install()

    assert propose_effect().reason is Reason.DEADLINE_PASSED
    assert "send" not in script.calls


def test_provider_cannot_mutate_the_verifiers_request(propose_effect, script):
    inputs = []
    script.send = lambda request: request.input.update(done=True) or Observed.ACKNOWLEDGED
    script.read = lambda request: inputs.append(request.input) or Finding.PRESENT

    propose_effect(input={"subscriptionId": "a"})

    assert inputs == [{"subscriptionId": "a"}]


def test_caller_must_be_a_participant_of_the_reference(
    propose_effect, shipper, outsider, reference
):
    attempt = propose_effect(execution_reference_id=reference.id)
    propose_effect()

    assert attempt.effect["executionReferenceId"] == str(reference.id)
    assert shipper.list("/effects", executionReferenceId=str(reference.id)) == [attempt.effect]
    for partner, reference_id in ((outsider, reference.id), (shipper, attempt.id)):
        response = partner.post(
            "/effects", build_cancel_body(executionReferenceId=str(reference_id))
        )
        assert get_error_summary(response) == (404, "not-found")
    assert Effect.objects.count() == 2
