"""SIGKILL, and SIGSTOP then SIGCONT, at every step of an attempt and of a recovery.

The steps are not listed here. They are every exchange with the database, the provider and the
verifier that an undisturbed run makes, so a new statement in the product is a new row here.
"""

from signal import SIGKILL, SIGSTOP

from django.db.models.functions import Now

from broker.core import db
from reconciliation.models import Contradiction, Effect, Lease
from tests.crashes.database_proxy import Step
from tests.support.effects import get_state, propose_cancel
from tests.support.waiting import wait_until

LOST = ("UNKNOWN", "process-lost")
# The errors that a caller may get instead of an outcome. It must retry with the same key.
RETRYABLE_ERRORS = {"OperationalError", "InternalError", "Problem"}


def get_stored_effect(partner, target):
    effects = partner.list("/effects", deduplicationKey=target.name)
    return effects[0] if effects else None


def request_recovery(partner, effect):
    response = partner.post(f"/effects/{effect['id']}/recoveries", {"reason": "After the crash."})
    assert response.status_code in (200, 201), response.text
    return response.json()


def assert_outcome_matches_provider(outcome, targets, target):
    allowed = {0: {"NOT_DISPATCHED", "DISPROVED", "UNKNOWN"}, 1: {"COMMITTED", "UNKNOWN"}}
    assert targets.sent[target.name] <= 1, target
    assert outcome in allowed[targets.sent[target.name]], target


def resume_and_assert_outcomes(targets, stalled):
    for target in stalled:
        target.resume()
    for target in stalled:
        if "error" in (result := target.read_result()):
            assert result["error"] in RETRYABLE_ERRORS, (target, result["trace"])
        else:
            assert_outcome_matches_provider(result["outcome"], targets, target)


def assert_resolved(effect, targets, target):
    *earlier, last = [result["outcome"] for result in effect["results"]]
    assert set(earlier) <= {"UNKNOWN"}, target
    assert last != "UNKNOWN", target
    assert_outcome_matches_provider(last, targets, target)


def are_locks_released():
    """Return whether stalled transactions have timed out, and leases and attempts have expired."""
    stalled = db.execute_sql(
        "SELECT FROM pg_stat_activity WHERE datname = current_database()"
        " AND state = 'idle in transaction' AND state_change < now() - interval '1 second'"
    )
    leased = Lease.objects.filter(ended_at=None, expires_at__gt=Now())
    return not (stalled or leased.exists() or Effect.objects.filter(version=None).exists())


def assert_every_state_was_reached(targets, signalled):
    """A state is a job, the number of results that it had committed, and the dispatch count."""
    states = {(target.job, target.results, targets.sent[target.name]) for target in signalled}
    assert states >= {("attempt", None, 0), ("attempt", 0, 0), ("attempt", 0, 1), ("attempt", 1, 1)}
    assert states >= {(job, results, 1) for job in ("durable", "live") for results in (1, 2)}


def assert_restart_only_marked_lost_attempts(partner, target, effect):
    if target.results is None:
        assert effect is None, target
        assert Step("provider", False) not in target.steps, target
    elif target.results == 0:
        assert [get_state(result) for result in effect["results"]] == [LOST], target
        assert propose_cancel(partner, target.name, key=target.name) == effect, target
        assert propose_cancel(partner, target.name)["reason"] == "unresolved-effect", target
    else:
        assert len(effect["results"]) == target.results, target


def test_an_attempt_and_both_recoveries_stopped_at_every_step(targets, billing, shipper, serve):
    """One test, so that all the processes wait for their timeouts concurrently."""
    baseline = {job: targets.record_baseline_steps(job) for job in ("durable", "live", "attempt")}
    for job, steps in baseline.items():
        assert steps.count(Step("provider", False)) == (job == "attempt")
        assert steps.count(Step("verifier", False)) == 1
    stalled, killed = (
        [
            v
            for job in baseline
            for v in targets.signal_at_every_step(job, baseline[job], signal_number)
        ]
        for signal_number in (SIGSTOP, SIGKILL)
    )
    assert_every_state_was_reached(targets, stalled)
    assert_every_state_was_reached(targets, killed)

    calls = targets.sent.copy(), targets.reads.copy()
    partner = shipper.connect_to(serve(jobs=True, BROKER_ACTIONS=billing.path))
    wait_until(are_locks_released, timeout=120)
    effects = {target: get_stored_effect(partner, target) for target in stalled + killed}
    for target, effect in effects.items():
        assert_restart_only_marked_lost_attempts(partner, target, effect)
    assert (targets.sent, targets.reads) == calls, "the restart read or sent by itself"

    # Some are disproved while they are stopped, so a late dispatch would make that false.
    resolved = {
        target: request_recovery(partner, effect) for target, effect in effects.items() if effect
    }
    assert {"COMMITTED", "DISPROVED"} <= {resolved[v]["outcome"] for v in stalled if v in resolved}
    resume_and_assert_outcomes(targets, stalled)

    for target, earlier in effects.items():
        effect = propose_cancel(partner, target.name, key=target.name)
        if earlier:
            assert effect == resolved[target], target
            assert effect["results"][0] == earlier["results"][0], target
        else:
            effect = request_recovery(partner, effect)
        assert_resolved(effect, targets, target)
    assert not Contradiction.objects.exists()
