"""Approving, denying and withdrawing through the API, against the provider's own count."""

import json

import pytest
from django.db import IntegrityError, transaction

from broker.core.actors import DEFAULT_SCOPES, Caller
from broker.core.models import AuditEntry
from broker.core.services.partners import revoke_client
from broker.core.suspension import SuspendedError, start_suspension
from reconciliation import effects
from reconciliation.actions.loader import ActionsFileError, parse_catalog
from reconciliation.models import Approval, Effect
from reconciliation.plugins import Permission
from reconciliation.services import approvals, controls
from tests.reconciliation.approvals.support import (
    COMMITTED,
    HELD,
    NOT_PENDING,
    OUTDATED,
    backdate_expiry,
    propose_refund,
    reload_effect,
)
from tests.support.approvals import APPROVER, post_decision, post_withdrawal
from tests.support.effects import (
    ADMINISTRATOR,
    CANCEL,
    build_actions_document,
    build_cancel_body,
    get_state,
    to_toml,
)
from tests.support.events import read_feed
from tests.support.evidence import assert_intact
from tests.support.loopback import respond_with
from tests.support.partner import Partner, get_error_summary

PRECONDITION = {"connection": "records", "path": "/state", "holds": "body.open"}


def serve_precondition(billing, state):
    read_refunds = billing.records.script
    billing.records.script = lambda call: (
        respond_with(200, state) if call.target == "/state" else read_refunds(call)
    )


def test_approval_sends_the_exact_input_once(billing, shipper, approver):
    references = [{"namespace": "desk", "id": "T-1"}]
    fields = {"key": "large", "onBehalfOf": "agent-1", "externalRefs": references}
    proposal = propose_refund(shipper, **fields)
    assert (get_state(proposal), proposal["approval"]["status"]) == (HELD, "pending")
    assert proposal["claim"] == "The request needs approval, and may still be sent."
    assert propose_refund(shipper, **fields) == proposal
    assert shipper.list("/effects", approval="pending") == [proposal]
    shown = approver.get(f"/effects/{proposal['id']}/approvals").json()
    assert shown == proposal["approval"] | {
        "action": CANCEL,
        "subject": "subscription:sub-381",
        "onBehalfOf": "agent-1",
        "externalRefs": references,
        "follows": None,
        "releasedEffectId": None,
        "input": {"subscriptionId": "sub-381", "amount": 60000},
    }
    assert not billing.sent

    response = post_decision(approver, proposal)
    retried = post_decision(approver, proposal)

    effect = response.json()
    assert (response.status_code, retried.status_code, retried.json()) == (201, 200, effect)
    assert [json.loads(call.body) for call in billing.sent] == [
        {"id": effect["id"], "amount": 60000}
    ]
    assert get_state(effect) == COMMITTED
    for name in ("submittedBy", "onBehalfOf", "externalRefs"):
        assert effect[name] == proposal[name]
    replayed = propose_refund(shipper, **fields)
    assert replayed["results"] == proposal["results"]
    assert replayed["claim"] == "The request was approved, and may have been sent."
    assert replayed["approval"] == effect["approval"]
    assert effect["approval"]["effectId"] == effect["id"] != proposal["id"]
    assert effect["approval"]["decidedBy"] == str(approver.caller.actor)
    assert propose_refund(shipper)["reason"] == "already-committed"
    assert get_error_summary(post_decision(approver, proposal, "deny")) == NOT_PENDING
    assert get_error_summary(post_withdrawal(shipper, proposal)) == NOT_PENDING
    assert get_error_summary(post_decision(approver, effect)) == NOT_PENDING
    events = [event for event in read_feed(shipper)[0] if event["subject"] == proposal["id"]]
    assert [event["type"].split(".")[2] for event in events] == [
        *("result-recorded", "approval-requested", "approval-resolved")
    ]
    assert events[-1]["data"]["approvedEffectId"] == effect["id"]
    entries = AuditEntry.objects.filter(target_id=proposal["id"]).order_by("id")
    assert [entry.action for entry in entries] == ["effect.request-approval", "effect.approve"]
    assert_intact()


def test_approval_is_required_unless_when_yields_false(billing, shipper):
    cases = [
        ("input.amount > 50000", 50000, COMMITTED),
        ("input.amount > 50000", 50000.5, HELD),
        ("input.amount > 50000", "1", HELD),
        ("input.amount == 'large'", 1, HELD),
        ("input.amount", 0, HELD),
        ("input.amount", "false", HELD),
        ("input.note == 'large'", 1, HELD),
        (None, 1, HELD),
    ]
    for index, (when, amount, expected) in enumerate(cases):
        billing.install(approval={"when": when})
        assert get_state(propose_refund(shipper, amount, f"sub-{index}")) == expected, when
    assert len(billing.sent) == 1


