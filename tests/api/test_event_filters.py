"""`GET /events` with `types`, `subject`, `after=now` and `include=record`."""

from broker.api.pagination import MAX_PAGE_BYTES
from broker.core import feed
from broker.core.models import Event
from tests.support.database import disable_triggers
from tests.support.effects import EffectFactory
from tests.support.events import RECORDED, emit_events, read_feed
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.partner import Partner, get_error_summary
from tests.support.query_cost import capture_queries, clone_row, exceeds_row_budget
from tests.support.retention import create_expired_chain, dispose_of_targets

CREATED = "broker.execution-reference.created.v1"
DECIDED = "broker.effect.decided.v1"
PATHS = {
    "execution-outcome": "/execution-outcomes",
    "execution-reference": "/execution-references",
    "effect": "/effects",
}


def test_types_return_each_match_once_and_move_the_cursor_past_the_rest(shipper, carrier):
    for partners in ([shipper], [shipper, carrier], [carrier]) * 2:
        for type in (CREATED, DECIDED, RECORDED):
            emit_events(*partners, count=2, type=type)
    events, end = read_feed(shipper)
    expected = [event for event in events if event["type"] != RECORDED]

    for limit in (3, 16, 100):
        types = f"{DECIDED},{CREATED},{DECIDED}"
        assert read_feed(shipper, types=types, limit=limit) == (expected, end)
    emit_events(shipper)
    page = shipper.get("/events", types=DECIDED, after=end).json()
    assert page == {"items": [], "next": read_feed(shipper)[1]}
    assert page["next"] != end


def test_subject_matches_exactly_and_only_for_participants(relationship, shipper, outsider):
    first = OutcomeFactory(reference=ReferenceFactory(relationship=relationship))
    correction = OutcomeFactory(corrects=first)
    emit_events(outsider)
    events, end = read_feed(shipper)

    for id, count in ((first.id, 1), (correction.id, 1), (first.reference_id, 2)):
        expected = [event for event in events if event["subject"] == str(id)]
        assert read_feed(shipper, subject=str(id).upper(), limit=1) == (expected, end)
        assert len(expected) == count
        assert read_feed(outsider, subject=str(id))[0] == []
    assert read_feed(shipper, subject=str(first.reference_id), types=CREATED)[0] == events[:1]


def test_now_skips_what_is_committed_and_nothing_later(shipper):
    assert shipper.get("/events", after="now").json() == {"items": [], "next": "start"}
    emit_events(shipper, count=3)

    page = shipper.get("/events", after="now").json()
    emit_events(shipper, type=DECIDED)

    assert page["items"] == []
    assert [event["type"] for event in read_feed(shipper, page["next"])[0]] == [DECIDED]


def test_included_record_is_what_its_endpoint_returns(relationship, shipper, billing):
    disposed = create_expired_chain(relationship)
    dispose_of_targets(disposed)
    OutcomeFactory(corrects=OutcomeFactory(reference=ReferenceFactory(relationship=relationship)))
    EffectFactory(outcome="COMMITTED")

    events, end = read_feed(shipper, include="record")

    statuses = set()
    for event in events:
        response = shipper.get(f"{PATHS[event['type'].split('.')[1]]}/{event['subject']}")
        assert event["data"].pop("record") == (response.json() if response.is_success else None)
        statuses.add(response.status_code)
    assert (events, end) == read_feed(shipper)
    assert statuses == {200, 410}
    assert read_feed(shipper, subject=events[1]["subject"])[0] == [events[1]]


def test_page_of_large_records_ends_early_and_skips_none(reference, shipper):
    observations = {"trace": "x" * 250_000}
    records = [
        OutcomeFactory(reference=reference, routeObservations=observations) for _ in range(11)
    ]

    response = shipper.get("/events", include="record", types=RECORDED)
    rest, _ = read_feed(shipper, response.json()["next"], include="record", types=RECORDED)

    assert len(response.content) <= MAX_PAGE_BYTES
    events = response.json()["items"] + rest
    assert [event["data"]["record"]["id"] for event in events] == [str(r.id) for r in records]


def test_invalid_parameters_and_missing_scopes_are_named(reference, shipper):
    reader = Partner("shipper", scopes=["events:read", "outcomes:read"])

    for name, value in (("types", f"{CREATED},x"), ("subject", "7"), ("include", "records")):
        response = shipper.get("/events", **{name: value})
        assert get_error_summary(response) == (422, "validation-failed", f"/{name}")
    denied = reader.get("/events", include="record")
    assert get_error_summary(denied) == (403, "insufficient-scope")
    assert "effects:read, references:read" in denied.json()["detail"]
    assert reader.get("/events", include="record", types=RECORDED).status_code == 200


def test_filters_do_not_scan_the_events_that_they_exclude(shipper, outsider):
    emit_events(shipper)
    emit_events(outsider, type=CREATED)
    feed.assign_all_positions()
    with disable_triggers() as cursor:
        for offset, event in zip((10, 6000), Event.objects.all(), strict=True):
            clone_row(cursor, event, position=f"n + {offset}", owner_id="md5(n::text)::uuid")
        cursor.execute("ANALYZE event")
    emit_events(shipper, type=DECIDED)
    [rare], _ = read_feed(shipper, types=DECIDED)

    queries = [{"types": type} for type in (DECIDED, CREATED, RECORDED)]
    for query in (*queries, {"subject": rare["subject"]}):
        with capture_queries() as statements:
            shipper.get("/events", **query).raise_for_status()
        assert not any(exceeds_row_budget(*statement) for statement in statements), query
