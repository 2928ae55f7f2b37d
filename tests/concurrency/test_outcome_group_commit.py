"""Group commit of outcomes, in this process and under a real server."""

import json
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import IntegrityError, connection, transaction

from broker.core.db import group_commit
from broker.core.problems import Problem
from outcomes.models import ExecutionOutcome
from outcomes.rules.items import parse_submission
from outcomes.services.append import AppendRequest, append_outcomes
from outcomes.services.submissions import submit_outcome
from tests.support.database import drop_other_connections
from tests.support.outcomes import (
    OutcomeFactory,
    ReferenceFactory,
    build_correction,
    build_submission,
)
from tests.support.partner import get_error_summary
from tests.support.races import hold_lock


def build_request(partner, *bodies):
    return AppendRequest(partner.caller, [parse_submission(body) for body in bodies])


def test_group_commit_does_not_change_results(reference, shipper, carrier, outsider):
    first, second, third = (build_submission(reference) for _ in range(3))

    results = append_outcomes(
        [
            build_request(shipper, first, second),
            build_request(carrier, third),
            build_request(shipper, first),
            build_request(outsider, first),
        ]
    )

    [_, own], [racer], [replay], [rejected] = results
    assert json.loads(own.text)["supersededByOutcomeId"] is None
    assert json.loads(racer.text)["supersededByOutcomeId"] == own.id, "it never saw that head"
    assert (replay.replayed, json.loads(replay.text)["supersededByOutcomeId"]) == (True, own.id)
    assert rejected.code == "not-found"


def test_locked_reference_is_distinguished_from_a_missing_one(reference, shipper, outsider):
    unlocked = ReferenceFactory()
    whole_batch = build_request(shipper, build_submission(unlocked), build_submission(reference))
    others = [
        build_request(shipper, build_submission(unlocked)),
        build_request(outsider, build_submission(reference)),
    ]

    with hold_lock(reference):
        skipped, [written], [rejected] = append_outcomes([whole_batch, *others], wait=False)

    assert skipped is None
    assert rejected.code == "not-found"
    assert [str(id) for id in ExecutionOutcome.objects.values_list("id", flat=True)] == [written.id]


def test_request_that_breaks_the_transaction_fails_alone(reference, shipper):
    broken = build_request(shipper, build_submission(ReferenceFactory(), "completed"))
    broken.items[0].content["actualTimeRange"] = None
    waiters = [
        group_commit._Waiter(broken),
        group_commit._Waiter(build_request(shipper, build_submission(reference))),
    ]

    group_commit._commit_group(append_outcomes, waiters)

    with pytest.raises(IntegrityError):
        waiters[0].wait_for_result()
    assert not isinstance(waiters[1].wait_for_result()[0], Problem)
    assert ExecutionOutcome.objects.get().reference == reference


def test_races_across_two_server_processes(reference, shipper, serve):
    partner = shipper.connect_to(serve(workers=2))
    head = OutcomeFactory(reference=reference)
    duplicate, references = (
        build_submission(ReferenceFactory(), "completed"),
        ReferenceFactory.create_batch(20),
    )
    batches = [[build_submission(each) for each in references[::step]] for step in (1, -1) * 8]

    with ThreadPoolExecutor(16) as pool:
        corrections = pool.map(lambda _: partner.correct(head.id, build_correction()), range(16))
        repeats = pool.map(lambda _: partner.submit(duplicate), range(16))
        results = pool.map(lambda items: partner.submit_batch(*items), batches)

    assert Counter(response.status_code for response in corrections) == {201: 1, 409: 15}
    assert Counter(response.status_code for response in repeats) == {201: 1, 200: 15}
    assert Counter(item["status"] for batch in results for item in batch) == {201: 320}
    assert ExecutionOutcome.objects.filter(superseded_by_id=None).count() == 22


def test_server_tolerates_a_locked_reference_and_dropped_connections(reference, shipper, serve):
    partner = shipper.connect_to(serve())
    blocked, unlocked = build_submission(reference), ReferenceFactory()

    with ThreadPoolExecutor(1) as pool, hold_lock(reference):
        waiting = pool.submit(partner.submit, blocked)
        unblocked_statuses = [
            partner.submit(build_submission(unlocked)).status_code for _ in range(3)
        ]
        assert not waiting.done()
        assert get_error_summary(waiting.result()) == (503, "unavailable")
    assert unblocked_statuses == [201] * 3
    assert waiting.result().headers["Retry-After"] == "1"

    drop_other_connections()
    chunks = [json.dumps(blocked).encode()]
    headers = {"Content-Type": "application/json"}
    resent = [
        partner.http.post("/execution-outcomes", content=iter(chunks), headers=headers).status_code
        for _ in range(4)
    ]
    connection.close()
    connection.pool.drain()
    assert [status for status in resent if status != 503][:2] == [201, 200]


def test_submission_rolls_back_with_its_callers_transaction(reference, shipper, monkeypatch):
    monkeypatch.setattr(group_commit, "CONTENTION_WINDOW_SECONDS", math.inf)

    with transaction.atomic():
        submit_outcome(shipper.caller, build_submission(reference))
        transaction.set_rollback(True)

    assert not ExecutionOutcome.objects.exists()