@pytest.mark.parametrize(
    ("approval", "message"),
    [
        ({"when": "input.amont > 1"}, "approval.when: amont is not a field"),
        ({"when": "body.amount > 1"}, "approval.when: there is no variable body"),
        ({"when": False}, "approval.when: must be a string"),
        ({"expires": 0}, "approval.expires"),
        (True, "approval"),
    ],
)
def test_invalid_approval_table_is_rejected(approval, message):
    document = build_actions_document()
    document["actions"][CANCEL]["approval"] = approval
    with pytest.raises(ActionsFileError, match=message):
        parse_catalog(to_toml(document))


def test_only_another_client_of_the_organization_can_decide(billing, shipper, carrier, approver):
    proposal = propose_refund(shipper)
    colleague = Partner("shipper", scopes=DEFAULT_SCOPES)

    for decision in ("approve", "deny"):
        assert [
            get_error_summary(post_decision(client, proposal, decision))
            for client in (shipper, carrier, colleague)
        ] == [(409, "second-person-required"), (404, "not-found"), (403, "insufficient-scope")]
    assert carrier.get(f"/effects/{proposal['id']}/approvals").status_code == 404
    assert post_withdrawal(carrier, proposal).status_code == 404
    assert post_withdrawal(colleague, proposal).json()["code"] == "authority-not-accepted"
    invalid = post_decision(approver, proposal, "yes", " ")
    assert get_error_summary(invalid) == (422, "validation-failed", "/reason", "/decision")
    entry = AuditEntry.objects.first()
    for actor in (shipper.caller.actor, carrier.caller.actor):
        with pytest.raises(IntegrityError, match="valid_decider"), transaction.atomic():
            Approval.objects.update(
                status="denied", decided_by=str(actor), decided_at=entry.at, entry=entry
            )
    assert reload_effect(shipper, proposal) == proposal
    assert not billing.sent


def test_pending_approval_blocks_its_action_on_its_subject(billing, shipper, carrier):
    billing.document["actions"]["other"] = billing.action | {"approval": None}
    billing.install()
    proposal = propose_refund(shipper)

    for blocked in (propose_refund(shipper, 1, " SUB-381"), propose_refund(shipper, 70000)):
        assert (blocked["reason"], blocked["blockedBy"]) == ("approval-pending", proposal["id"])
        assert blocked["approval"] is None
    foreign = propose_refund(carrier, 1)
    assert (foreign["reason"], foreign["blockedBy"]) == ("unresolved-effect", None)
    assert "approval-" not in json.dumps([foreign, read_feed(carrier)])
    assert carrier.list("/effects", reason="approval-pending") == []
    billing.install(approval=None)
    assert propose_refund(shipper, 1)["reason"] == "approval-pending"
    assert not billing.sent
    assert get_state(propose_refund(shipper, 1, action="other")) == COMMITTED


def test_case_sensitive_subjects_have_separate_approvals(billing, shipper, approver):
    billing.install(case_sensitive=True)
    lower, upper = propose_refund(shipper), propose_refund(shipper, subscription="SUB-381")

    assert (get_state(lower), get_state(upper)) == (HELD, HELD)
    assert get_state(post_decision(approver, lower).json()) == COMMITTED
    assert propose_refund(shipper, 1, "SUB-381")["blockedBy"] == upper["id"]
    assert_intact()


@pytest.mark.parametrize("status", ["denied", "withdrawn", "expired"])
def test_closed_approval_is_never_sent_and_blocks_nothing(billing, shipper, approver, status):
    proposal = propose_refund(shipper)
    if status == "expired":
        approvals.expire_due_approvals()
        assert reload_effect(shipper, proposal) == proposal
        backdate_expiry()
        approvals.expire_due_approvals()
    else:
        responses = [
            post_decision(approver, proposal, "deny")
            if status == "denied"
            else post_withdrawal(shipper, proposal)
            for _ in range(2)
        ]
        assert [response.status_code for response in responses] == [201, 200]
        assert_intact()

    closed = reload_effect(shipper, proposal)
    assert (closed["approval"]["status"], closed["results"]) == (status, proposal["results"])
    assert closed["claim"].endswith("and was not sent.")
    assert post_decision(approver, proposal).json()["approvalStatus"] == status
    assert not billing.sent
    assert get_state(propose_refund(shipper)) == HELD
    with pytest.raises(IntegrityError, match="only a pending"), transaction.atomic():
        Approval.objects.filter(pk=proposal["id"]).update(status="pending")


def test_expiry_applies_without_the_job(billing, shipper, approver):
    first, second = propose_refund(shipper), propose_refund(shipper, subscription="sub-2")
    backdate_expiry()

    assert get_error_summary(post_decision(approver, first)) == NOT_PENDING
    assert get_state(propose_refund(shipper, 1, "sub-2")) == COMMITTED

    assert {reload_effect(shipper, p)["approval"]["status"] for p in (first, second)} == {"expired"}


