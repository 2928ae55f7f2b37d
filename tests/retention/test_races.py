"""Disposal and erasure racing with holds and partners' writes. The first to commit wins."""

from functools import partial

import pytest

from broker.core.problems import Problem
from broker.retention.models import Certificate, LegalHold
from broker.retention.services.disposal import dispose_of_batch
from broker.retention.services.erasure import approve_erasure, request_erasure
from outcomes.models import ExecutionOutcome
from reconciliation.models import Effect, EffectDetails
from tests.support.effects import EffectFactory, build_cancel_body
from tests.support.evidence import assert_intact
from tests.support.outcomes import build_correction
from tests.support.partner import get_error_summary
from tests.support.races import run_concurrently
from tests.support.retention import (
    COMPLIANCE_1,
    COMPLIANCE_2,
    create_approved_disposal,
    create_expired_chain,
    create_hold,
)

RETENTION_LOCK = "SELECT broker_lock_retention()"


def catch_problem(call, *args, **kwargs):
    def attempt():
        try:
            return call(*args, **kwargs)
        except Problem as problem:
            return problem

    return attempt


@pytest.fixture
def chain(relationship):
    """A chain that is approved for disposal. The job has not run."""
    create_approved_disposal(reference := create_expired_chain(relationship, "inProgress"))
    return reference


def count_records_and_certificates():
    return ExecutionOutcome.objects.count(), Certificate.objects.count()


@pytest.mark.parametrize("kind", ["reference", "relationship", "organization"])
def test_hold_before_disposal_stops_started_batch(chain, kind):
    target = {"reference": chain.id, "relationship": "haulage", "organization": "carrier"}[kind]

    _, has_processed = run_concurrently(
        partial(create_hold, kind, target), dispose_of_batch, blocked_on=RETENTION_LOCK
    )

    assert has_processed
    assert count_records_and_certificates() == (2, 0)


def test_hold_after_disposal_waits_and_is_rejected(chain):
    _, problem = run_concurrently(
        dispose_of_batch, catch_problem(create_hold, "reference", chain.id), blocked_on=chain
    )

    assert "may have been disposed of" in str(problem)
    assert (count_records_and_certificates(), LegalHold.objects.count()) == ((0, 1), 0)


def test_correction_before_disposal_retains_chain(chain, shipper):
    correct = partial(shipper.correct, chain.head_id, build_correction())

    response, _ = run_concurrently(correct, dispose_of_batch, blocked_on=chain)

    assert (response.status_code, count_records_and_certificates()) == (201, (3, 0))
    assert_intact()


def test_correction_after_disposal_gets_410(chain, shipper):
    correct = partial(shipper.correct, chain.head_id, build_correction())

    _, response = run_concurrently(dispose_of_batch, correct, blocked_on=chain)

    assert (get_error_summary(response), count_records_and_certificates()) == (
        (410, "disposed"),
        (0, 1),
    )
    assert_intact()


def test_effect_admitted_before_disposal_retains_chain(chain, shipper, billing):
    subject = EffectFactory(outcome="NOT_DISPATCHED", subscription="a").subject
    body = build_cancel_body("a", executionReferenceId=str(chain.id))

    # The proposal waits for the subject's lock while it holds FOR KEY SHARE on the reference.
    response, _ = run_concurrently(
        partial(shipper.post, "/effects", body), dispose_of_batch, blocked_on=subject
    )

    assert (response.status_code, len(billing.sent), count_records_and_certificates()) == (
        201,
        1,
        (2, 0),
    )


def test_effect_after_disposal_is_not_dispatched(relationship, shipper, billing):
    chain = create_expired_chain(relationship)
    subject = EffectFactory(outcome="COMMITTED", reference=chain).subject
    create_approved_disposal(chain)
    body = build_cancel_body(executionReferenceId=str(chain.id))

    # The job waits for the subject with the reference already locked.
    _, response = run_concurrently(
        dispose_of_batch, partial(shipper.post, "/effects", body), blocked_on=subject
    )

    assert get_error_summary(response) == (410, "disposed")
    assert (len(billing.sent), Effect.objects.count(), count_records_and_certificates()) == (
        0,
        0,
        (0, 1),
    )


def test_hold_before_erasure_blocks_it(db):
    effect = EffectFactory(outcome="COMMITTED")
    erasure = request_erasure(effect.id, actor=COMPLIANCE_1, reason="The customer asked.")

    _, problem = run_concurrently(
        partial(create_hold, "subject", effect.subject_id),
        catch_problem(approve_erasure, erasure.id, actor=COMPLIANCE_2),
        blocked_on=RETENTION_LOCK,
    )

    assert "A legal hold covers it." in problem.detail
    assert EffectDetails.objects.exists()
