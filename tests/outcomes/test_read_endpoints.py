from datetime import UTC, datetime

import pytest

from broker.api import pagination
from outcomes.models import ExecutionOutcome
from outcomes.selectors import read_history
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.partner import get_error_summary

PATH = "/execution-outcomes"


def make_timestamp(day):
    return datetime(2026, 3, day, tzinfo=UTC)


def get_ids(records):
    return [record["id"] if isinstance(record, dict) else str(record.id) for record in records]


def test_history_as_of_a_timestamp_shows_the_head_at_that_time(reference, shipper):
    first = OutcomeFactory(reference=reference, at=make_timestamp(1))
    beside = OutcomeFactory(reference=reference, status="planned", at=make_timestamp(3))
    second = OutcomeFactory(corrects=first, at=make_timestamp(5))
    history = f"/execution-references/{reference.id}/outcomes"

    past_records = shipper.list(history, asOf="2026-03-04T00:00:00Z")

    assert past_records == [first.as_json(), beside.as_json()]
    assert (past_records[0]["supersededByOutcomeId"], past_records[0]["resourceVersion"]) == (
        None,
        1,
    )
    assert get_ids(shipper.list(history, limit=2)) == get_ids([first, beside, second])
    assert shipper.list(history, asOf=second.submitted_at.isoformat()) == shipper.list(history)
    assert shipper.list(history, asOf="0001-01-01T00:00:00Z") == []
    assert len(shipper.http.get(f"{history}?asOf=2026-03-04T02:00:00+02:00").json()["items"]) == 2
    assert get_error_summary(shipper.get(history, asOf="today")) == (
        422,
        "validation-failed",
        "/asOf",
    )


def test_list_filters(reference, shipper):
    refs = [{"namespace": "tms", "id": "S-1"}]
    planned = OutcomeFactory(reference=reference, status="planned", at=make_timestamp(1))
    in_progress = OutcomeFactory(
        reference=reference, externalExecutionRefs=refs, at=make_timestamp(3)
    )
    other = OutcomeFactory(reference__between=["shipper", "warehouse"], at=make_timestamp(2))

    def list_ids(**query):
        return get_ids(shipper.list(PATH, **query))

    assert list_ids(limit=1) == get_ids([planned, other, in_progress])
    assert list_ids(executionReferenceId=str(reference.id).upper()) == get_ids(
        [planned, in_progress]
    )
    assert list_ids(status="planned") == get_ids([planned])
    assert list_ids(head="true") == get_ids([other, in_progress])
    assert list_ids(head="false") == get_ids([planned])
    assert list_ids(deduplicationKey=other.deduplication_key) == get_ids([other])
    assert list_ids(externalRef="tms:S-1") == get_ids([in_progress])
    assert list_ids(externalRef="wms:S-1") == []
    assert list_ids(submittedAfter=other.submitted_at.isoformat()) == get_ids([in_progress])
    assert list_ids(submittedBefore=other.submitted_at.isoformat(), status="inProgress") == []


def test_records_with_one_timestamp_are_each_listed_once(shipper):
    for _ in range(120):
        OutcomeFactory(at=make_timestamp(1))
    assert ExecutionOutcome.objects.values("submitted_at").distinct().count() == 1

    listed = get_ids(shipper.list(PATH, limit=50))

    assert len(listed) == len(set(listed)) == 120
    assert len(shipper.get(PATH).json()["items"]) == 100
    assert shipper.get(PATH, limit=120).json()["next"] is None


def test_relationship_member_sees_only_references_it_participates_in(
    relationship, shipper, carrier
):
    own = ReferenceFactory(between=[shipper], relationship=relationship)
    record = OutcomeFactory(reference=own)

    for path in (
        f"{PATH}/{record.id}",
        f"/execution-references/{own.id}",
        f"/execution-references/{own.id}/outcomes",
    ):
        assert shipper.get(path).status_code == 200
        assert get_error_summary(carrier.get(path)) == (404, "not-found")
    assert carrier.list(PATH, executionReferenceId=own.id) == []
    assert carrier.list(PATH, deduplicationKey=record.deduplication_key) == []
    assert carrier.list("/execution-references") == []


@pytest.mark.parametrize(
    ("query", "pointer"),
    [
        ("colour=red", "/colour"),
        ("status=done", "/status"),
        ("status=", "/status"),
        ("status=planned&status=completed", "/status"),
        ("head=maybe", "/head"),
        ("executionReferenceId=7", "/executionReferenceId"),
        ("externalRef=S-1", "/externalRef"),
        ("submittedAfter=2026-03-01", "/submittedAfter"),
        ("deduplicationKey=a%00b", "/deduplicationKey"),
        ("deduplicationKey=%ED%A0%80", "/deduplicationKey"),
        ("limit=0", "/limit"),
        ("limit=1001", "/limit"),
        ("limit=ten", "/limit"),
        ("after=nonsense", "/after"),
        ("after=%C3%A9", "/after"),
    ],
)
def test_invalid_query_parameter_is_rejected(shipper, query, pointer):
    assert get_error_summary(shipper.http.get(f"{PATH}?{query}")) == (
        422,
        "validation-failed",
        pointer,
    )


def test_detail_endpoints_reject_query_parameters(reference, shipper):
    record = OutcomeFactory(reference=reference)

    for path in (f"{PATH}/{record.id}", f"/execution-references/{reference.id}"):
        response = shipper.get(path, asOf="2026-03-04T00:00:00Z")
        assert get_error_summary(response) == (422, "validation-failed", "/asOf")


@pytest.mark.parametrize("page_bytes", [1, 7_000, 9_000])
def test_page_is_truncated_by_size_without_losing_items(shipper, monkeypatch, page_bytes):
    monkeypatch.setattr(pagination, "MAX_PAGE_BYTES", page_bytes)
    refs = [{"namespace": "é" * 250, "id": f"{number}" + "é" * 250} for number in range(3)]
    references = [ReferenceFactory(external_refs=refs) for _ in range(7)]
    records = [
        OutcomeFactory(reference=references[0], externalExecutionRefs=refs) for _ in range(7)
    ]
    history = f"/execution-references/{references[0].id}/outcomes"

    for path, items in {
        "/execution-references": references,
        PATH: records,
        history: records,
    }.items():
        assert 1 <= len(shipper.get(path).json()["items"]) <= max(1, page_bytes // 3000)
        assert get_ids(shipper.list(path)) == get_ids(items)
    assert len(read_history(str(references[0].id), shipper.id, limit=9, max_bytes=1)) == 2