def test_approved_id_cannot_be_taken_by_a_proposal(billing, shipper, approver):
    proposal = propose_refund(shipper)
    key = f"broker-approval:{proposal['id']}"

    response = shipper.post("/effects", build_cancel_body("sub-2", key))

    assert get_error_summary(response) == (422, "validation-failed", "/deduplicationKey")
    effect = post_decision(approver, proposal).json()
    assert propose_refund(shipper, key=key) == effect
    assert len(billing.sent) == 1


def test_changed_request_is_not_sent_but_a_rotated_credential_is(billing, shipper, approver):
    connection, provider = billing.document["connections"]["billing"], billing.action["provider"]
    connection["headers"] = {"Authorization": "Bearer first-secret"}
    billing.install()
    proposal = propose_refund(shipper)
    changes = [
        (provider, "json", "{'id': effectId, 'amount': input.amount * 100}"),
        (provider, "method", "PUT"),
        (connection, "url", f"{billing.provider.url}/v2"),
        (billing.action, "subject", "charge:{subscriptionId}"),
        (billing.action["input"]["properties"], "amount", {"maximum": 100}),
    ]
    for table, key, value in changes:
        original, table[key] = table[key], value
        billing.install()
        assert get_error_summary(post_decision(approver, proposal)) == OUTDATED, key
        table[key] = original
    assert (reload_effect(shipper, proposal), Effect.objects.count()) == (proposal, 1)

    connection["headers"] = {"Authorization": "Bearer second-secret"}
    billing.install()

    assert get_state(post_decision(approver, proposal).json()) == COMMITTED
    assert [call.headers["authorization"] for call in billing.sent] == ["Bearer second-secret"]


def test_precondition_is_read_again_and_its_output_is_pinned(billing, shipper, approver):
    serve_precondition(billing, state := {"open": True, "fee": 5})
    billing.action["provider"]["json"] = "{'id': effectId, 'fee': precondition.fee}"
    billing.install(precondition=PRECONDITION | {"output": "{'fee': body.fee}"})
    first, second = propose_refund(shipper), propose_refund(shipper, subscription="sub-2")

    state["fee"] = 500
    assert get_error_summary(post_decision(approver, first)) == OUTDATED
    state["fee"] = 5
    assert get_state(post_decision(approver, first).json()) == COMMITTED
    state["open"] = False
    refused = post_decision(approver, second).json()

    assert (refused["reason"], refused["approval"]["status"]) == ("precondition-failed", "approved")
    assert propose_refund(shipper, subscription="sub-3")["reason"] == "precondition-failed"
    assert [json.loads(call.body)["fee"] for call in billing.sent] == [5]
    assert_intact()


class SwitchablePolicy:
    permission = "allow"

    def decide(self, request):
        return Permission(self.permission)


def test_policy_and_proposer_are_checked_again(billing, shipper, approver, monkeypatch):
    billing.install(policy=f"{__name__}:SwitchablePolicy")
    proposals = [propose_refund(shipper, subscription=f"sub-{n}") for n in range(3)]

    with monkeypatch.context() as patch:
        patch.setattr(SwitchablePolicy, "permission", "deny")
        assert post_decision(approver, proposals[0]).json()["reason"] == "not-authorized"
    billing.install(organizations=["carrier"])
    assert post_decision(approver, proposals[1]).json()["reason"] == "not-authorized"
    billing.install(organizations=["shipper"])
    revoke_client(shipper.client, by=ADMINISTRATOR, reason="Leaked.")
    assert post_decision(approver, proposals[2]).json()["reason"] == "not-authorized"
    assert not billing.sent


def test_pause_and_suspension_leave_the_approval_pending(billing, shipper, approver):
    proposal = propose_refund(shipper)
    controls.pause_actions([CANCEL], actor=ADMINISTRATOR, reason="Migrating.")
    assert get_error_summary(post_decision(approver, proposal)) == (503, "action-paused")

    start_suspension(AuditEntry.objects.first())
    backdate_expiry()
    approvals.expire_due_approvals()
    with pytest.raises(SuspendedError):
        effects.approve(proposal["id"], by=APPROVER, reason="Checked.")

    assert (Approval.objects.get().status, billing.sent) == ("pending", [])


def test_python_api(billing, shipper):
    caller = Caller("shipper", "script")
    first, second, third = (
        effects.propose(
            caller,
            action=CANCEL,
            input={"subscriptionId": key, "amount": 1e5},
            deduplication_key=key,
        )
        for key in "abc"
    )

    with pytest.raises(RuntimeError), transaction.atomic():
        effects.approve(first.id, by=APPROVER, reason="Checked.")
    attempt = effects.approve(first.id, by=APPROVER, reason="Checked.")

    assert (attempt.outcome, attempt.effect["approval"]["decidedBy"]) == ("COMMITTED", "staff")
    assert effects.deny(second.id, by=shipper.caller, reason="Too much.")
    assert effects.withdraw(third.id, by=caller, reason="A mistake.")
    assert len(billing.sent) == 1
