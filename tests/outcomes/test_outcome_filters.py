"""`GET /execution-outcomes` by `ids`, by actual time, and by the reference's external reference."""

from broker.api.pagination import MAX_PAGE_BYTES
from broker.core.ids import generate_id
from tests.support.database import disable_triggers
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.partner import get_error_summary
from tests.support.query_cost import (
    build_clone_id_sql,
    capture_queries,
    clone_row,
    exceeds_row_budget,
)

PATH = "/execution-outcomes"


def format_day(day):
    return f"2026-03-{day:02}T00:00:00Z"


def create_record(start, end=None, **fields):
    actual = {"start": format_day(start), "end": end and format_day(end)}
    return str(OutcomeFactory(actualTimeRange=actual, **fields).id)


def list_ids(partner, **query):
    return [record["id"] for record in partner.list(PATH, **query)]


def test_ids_and_the_references_external_ref_select_visible_records(shipper, carrier, outsider):
    refs = [{"namespace": "tms", "id": "L-1"}]
    reference = ReferenceFactory(external_refs=refs)
    own = [str(OutcomeFactory(reference=reference).id) for _ in range(2)]
    unrelated = str(OutcomeFactory(externalExecutionRefs=refs).id)
    foreign = OutcomeFactory(
        reference=ReferenceFactory(between=[outsider, carrier], external_refs=refs)
    )

    ids = ",".join([unrelated, own[0].upper(), own[0], str(foreign.id), generate_id()])
    assert list_ids(shipper, ids=ids, limit=1) == [own[0], unrelated]
    assert list_ids(shipper, referenceExternalRef="tms:L-1", limit=1) == own
    assert list_ids(shipper, referenceExternalRef="tms:L-1", head="true") == own[1:]
    for invalid in ("7", f"{unrelated},", ",".join([unrelated] * 101)):
        assert get_error_summary(shipper.get(PATH, ids=invalid)) == (
            422,
            "validation-failed",
            "/ids",
        )


def test_actual_time_filters_page_in_time_order(shipper, carrier, outsider):
    late, long, tied = create_record(9, 10), create_record(2, 20), create_record(2, 3)
    unfinished = create_record(5, reference=ReferenceFactory(between=[shipper]))
    create_record(2, 3, reference=ReferenceFactory(between=[outsider, carrier]))
    OutcomeFactory()

    for limit in (1, 100):
        by_start = list_ids(shipper, actualStartAfter=format_day(1), limit=limit)
        assert by_start == [long, tied, unfinished, late]
        assert list_ids(shipper, actualEndAfter=format_day(3), limit=limit) == [late, long]
    assert list_ids(shipper, actualStartBefore=format_day(5), actualEndAfter=format_day(4)) == [
        long
    ]
    assert list_ids(shipper, actualStartAfter=format_day(1), actualEndBefore=format_day(10)) == [
        tied
    ]
    assert list_ids(shipper, actualEndAfter=format_day(1), ids=f"{late},{tied}") == [tied, late]
    cursor = shipper.get(PATH, actualStartAfter=format_day(1), limit=1).json()["next"]
    for query in ({}, {"actualEndAfter": format_day(1)}):
        assert shipper.get(PATH, after=cursor, **query).status_code == 422


def test_time_order_survives_the_page_size_limit(reference, shipper):
    large = {"reference": reference, "routeObservations": {"trace": "x" * 250_000}}
    ids = [create_record(day, **large) for day in range(12, 1, -1)]

    assert len(shipper.get(PATH, actualStartAfter=format_day(1)).content) <= MAX_PAGE_BYTES
    assert list_ids(shipper, actualStartAfter=format_day(1)) == ids[::-1]


def test_filters_do_not_scan_the_records_that_they_exclude(shipper, carrier):
    record = OutcomeFactory(status="completed")
    reference_id, time = build_clone_id_sql(1), "timestamptz '2020-01-01Z' + n * interval '1 hour'"
    with disable_triggers() as cursor:
        columns = {"deduplication_key": "'copy-' || n", "search_terms": "ARRAY['=tms:' || n]"}
        clone_row(cursor, record.reference, id=reference_id, exchange_id="n", **columns)
        columns = {"reference_id": reference_id, "actual_start": time, "actual_end": time}
        clone_row(cursor, record, id=build_clone_id_sql(2), **columns)
        cursor.execute("ANALYZE execution_reference, execution_outcome")
    after, before = "2020-04-01T00:00:00Z", "2020-06-01T00:00:00Z"
    cursor = shipper.get(PATH, actualEndAfter=after, limit=1000).json()["next"]

    for url in (
        f"{PATH}?ids={record.id}",
        f"{PATH}?referenceExternalRef=tms:4000",
        f"{PATH}?actualStartAfter={after}",
        f"{PATH}?actualEndBefore={before}",
        f"{PATH}?actualEndAfter={after}&after={cursor}",
        f"{PATH}?actualStartAfter={after}&actualEndBefore=2020-04-02T00:00:00Z",
        "/execution-references?exchangeId=4000",
    ):
        with capture_queries() as statements:
            assert shipper.get(url).json()["items"]
        assert not any(exceeds_row_budget(*statement) for statement in statements), url
