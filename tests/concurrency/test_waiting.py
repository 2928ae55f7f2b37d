"""`Prefer: wait`: what ends a wait, and what a waiting request holds."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from broker.api.prefer import parse_wait_seconds
from broker.core import admission_control, feed, feed_watcher, suspension
from broker.core.admission_control import REQUESTS, SMALL_WORK, WAITS, Ticket
from broker.core.audit import record_entry
from broker.core.feed_watcher import EventMatcher, watcher
from broker.core.ids import generate_id
from broker.core.problems import Problem
from broker.core.services.partners import revoke_client
from reconciliation.recovery.durable import recover
from reconciliation.services.approvals import expire_due_approvals
from tests.reconciliation.approvals.support import backdate_expiry
from tests.support.approvals import create_pending_proposal, post_decision
from tests.support.effects import SUPPORT_1, EffectFactory, build_cancel_body, propose_cancel
from tests.support.events import RECORDED, emit_events
from tests.support.partner import SETUP_ACTOR, get_error_summary
from tests.support.waiting import wait_until

# A test that passes never waits this long: it expects a response within `TIMEOUT_SECONDS`.
WAIT = {"Prefer": "wait=60"}
TIMEOUT_SECONDS = 40


@pytest.fixture
def start_wait(db):
    """Send a request with `Prefer: wait=60` in a thread, and return its future once it waits."""

    def start_request(partner, path, body=None):
        count = len(watcher._waiters)
        future = pool.submit(
            partner.http.request, "POST" if body else "GET", path, json=body, headers=WAIT
        )
        wait_until(lambda: future.done() or len(watcher._waiters) > count)
        assert not future.done(), future.result().text
        return future

    with ThreadPoolExecutor(8) as pool:
        yield start_request
        watcher.stop()
    watcher.is_stopped = False
    wait_until(lambda: not watcher._is_polling)


def recover_effect(effect_id):
    return recover(effect_id, by=SUPPORT_1, reason="Billing is back.").effect


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("wait=10", 10),
        ("respond-async, WAIT = 007 ; x=y, wait=9", 7),
        ('a="b, wait=1", c="\\", wait=2";wait=3,, wait="4"', 4),
        ("wait=0", 0),
        ("wait=61", 60),
        ("wait=" + "9" * 5000, 60),
        *(
            (text, None)
            for text in ("", "wait, wait=5", "wait=-1", "wait=1.5", "await=1", "wait=٣")
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_prefer_header_follows_the_rfc_grammar(header, expected):
    assert parse_wait_seconds(header) == expected


def test_waiters_hold_no_slot_or_connection_and_wake_on_the_final_result(
    billing, shipper, start_wait
):
    billing.install(concurrency=1, organizations=["shipper"])
    billing.disable_records()
    body = build_cancel_body()
    proposal = start_wait(shipper, "/effects", body)
    [effect] = shipper.list("/effects")
    others = start_wait(shipper, f"/effects/{effect['id']}"), start_wait(shipper, "/effects", body)

    assert (REQUESTS.usage["shipper"], SMALL_WORK.total) == (3, 0)
    get_stats = connection.pool.get_stats
    wait_until(lambda: (stats := get_stats())["pool_available"] == stats["pool_size"])
    assert recover_effect(effect["id"])["outcome"] == "UNKNOWN"
    billing.enable_records()
    assert propose_cancel(shipper, "sub-2")["outcome"] == "COMMITTED"
    committed = recover_effect(effect["id"])

    responses = [future.result(TIMEOUT_SECONDS) for future in (proposal, *others)]
    assert [response.status_code for response in responses] == [201, 200, 200]
    assert [response.json() for response in responses] == [committed] * 3
    assert {response.headers["Preference-Applied"] for response in responses} == {"wait=60"}
    assert (committed["outcome"], len(billing.sent)) == ("COMMITTED", 2)
    assert (REQUESTS.total, WAITS.total) == (0, 0)


def test_timeout_returns_the_current_state_and_stops_the_poll(shipper, carrier):
    url = f"/effects/{EffectFactory().id}"

    response = shipper.http.get(url, headers={"Prefer": "wait=1"})

    assert response.json() == shipper.get(url).json()
    assert response.elapsed.total_seconds() >= 1
    assert response.headers["Preference-Applied"] == "wait=1"
    assert "Preference-Applied" not in shipper.get(url).headers
    assert carrier.http.get(url, headers=WAIT).status_code == 404
    wait_until(lambda: "feed-watcher" not in {thread.name for thread in threading.enumerate()})


@pytest.mark.parametrize("status", ["approved", "expired"])
def test_waiter_of_a_pending_approval_wakes_when_it_is_resolved(
    billing, shipper, start_wait, status
):
    proposal_id = create_pending_proposal(billing).id
    waiting = start_wait(shipper, f"/effects/{proposal_id}")

    if status == "approved":
        post_decision(shipper, {"id": proposal_id}).raise_for_status()
    else:
        backdate_expiry()
        expire_due_approvals()

    assert waiting.result(TIMEOUT_SECONDS).json()["approval"]["status"] == status


def test_feed_waiter_gets_its_organizations_next_event(shipper, carrier, start_wait):
    waiting = start_wait(shipper, "/events")
    assert SMALL_WORK.total == 0

    emit_events(carrier)
    emit_events(shipper, carrier, shared=True)

    page = waiting.result(TIMEOUT_SECONDS).json()
    assert [event["data"] for event in page["items"]] == [{"n": 0, "shared": True}]
    assert page == shipper.get("/events").json()


def test_filtered_waiter_skips_other_events(shipper, start_wait):
    subject, decided = generate_id(), "broker.effect.decided.v1"
    emit_events(shipper, type=decided)
    by_type = start_wait(shipper, f"/events?after=now&types={decided}")
    by_subject = start_wait(shipper, f"/events?after=now&subject={subject}")
    position = feed.get_last_event("shipper").position

    emit_events(shipper)
    wait_until(lambda: all(waiter.after > position for waiter in watcher._waiters.copy()))
    assert (by_type.done(), by_subject.done()) == (False, False)
    emit_events(shipper, type=decided, owner_id=subject)

    for future in (by_type, by_subject):
        assert [item["subject"] for item in future.result(TIMEOUT_SECONDS).json()["items"]] == [
            subject
        ]


def test_poll_wakes_only_the_waiters_that_an_event_matches(shipper, carrier):
    subject = generate_id()
    expected = {
        EventMatcher("shipper"): True,
        EventMatcher("shipper", (RECORDED,), subject): True,
        EventMatcher("shipper", ("other",)): False,
        EventMatcher("shipper", subject_id=generate_id()): False,
        EventMatcher("carrier", subject_id=subject): False,
    }
    emit_events(carrier, owner_id=subject)
    feed.assign_all_positions()
    waiters = [feed_watcher._Waiter(matcher, after=1) for matcher in expected]
    emit_events(shipper, owner_id=subject)

    feed_watcher._wake_matching_waiters([*waiters, feed_watcher._Waiter(EventMatcher("x"), 0)])

    assert {waiter.matcher: waiter.woken.is_set() for waiter in waiters} == expected


@pytest.mark.parametrize("status", [401, 503])
def test_revocation_or_suspension_during_a_wait_reveals_nothing_new(
    billing, shipper, start_wait, status
):
    billing.disable_records()
    proposal = start_wait(shipper, "/effects", build_cancel_body())
    [effect] = shipper.list("/effects")
    cursor = shipper.get("/events").json()["next"]
    paths = f"/effects/{effect['id']}", f"/events?after={cursor}"
    reads = [start_wait(shipper, path) for path in paths]

    if status == 401:
        revoke_client(shipper.client, by=SETUP_ACTOR, reason="Leaked.")
    else:
        suspension.start_suspension(record_entry(SETUP_ACTOR, "backup.restore", "backup", "b"))
    billing.enable_records()
    assert recover_effect(effect["id"])["outcome"] == "COMMITTED"

    assert [get_error_summary(read.result(TIMEOUT_SECONDS))[0] for read in reads] == [status] * 2
    response = proposal.result(TIMEOUT_SECONDS)
    assert (response.status_code, response.json()) == (201, effect)


def test_waiters_use_their_tenants_share_and_do_not_starve_writes(billing, shipper, carrier):
    tickets, waits = [], []

    def admit_request(tenant):
        (ticket := Ticket()).admit(tenant)
        tickets.append(ticket)
        return ticket

    try:
        for tenant in ["shipper"] * 100 + ["carrier"] * 60:
            waits.append(wait := admit_request(tenant).try_start_wait())
            assert wait.__enter__()

        refused = shipper.http.get("/events", headers=WAIT)
        assert (refused.json()["items"], refused.headers["Retry-After"]) == ([], "1")
        assert "Preference-Applied" not in refused.headers
        assert propose_cancel(shipper)["outcome"] == "COMMITTED"
        for tenant in ["shipper"] * 28 + ["carrier"] * 60:
            admit_request(tenant)
        with pytest.raises(Problem, match="too many requests"):
            admit_request("shipper")
    finally:
        for wait in waits:
            wait.__exit__(None, None, None)
        for ticket in tickets:
            ticket.release()


def test_waiter_with_a_body_is_refused_when_bodies_fill_half_the_share():
    (ticket := Ticket()).admit("shipper")
    memory, verdicts = admission_control.BODY_MEMORY, []
    for amount in (memory.share // 2, memory.share // 2 + 1):
        ticket.resize(memory, amount)
        with ticket.try_start_wait() as is_admitted:
            verdicts.append(is_admitted)
    ticket.release()

    assert verdicts == [True, False]


def test_server_wakes_on_another_process_result_and_ends_waits_on_shutdown(serve, billing, shipper):
    billing.disable_records()
    server = serve(BROKER_ACTIONS=billing.path)
    remote = shipper.connect_to(server)
    headers = [("Prefer", "respond-async"), *WAIT.items()]
    with ThreadPoolExecutor() as pool:
        first, second = (
            pool.submit(remote.http.post, "/effects", json=build_cancel_body(name), headers=headers)
            for name in ("sub-1", "sub-2")
        )
        wait_until(lambda: len(shipper.list("/effects", reason="verifier-unavailable")) == 2)
        billing.enable_records()
        recover_effect(shipper.list("/effects", subject="subscription:sub-1")[0]["id"])
        assert first.result(TIMEOUT_SECONDS).json()["outcome"] == "COMMITTED"
        assert not second.done()

        server.process.terminate()

        assert second.result(TIMEOUT_SECONDS).json()["outcome"] == "UNKNOWN"
    assert server.process.wait(TIMEOUT_SECONDS) == 0
