"""Idempotency: which requests with the same deduplication key count as replays."""

import json
import random

import pytest

from outcomes.models import ExecutionOutcome
from tests.support.outcomes import (
    OutcomeFactory,
    ReferenceFactory,
    build_correction,
    build_submission,
)
from tests.support.partner import Partner, get_error_summary


def serialize_with_observations(body, json_text):
    return json.dumps(body)[:-1] + f', "routeObservations": {json_text}}}'


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ('{"a":1,"b":2}', '{"b":2, "a":1}', 200),
        ('{"a":1,"b":2}', '{"a":1,"b":3}', 409),
        ('{"a":[1,2]}', '{"a":[2,1]}', 409),
        ('{"a":120}', '{"a":120.0}', 200),
        ('{"a":120}', '{"a":1.2e2}', 200),
        ('{"a":1.10}', '{"a":1.1}', 200),
        ('{"a":-0.0}', '{"a":0}', 200),
        ('{"a":1}', '{"a":true}', 409),
        ('{"a":1}', '{"a":"1"}', 409),
        ('{"a":null}', "{}", 409),
        ('{"a":"é"}', '{"a":"\\u00e9"}', 200),
        ('{"a":"é"}', '{"a":"e\\u0301"}', 409),
    ],
)
def test_content_is_compared_in_canonical_form(reference, shipper, first, second, status):
    body = build_submission(reference)

    assert shipper.submit(serialize_with_observations(body, first)).status_code == 201
    assert shipper.submit(serialize_with_observations(body, second)).status_code == status
    assert ExecutionOutcome.objects.count() == 1


def test_replay_ignores_time_format_nulls_defaults_and_version(reference, shipper):
    body = build_submission(
        reference, actualTimeRange={"start": "2026-08-02T23:00:01.123456789+02:00"}
    )
    first = shipper.submit(body).json()

    replay = shipper.submit(
        body
        | {
            "actualTimeRange": {"start": "2026-08-02 21:00:01.123456z", "end": None},
            "executionReferenceId": str(reference.id).upper(),
            "resourceVersion": 7.0,
            "schemaVersion": "1.0",
            "extensions": None,
        }
    )

    assert first["actualTimeRange"] == {"start": "2026-08-02T21:00:01.123456Z"}
    assert (replay.status_code, replay.json()) == (200, first)
    assert replay.headers["Idempotent-Replayed"] == "true"


def test_replay_returns_the_stored_record_after_later_corrections(reference, shipper):
    first = shipper.submit(body := build_submission(reference, "completed")).json()
    second = shipper.correct(first["id"], correction := build_correction("cancelled")).json()
    third = shipper.correct(second["id"], build_correction("completed")).json()

    assert shipper.submit(body).json()["supersededByOutcomeId"] == second["id"]
    replay = shipper.correct(first["id"], correction | {"observedOutcomeVersion": 2})
    assert (replay.status_code, replay.json()["supersededByOutcomeId"]) == (200, third["id"])
    assert shipper.correct(third["id"], correction).status_code == 409


def test_replay_belongs_to_the_organization_not_the_client(reference, shipper, carrier):
    shipper.submit(body := build_submission(reference))

    assert Partner("shipper").submit(body).status_code == 200
    assert get_error_summary(carrier.submit(body)) == (
        409,
        "idempotency-conflict",
        "/deduplicationKey",
    )


def test_key_is_unique_only_within_its_reference(reference, shipper):
    OutcomeFactory(reference=reference, deduplicationKey="final")

    response = shipper.submit(build_submission(ReferenceFactory(), deduplicationKey="final"))

    assert response.status_code == 201


def test_rejected_request_does_not_consume_its_key(reference, shipper):
    body = build_submission(reference)

    assert shipper.submit(body | {"resourceVersion": 9}).status_code == 409
    assert shipper.submit(body).status_code == 201


def test_keys_are_compared_exactly_and_never_trimmed(reference, shipper):
    keys = ["Job-A", "job-a", "k1", "k1 ", " ", "🚚", 'a"b\\{c},NULL']

    for key in keys:
        assert shipper.submit(build_submission(reference, deduplicationKey=key)).status_code == 201

    for key in keys:
        records = shipper.list("/execution-outcomes", deduplicationKey=key)
        assert [record["deduplicationKey"] for record in records] == [key]


@pytest.mark.parametrize("alphabet", [range(0x21, 0x7F), range(0x20000, 0x2A000), [0x1D160]])
def test_longest_keys_and_external_references_fit_their_indexes(reference, shipper, alphabet):
    text = "".join(map(chr, random.Random(1).choices(alphabet, k=256)))
    refs = [{"namespace": text[1:], "id": text[:255]}]

    longest = build_submission(reference, deduplicationKey=text[:255], externalExecutionRefs=refs)
    too_long = build_submission(reference, deduplicationKey=text)

    assert shipper.submit(longest).status_code == 201
    assert get_error_summary(shipper.submit(too_long)) == (
        422,
        "validation-failed",
        "/deduplicationKey",
    )


def test_server_in_another_time_zone_gives_the_same_record(reference, shipper, serve):
    body = build_submission(
        reference, actualTimeRange={"start": "2026-08-02T23:00:01.123456789+02:00"}
    )
    text = serialize_with_observations(body, '{"a":1.10,"b":-0.0}')
    first = shipper.submit(text)

    replay = shipper.connect_to(serve(TZ="Asia/Kathmandu", PGTZ="America/St_Johns")).submit(text)

    assert (replay.status_code, replay.text) == (200, first.text)
