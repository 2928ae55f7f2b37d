"""Invalid input gets a 4xx with a JSON Pointer to the field, and stores nothing."""

import json

import httpx
import pytest

from broker.core.models import PendingEvent
from outcomes.models import ExecutionOutcome
from tests.support.outcomes import ACTUAL_TIME_RANGE, build_submission
from tests.support.partner import get_error_summary

START_POINTER = "/plannedTimeRange/start"
CONFIRMED = {"organizationId": "shipper", "status": "confirmed"}


def build_planned_range(start, **fields):
    return {"plannedTimeRange": {"start": start, **fields}}


INVALID_FIELDS = [
    ({"status": "done"}, "/status"),
    ({"status": None}, "/status"),
    ({"deduplicationKey": ""}, "/deduplicationKey"),
    ({"deduplicationKey": 7}, "/deduplicationKey"),
    ({"deduplicationKey": "a\0b"}, "/deduplicationKey"),
    ({"deduplicationKey": "a\ud800"}, "/deduplicationKey"),
    ({"executionReferenceId": "order-1"}, "/executionReferenceId"),
    ({"resourceVersion": None}, "/resourceVersion"),
    ({"resourceVersion": "1"}, "/resourceVersion"),
    ({"resourceVersion": True}, "/resourceVersion"),
    ({"resourceVersion": 1.5}, "/resourceVersion"),
    ({"resourceVersion": 10**30}, "/resourceVersion"),
    ({"schemaVersion": "2.0"}, "/schemaVersion"),
    ({"status": "completed"}, "/actualTimeRange"),
    (
        {"status": "completed", "actualTimeRange": {"start": ACTUAL_TIME_RANGE["start"]}},
        "/actualTimeRange",
    ),
    (build_planned_range("2026-08-02T23:00:00"), START_POINTER),
    (build_planned_range("2026-08-02"), START_POINTER),
    (build_planned_range(1785704400), START_POINTER),
    (build_planned_range("1785704400"), START_POINTER),
    (build_planned_range("2026-02-30T00:00:00Z"), START_POINTER),
    (build_planned_range("2026-08-02T24:00:00Z"), START_POINTER),
    (build_planned_range("2026-08-02T23:00:00.1234567890Z"), START_POINTER),
    (build_planned_range("2026-08-02T23:00:00Z\n"), START_POINTER),
    (build_planned_range("٢٠٢٦-08-02T23:00:00Z"), START_POINTER),
    (build_planned_range("9999-12-31T23:00:00-05:00"), START_POINTER),
    (build_planned_range("0001-01-01T00:00:00+01:00"), START_POINTER),
    (build_planned_range("2026-08-02T23:00:00-24:00"), START_POINTER),
    (
        build_planned_range("2026-08-02T23:00:00.5Z", end="2026-08-02T23:00:00Z"),
        "/plannedTimeRange/end",
    ),
    (build_planned_range(ACTUAL_TIME_RANGE["start"], zone="CET"), "/plannedTimeRange/zone"),
    ({"participantConfirmations": None}, "/participantConfirmations"),
    ({"participantConfirmations": []}, "/participantConfirmations"),
    ({"participantConfirmations": [CONFIRMED, CONFIRMED]}, "/participantConfirmations"),
    (
        {"participantConfirmations": [CONFIRMED | {"organizationId": "outsider"}]},
        "/participantConfirmations/0/organizationId",
    ),
    ({"externalExecutionRefs": [{"id": "S-1"}]}, "/externalExecutionRefs/0/namespace"),
    ({"operationalDeviations": [{}]}, "/operationalDeviations/0/code"),
    ({"extensions": {"tms.v2": 1}}, "/extensions/tms.v2"),
    ({"routeObservations": []}, "/routeObservations"),
    ({"routeObservations": {"a/b": ["\0"]}}, "/routeObservations/a~1b/0"),
    ({"routeObservations": {"a": "\udfff"}}, "/routeObservations/a"),
    ({"routeObservations": {"a\0": 1}}, "/routeObservations"),
    ({"routeObservations": {"\ud800": 1}}, "/routeObservations"),
    ({"routeObservations": {"a": 9007199254740993}}, "/routeObservations/a"),
    ({"routeObservations": {"a": -(2.0**53)}}, "/routeObservations/a"),
    ({"\ud800": 1}, ""),
    ({"dock@example.com": 1}, ""),
    ({"deduplication_key": "k"}, "/deduplication_key"),
    *(
        ({field: "x"}, f"/{field}")
        for field in ("id", "submittedAt", "supersedes", "supersededByOutcomeId", "digest")
    ),
]


