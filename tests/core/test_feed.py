from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from broker.core import events, feed
from broker.core.ids import generate_id
from broker.core.jobs import is_job_runner_alive
from broker.core.models import Audience, Event, PendingEvent
from broker.core.startup import open_unpooled_connection
from tests.support.database import disable_triggers
from tests.support.events import build_event, emit_events, read_feed
from tests.support.partner import get_error_summary
from tests.support.races import call_and_disconnect
from tests.support.waiting import wait_until


def get_labels(items):
    return [event["data"]["label"] for event in items]


def test_pages_return_each_visible_event_once_and_in_order(shipper, carrier, outsider):
    emit_events(shipper, carrier, label="shared", count=3)
    emit_events(carrier, label="the carrier's own")
    emit_events(shipper, label="own", count=2)

    assert get_labels(read_feed(shipper, limit=2)[0]) == ["shared"] * 3 + ["own"] * 2
    assert get_labels(read_feed(carrier)[0]) == ["shared"] * 3 + ["the carrier's own"]
    assert outsider.get("/events").json() == {"items": [], "next": "start"}


def test_cursor_at_the_end_stays_valid(shipper):
    _, cursor = read_feed(shipper)
    emit_events(shipper, label="first")
    items, cursor = read_feed(shipper, cursor)

    assert get_labels(items) == ["first"]
    assert shipper.get("/events", after=cursor).json() == {"items": [], "next": cursor}


@pytest.mark.parametrize(("ending", "expected"), [("commit", ["slow"]), ("rollback", [])])
def test_slow_transaction_is_neither_skipped_nor_waited_for(shipper, ending, expected):
    with open_unpooled_connection() as slow:
        slow.execute(
            events.INSERT_EVENTS,
            events.build_insert_parameters([build_event(shipper, label="slow")]),
        )
        emit_events(shipper, label="quick")
        before, cursor = read_feed(shipper)
        getattr(slow, ending)()
    emit_events(shipper, label="last")

    assert get_labels(before) == ["quick"]
    assert get_labels(read_feed(shipper, cursor)[0]) == [*expected, "last"]


def test_concurrent_writes_and_position_assignment_lose_and_reorder_no_event(shipper, monkeypatch):
    monkeypatch.setattr(feed, "BATCH_SIZE", 7)
    owners = [generate_id() for _ in range(4)]

    def write(owner_id):
        for step in range(25):
            with transaction.atomic():
                emit_events(shipper, owner_id=owner_id, step=step)
            feed.assign_event_positions()

    seen, cursor = [], None
    with ThreadPoolExecutor(len(owners)) as pool, open_unpooled_connection() as unrelated:
        unrelated.execute("SELECT pg_current_xact_id()")
        writers = [pool.submit(call_and_disconnect, lambda o=o: write(o)) for o in owners]
        while not all(writer.done() for writer in writers):
            items, cursor = read_feed(shipper, cursor, limit=5)
            seen += items
        seen += read_feed(shipper, cursor)[0]
        [writer.result() for writer in writers]

    for owner_id in owners:
        assert [e["data"]["step"] for e in seen if e["subject"] == owner_id] == list(range(25))
    assert sorted(Event.objects.values_list("position", flat=True)) == list(range(1, 101))


def delete_events(*, after):
    with disable_triggers() as cursor:
        cursor.execute("DELETE FROM event WHERE position > %s", [after])


def test_cursor_lost_in_a_restore_is_rejected_even_if_its_position_is_reused(shipper):
    emit_events(shipper, label="kept")
    _, kept = read_feed(shipper)
    emit_events(shipper, label="lost")
    _, lost = read_feed(shipper, kept)
    delete_events(after=1)

    assert get_error_summary(shipper.get("/events", after=lost)) == (410, "cursor-lost")
    emit_events(shipper, label="new", count=2)
    assert get_error_summary(shipper.get("/events", after=lost)) == (410, "cursor-lost")
    assert get_labels(read_feed(shipper, kept)[0]) == ["new", "new"]


def test_cursor_survives_a_restore_in_which_its_event_is_pending(shipper):
    first = build_event(shipper, label="first")
    events.emit_events(first)
    _, cursor = read_feed(shipper)
    delete_events(after=0)
    events.emit_events(first, build_event(shipper, label="second"))

    assert get_labels(read_feed(shipper, cursor)[0]) == ["second"]


def test_cursor_of_another_organization_is_rejected(shipper, outsider):
    emit_events(shipper)

    assert get_error_summary(outsider.get("/events", after=read_feed(shipper)[1])) == (
        410,
        "cursor-lost",
    )


@pytest.mark.parametrize(
    "corrupt", [lambda c: c[:-1], lambda c: "B" + c[1:], lambda c: c + " ", lambda c: "é", len]
)
def test_malformed_cursor_is_rejected_with_the_reason(shipper, corrupt):
    emit_events(shipper)

    response = shipper.get("/events", after=corrupt(read_feed(shipper)[1]))

    assert get_error_summary(response) == (422, "validation-failed", "/after")
    assert "`next`" in response.json()["errors"][0]["detail"]


@pytest.mark.parametrize("after", [0, 20_000])
@pytest.mark.parametrize("reader", ["shipper", "carrier"])
def test_page_query_reads_few_blocks_for_any_position_and_reader(shipper, carrier, reader, after):
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO event (position, audience_id, owner_id, type, data,"
            " event_id, subject_id, occurred_at)"
            " SELECT n, CASE WHEN n = 30000 THEN %s ELSE %s END::uuid, %s, 't', repeat('x', 200),"
            " gen_random_uuid(), gen_random_uuid(), now()"
            " FROM generate_series(1, 30000) n; ANALYZE event",
            [Audience.compute_id(carrier.id), Audience.compute_id(shipper.id), generate_id()],
        )
        params = {"organization": reader, "after": after, "limit": 10}
        cursor.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {feed._READ_EVENTS_SQL}", params)
        plan = cursor.fetchone()[0][0]["Plan"]

    assert plan["Actual Rows"] == {"shipper": 10, "carrier": 1}[reader]
    assert plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] < 100


def test_server_with_no_jobs_and_no_reader_builds_no_backlog(shipper, serve):
    serve()
    emit_events(shipper)

    wait_until(lambda: not PendingEvent.objects.exists())
    assert Event.objects.count() == 1
    assert not is_job_runner_alive()
