"""Concurrent writers that are forced to overlap, each on its own connection."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from django.db import transaction

from broker.core.models import PendingEvent
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.services.references import create_reference
from tests.support.outcomes import (
    OutcomeFactory,
    ReferenceFactory,
    build_correction,
    build_submission,
)
from tests.support.races import call_and_disconnect, count_lock_waiters, run_concurrently
from tests.support.waiting import wait_until


def count_statuses(responses):
    return Counter(response.status_code for response in responses)


def count_events(type_suffix):
    return PendingEvent.objects.filter(type__endswith=type_suffix).count()


def test_eight_concurrent_duplicates_create_one_record(reference, shipper):
    body = build_submission(reference, "completed")

    responses = run_concurrently(*[partial(shipper.submit, body)] * 8, blocked_on=reference)

    assert count_statuses(responses) == {201: 1, 200: 7}
    assert shipper.submit(body).status_code == 200
    assert len({response.text for response in responses}) == 1
    assert ExecutionOutcome.objects.count() == count_events("recorded.v1") == 1


def test_all_but_one_of_eight_concurrent_corrections_are_stale(reference, shipper):
    head = OutcomeFactory(reference=reference)
    bodies = [build_correction() for _ in range(8)]

    responses = run_concurrently(
        *(partial(shipper.correct, head.id, body) for body in bodies), blocked_on=reference
    )

    assert count_statuses(responses) == {201: 1, 409: 7}
    [(winner, body)] = [
        (r.json(), b) for r, b in zip(responses, bodies, strict=True) if r.is_success
    ]
    assert {
        (response.json()["code"], response.json()["headOutcomeId"])
        for response in responses
        if response.is_error
    } == {("stale-resource-version", winner["id"])}
    assert shipper.correct(head.id, body).status_code == 200


def test_racing_completions_are_all_kept_and_complete_the_reference_once(reference, shipper):
    calls = [partial(shipper.submit, build_submission(reference, "completed")) for _ in range(6)]

    responses = run_concurrently(*calls, blocked_on=reference)

    assert count_statuses(responses) == {201: 6}
    assert ExecutionOutcome.objects.filter(superseded_by_id=None).count() == 1
    assert count_events("status-changed.v1") == 1
    records = sorted(
        (response.json() for response in responses), key=lambda record: record["sequence"]
    )
    assert [r["previousDigest"] for r in records[1:]] == [r["digest"] for r in records[:-1]]


def test_submission_that_waited_behind_a_correction_is_stale(reference, shipper, carrier):
    head = OutcomeFactory(reference=reference)

    corrected, submitted = run_concurrently(
        partial(carrier.correct, head.id, build_correction("disputed")),
        partial(shipper.submit, build_submission(reference, "completed")),
        blocked_on=reference,
    )

    assert corrected.status_code == 201
    assert submitted.json()["code"] == "stale-resource-version"


def test_batches_in_opposite_orders_do_not_deadlock(shipper):
    references = [ReferenceFactory() for _ in range(5)]
    forwards = [build_submission(each) for each in references]
    backwards = [build_submission(each) for each in reversed(references)]

    results = run_concurrently(
        partial(shipper.submit_batch, *forwards),
        partial(shipper.submit_batch, *backwards),
        blocked_on=references[2],
    )

    assert [item["status"] for batch in results for item in batch] == [201] * 10


def test_duplicate_of_an_uncommitted_reference_is_a_replay(relationship, shipper):
    body = {
        "partnerRelationshipId": "haulage",
        "participatingOrganizationIds": ["shipper"],
        "deduplicationKey": "order-1",
    }
    send = partial(shipper.post, "/execution-references", body)

    with ThreadPoolExecutor(2) as pool, transaction.atomic():  # It commits before the pool waits.
        first = create_reference(shipper.caller, body)
        duplicate = pool.submit(call_and_disconnect, send)
        wait_until(lambda: pool.submit(call_and_disconnect, count_lock_waiters).result())

    assert (duplicate.result().status_code, duplicate.result().text) == (200, first.text)
    assert ExecutionReference.objects.count() == 1