@pytest.fixture
def body(reference):
    yield build_submission(reference)
    assert not ExecutionOutcome.objects.exists()
    assert PendingEvent.objects.count() == 1  # The creation of the reference.


def test_each_invalid_field_has_a_pointer(body, shipper):
    summaries = [
        get_error_summary(shipper.submit(json.dumps(body | fields))) for fields, _ in INVALID_FIELDS
    ]

    assert [(*summary[:2], set(summary[2:])) for summary in summaries] == [
        (422, "validation-failed", {pointer}) for _, pointer in INVALID_FIELDS
    ]


def test_all_invalid_fields_are_listed_without_their_values(body, shipper):
    invalid_fields = {
        "status": "secret-1",
        "deduplicationKey": "secret-2\0",
        **build_planned_range("secret-3"),
    }

    response = shipper.submit(body | invalid_fields)

    pointers = get_error_summary(response)[2:]
    assert sorted(pointers) == ["/deduplicationKey", START_POINTER, "/status"]
    assert "secret" not in response.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a":1e999}', (422, "validation-failed", "/routeObservations/a")),
        ('{"a":' + "9" * 5000 + "}", (422, "validation-failed", "/routeObservations/a")),
        ('{"a":1,"a":2}', (422, "validation-failed", "/routeObservations")),
        ('{"a":NaN}', (400, "malformed-json")),
        ('{"a":1,}', (400, "malformed-json")),
        ('{"a":' * 32 + "1" + "}" * 32, (400, "malformed-json")),
        ("[" * 100_000, (400, "malformed-json")),
        ('{"a":"' + "x" * 256 * 1024 + '"}', (413, "payload-too-large")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_json_that_cannot_be_stored_exactly_is_rejected(body, shipper, text, expected):
    response = shipper.submit(json.dumps(body)[:-1] + f',"routeObservations":{text}}}')

    assert get_error_summary(response) == expected


@pytest.mark.parametrize(
    ("content", "status"),
    [(b"", 400), (b"\xff\xfe{\0}\0", 400), (b'{"a":"\xe9"}', 400), (b"[]", 422), (b"null", 422)],
)
def test_body_must_be_a_utf8_json_object(body, shipper, content, status):
    assert get_error_summary(shipper.submit(content))[0] == status


@pytest.mark.parametrize(
    "content_type",
    ["", "text/plain", "application/x-www-form-urlencoded", "application/json; charset=latin-1"],
)
def test_other_media_types_are_rejected(body, shipper, content_type):
    response = shipper.http.post(
        "/execution-outcomes", content=json.dumps(body), headers={"Content-Type": content_type}
    )

    assert get_error_summary(response) == (415, "unsupported-media-type")


@pytest.mark.parametrize("path", ["/execution-outcomes/", "/execution-outcomes/1", "/nothing"])
def test_unknown_path_returns_a_problem(shipper, path):
    assert get_error_summary(shipper.get(path)) == (404, "not-found")


def test_body_with_bom_crlf_and_unicode_is_accepted(reference, shipper):
    nested = json.loads('{"a":' * 31 + '"  Zürich 東京\\r\\n"' + "}" * 31)
    across_dst_change = build_planned_range(
        "2026-11-01T01:45:00-04:00", end="2026-11-01t01:15:00-05:00"
    )
    body = build_submission(reference, routeObservations=nested, **across_dst_change)
    file_text = json.dumps(body, indent="\t", ensure_ascii=False).replace("\n", "\r\n") + "\r\n"

    response = shipper.http.post(
        "/execution-outcomes",
        content=file_text.encode("utf-8-sig"),
        headers={"Content-Type": "Application/JSON; charset=UTF-8", "Accept": "text/html"},
    )

    assert response.json()["routeObservations"] == nested
    assert response.json()["plannedTimeRange"] == {
        "start": "2026-11-01T05:45:00Z",
        "end": "2026-11-01T06:15:00Z",
    }


def test_server_rejects_oversized_headers(serve):
    url = f"http://127.0.0.1:{serve().port}/healthz"

    responses = [httpx.get(url, headers={"Cookie": "c" * kib * 1024}) for kib in (60, 160)]

    assert [response.status_code for response in responses] == [200, 431]
