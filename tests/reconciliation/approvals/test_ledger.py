"""Approvals in `verify_ledger`, erasure, disposal, alerts and the commands."""

import io
import logging
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db.models import F
from django.utils import timezone

from broker.core.problems import Problem
from broker.retention.retention_status import get_retention_status
from reconciliation.models import Effect
from reconciliation.support import alerts
from reconciliation.support.models import OverdueAlert
from tests.reconciliation.approvals.support import propose_refund, reload_effect
from tests.support.approvals import post_decision
from tests.support.dumps import find_in_dump
from tests.support.evidence import assert_intact, find_violations, tamper_with_rows
from tests.support.retention import create_hold, erase_subject, lift_test_hold


def test_each_edit_of_an_approval_is_detected(billing, shipper, approver):
    statements = [
        "UPDATE effect_approval SET expires_at = expires_at + interval '1 day'",
        "UPDATE effect_approval SET status = 'approved', approved_effect_id = effect_id",
        "UPDATE effect_approval SET decided_by = 'staff:other'",
        "UPDATE effect_approval SET data_loss_id = effect_id",
        "UPDATE effect_request_preview SET document = replace(document, '60000', '6')",
        "DELETE FROM effect_request_preview",
        "DELETE FROM effect_approval",
    ]
    proposals = [propose_refund(shipper, subscription=f"sub-{n}") for n in range(len(statements))]
    for proposal in proposals:
        post_decision(approver, proposal, "deny")
    assert_intact()

    for proposal, sql in zip(proposals, statements, strict=True):
        tamper_with_rows(f"{sql} WHERE effect_id = %s", proposal["id"])

    violations = "\n".join(find_violations())
    assert [
        sql for p, sql in zip(proposals, statements, strict=True) if p["id"] not in violations
    ] == []


def test_erasure_waits_for_the_decision_and_removes_all_text(billing, shipper, approver, tmp_path):
    proposal = propose_refund(shipper, subscription="the-subject", onBehalfOf="the-person")
    row = Effect.objects.get()
    with pytest.raises(Problem, match="waiting for approval"):
        erase_subject(row)
    effect = post_decision(approver, proposal, reason="the-reason").json()
    hold = create_hold("subject", row.subject_id)
    with pytest.raises(Problem, match="legal hold"):
        erase_subject(row)
    lift_test_hold(hold)
    markers = {"the-subject", "the-person", "the-reason"}
    assert find_in_dump(markers, tmp_path) == markers

    erase_subject(row)

    assert not find_in_dump(markers, tmp_path)
    assert reload_effect(shipper, proposal)["approval"] == effect["approval"]
    assert approver.get(f"/effects/{proposal['id']}/approvals").json()["input"] is None
    assert post_decision(approver, proposal).json()["erased"]
    assert len(billing.sent) == 1
    assert_intact()


def test_disposal_is_blocked_until_the_approved_effect_is_resolved(billing, shipper, approver):
    proposal = propose_refund(shipper)
    assert get_retention_status(proposal["id"]).blockers == ["unresolved-effect"]
    billing.disable_records()
    effect = post_decision(approver, proposal).json()
    assert get_retention_status(proposal["id"]).blockers == ["unresolved-effect"]

    billing.enable_records()
    shipper.post(f"/effects/{effect['id']}/recoveries", {"reason": "It is back."})

    assert get_retention_status(proposal["id"]).blockers == []


def test_alert_is_repeated_for_a_new_proposal_only(billing, shipper, approver, caplog):
    def collect_alerts():
        caplog.clear()
        with caplog.at_level(logging.WARNING, alerts.logger.name):
            alerts.send_due_alerts()
        return [record.getMessage() for record in caplog.records]

    propose_refund(shipper)
    assert collect_alerts() == ["cancel-subscription: 1 proposal is waiting for approval"]
    assert collect_alerts() == []
    assert OverdueAlert.objects.get().due_at > timezone.now() + timedelta(hours=23)

    propose_refund(shipper, subscription="sub-2")

    assert collect_alerts() == []
    OverdueAlert.objects.update(due_at=F("due_at") - alerts.MIN_INTERVAL)
    assert collect_alerts() == ["cancel-subscription: 2 proposals are waiting for approval"]


def test_commands_report_approval(billing, shipper):
    def run_command(*arguments):
        call_command(*arguments, stdout=(output := io.StringIO()))
        return output.getvalue()

    def try_amount(amount):
        text = f'{{"subscriptionId": "sub-1", "amount": {amount}}}'
        return run_command("try_action", "cancel-subscription", "--input", text)

    assert "nobody can approve cancel-subscription for carrier." in run_command("check_actions")
    assert "approval: not required" in try_amount("1")
    assert "approval: required, within 86400 s\n\n" in try_amount("60000")
    assert "`when` failed" in try_amount('"1"')
    assert not billing.sent
