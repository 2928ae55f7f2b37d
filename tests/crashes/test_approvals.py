"""SIGKILL at every exchange of an approval with the database, the provider and the verifier."""

from contextlib import closing
from signal import SIGKILL

import pytest
from django.db.models.functions import Now

from reconciliation import effects
from reconciliation.models import Approval, Effect
from tests.crashes.target_processes import TargetProcessPool
from tests.crashes.test_matrix import assert_resolved, request_recovery
from tests.support.approvals import APPROVER
from tests.support.waiting import wait_until


@pytest.fixture
def targets(billing, shipper, tmp_path):
    billing.install(approval={}, recheck=[])
    with closing(TargetProcessPool(billing, tmp_path)) as targets:
        yield targets


def test_approval_killed_at_every_step_is_sent_at_most_once(targets, shipper):
    steps = targets.record_baseline_steps("approval")
    killed = targets.signal_at_every_step("approval", steps, SIGKILL)
    in_flight = Effect.objects.filter(version=None, attempt_deadline__gt=Now())
    wait_until(lambda: not in_flight.exists())

    states = set()
    for target in killed:
        approval = Approval.objects.get(effect__deduplication_key=target.name)
        sent_count = targets.sent[target.name]
        states.add((approval.status, sent_count))
        assert Effect.objects.filter(subject=approval.subject_key).count() == (
            1 if approval.is_pending else 2
        ), target

        attempt = effects.approve(approval.pk, by=APPROVER, reason="After the crash.")

        assert attempt.replayed != approval.is_pending, target
        assert targets.sent[target.name] == (1 if approval.is_pending else sent_count), target
        assert_resolved(request_recovery(shipper, attempt.effect), targets, target)
    assert states == {("pending", 0), ("approved", 0), ("approved", 1)}
