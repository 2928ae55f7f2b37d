"""Each organization gets a share of a server process, and cannot exhaust another's."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from broker.core import admission_control
from broker.core.admission_control import (
    BODY_MEMORY,
    LARGE_WORK,
    MIB,
    REQUESTS,
    RESPONSE_MEMORY,
    SMALL_WORK,
    Ticket,
)
from broker.core.problems import Problem
from outcomes.models import ExecutionOutcome
from tests.support.effects import build_cancel_body
from tests.support.loopback import Gate, respond_with
from tests.support.outcomes import OutcomeFactory, ReferenceFactory, build_submission
from tests.support.partner import get_error_summary
from tests.support.races import count_lock_waiters, hold_lock
from tests.support.raw_http import RawConnections, count_readable, format_head, read_response
from tests.support.waiting import wait_until

BATCH_PATH = "/execution-outcomes/batch"
RESOURCES = REQUESTS, BODY_MEMORY, RESPONSE_MEMORY, SMALL_WORK, LARGE_WORK


@contextmanager
def hold_resource(tenant, resource, amount):
    ticket = Ticket()
    ticket.admit(tenant)
    try:
        ticket.acquire(resource, amount)
        yield ticket
    finally:
        ticket.release()


def count_waiters(resource):
    return sum(map(len, resource.queues.copy().values()))


def build_large_submission(reference, size):
    return build_submission(reference, routeObservations={"trace": "x " * (size // 2)})


@pytest.fixture(autouse=True)
def _assert_nothing_leaks():
    before = [resource.total for resource in RESOURCES]
    yield
    assert [resource.total for resource in RESOURCES] == before
    assert not any(map(count_waiters, RESOURCES))


@pytest.fixture
def no_queueing(monkeypatch):
    monkeypatch.setattr(admission_control, "QUEUE_TIMEOUT_SECONDS", 0)


def test_large_work_is_granted_in_round_robin_order():
    requests = [("a", 2 * MIB)] * 3 + [("b", 7 * MIB), ("c", 2 * MIB), ("b", 8 * MIB)]
    granted = []

    def run_request(tenant, amount):
        with hold_resource(tenant, LARGE_WORK, amount):
            granted.append(tenant)

    with ThreadPoolExecutor(len(requests)) as pool, hold_resource("a", LARGE_WORK, 2 * MIB):
        for count, (tenant, amount) in enumerate(requests, 1):
            pool.submit(run_request, tenant, amount)
            wait_until(lambda expected=count: count_waiters(LARGE_WORK) == expected)

    assert granted[0] == "b"
    assert set(granted[1:3]) == {"a", "c"}
    assert granted[3:] == ["b", "a", "a"]


def test_each_busy_tenant_leaves_capacity_for_the_next():
    admitted = dict.fromkeys("abcd", 0)

    with ExitStack() as stack:
        for tenant in admitted:
            with pytest.raises(Problem, match="too many requests in flight"):  # noqa: PT012
                while True:
                    stack.enter_context(hold_resource(tenant, BODY_MEMORY, 1))
                    admitted[tenant] += 1

    assert admitted == {"a": 128, "b": 43, "c": 14, "d": 5}


@pytest.mark.usefixtures("no_queueing")
@pytest.mark.parametrize("resource", [BODY_MEMORY, SMALL_WORK, RESPONSE_MEMORY])
def test_exhausted_share_blocks_only_that_tenants_large_writes(
    reference, shipper, carrier, resource
):
    with hold_resource("shipper", resource, resource.share):
        rejected = shipper.submit(build_large_submission(reference, 10_000))
        effect = shipper.post("/effects", {"input": "x" * 10_000})
        assert not ExecutionOutcome.objects.exists()
        assert shipper.submit(build_submission(reference)).status_code == 201
        assert shipper.submit(b" " * 300_000).status_code == 413
        assert carrier.submit(build_large_submission(reference, 10_000)).status_code == 201

    assert get_error_summary(rejected) == get_error_summary(effect) == (503, "unavailable")
    assert rejected.headers["Retry-After"]


@pytest.mark.usefixtures("no_queueing")
def test_small_batch_is_charged_for_its_json_values(shipper, monkeypatch):
    """These 4 kB take as long to validate as 64 kB of records, and their response is 600 kB."""
    batch = {"items": [{}] * 1000}
    monkeypatch.setattr(SMALL_WORK, "capacity", 32 * 1024)

    assert get_error_summary(shipper.post(BATCH_PATH, batch)) == (503, "unavailable")
    assert shipper.post(BATCH_PATH, {"items": [{}] * 10}).status_code == 200


@pytest.mark.usefixtures("no_queueing")
def test_unread_responses_over_capacity_block_only_their_own_tenant(shipper, carrier):
    with hold_resource("shipper", RESPONSE_MEMORY, 1) as ticket:
        ticket.resize(RESPONSE_MEMORY, RESPONSE_MEMORY.capacity + 1)

        assert shipper.get("/execution-outcomes").status_code == 503
        assert carrier.get("/execution-outcomes").status_code == 200


@pytest.mark.usefixtures("no_queueing")
def test_list_pages_are_subject_to_admission_control(reference, shipper, carrier):
    paths = ["/execution-outcomes", "/execution-references", "/effects", "/events", "/webhooks"]
    paths.append(f"/execution-references/{reference.id}/outcomes")

    with hold_resource("shipper", SMALL_WORK, SMALL_WORK.share):
        assert {shipper.get(path).status_code for path in paths} == {503}
        assert {carrier.get(path).status_code for path in paths} == {200}


def test_bundle_and_large_batch_wait_for_other_large_work(reference, shipper, carrier):
    OutcomeFactory(reference=reference)
    batch = {"items": [build_large_submission(ReferenceFactory(), 200_000) for _ in range(2)]}

    with ThreadPoolExecutor(2) as pool, hold_resource("outsider", LARGE_WORK, 8 * MIB):
        bundle = pool.submit(shipper.get, f"/execution-references/{reference.id}/evidence")
        batch_response = pool.submit(carrier.post, BATCH_PATH, batch)
        wait_until(lambda: count_waiters(LARGE_WORK) == 2)
        assert carrier.submit(build_large_submission(reference, 10_000)).status_code == 201

    assert (bundle.result().status_code, batch_response.result().status_code) == (200, 200)


@pytest.mark.usefixtures("no_queueing")
def test_portal_pages_reports_and_exports_are_subject_to_admission_control(
    reference, shipper, support
):
    cookies = {"sessionid": support.cookies["sessionid"].value}
    portal = httpx.Client(base_url="http://localhost", transport=shipper.http._transport)
    portal.cookies.update(cookies)
    tenant = f"staff {support.user.pk}"
    chain_path = f"/admin/outcomes/executionreference/{reference.id}/"
    report_path = f"/admin/reports/{reference.id}/"
    export_path = "/admin/outcomes/executionreference/export.csv"

    with hold_resource(tenant, SMALL_WORK, SMALL_WORK.share):
        assert {portal.get(path).status_code for path in (chain_path, export_path)} == {503}
        shed_page = portal.get(chain_path).text
        assert ("The broker is busy" in shed_page, "database" in shed_page) == (True, False)
    with hold_resource("shipper", LARGE_WORK, MIB):
        assert "The request was queued" in portal.get(report_path, follow_redirects=True).text
    assert portal.get(report_path).status_code == 200
    with portal.stream("GET", export_path) as export:
        assert (REQUESTS.usage[tenant], SMALL_WORK.usage[tenant]) == (1, 0)
        assert str(reference.id).encode() in export.read()


def test_effect_that_waits_for_its_provider_holds_memory_but_no_work(billing, shipper):
    billing.replies = provider = Gate(respond_with(200))
    proposal = build_cancel_body() | {"input": {"subscriptionId": "sub-1", "note": "x" * 50_000}}

    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(shipper.post, "/effects", proposal)
        wait_until(lambda: billing.sent or response.done())
        memory, work = BODY_MEMORY.usage["shipper"], SMALL_WORK.usage["shipper"]
        provider.open()

    assert response.result().status_code == 201
    assert (memory > 50_000, work) == (True, 0)


def test_unread_response_counts_until_it_is_closed(reference, shipper):
    shipper.submit(build_large_submission(reference, 200_000))

    with shipper.http.stream("GET", "/execution-outcomes") as response:
        assert RESPONSE_MEMORY.usage["shipper"] == int(response.headers["Content-Length"]) > 200_000
        assert SMALL_WORK.usage["shipper"] == 0


def test_probes_and_other_partners_are_served_at_128_requests_in_flight(
    reference, shipper, carrier, serve
):
    server = serve()
    other_partner, other_body = carrier.connect_to(server), build_submission(ReferenceFactory())
    # Bodies that never arrive keep these requests in flight.
    head = format_head("POST", BATCH_PATH, token=shipper.token, content_length=100_000)

    with RawConnections(server.port) as connections:
        requests = connections.send(head, count=129)
        wait_until(lambda: count_readable(requests))
        shed = next(connection for connection in requests if count_readable([connection]))

        assert read_response(shed)[0] == 503
        assert httpx.get(f"{server.url}/healthz", trust_env=False).status_code == 200
        assert other_partner.submit(other_body).status_code == 201


def test_large_batch_does_not_block_other_partners_writes(reference, shipper, carrier, serve):
    server = serve()
    sender, other_partner = shipper.connect_to(server), carrier.connect_to(server)
    items = [build_large_submission(reference, 200_000) for _ in range(35)]
    chunks = [json.dumps({"items": items}).encode()]
    other_body = build_submission(ReferenceFactory())

    with ThreadPoolExecutor(1) as pool, hold_lock(reference):
        headers = {"Content-Type": "application/json"}
        batch = pool.submit(sender.http.post, BATCH_PATH, content=iter(chunks), headers=headers)
        wait_until(lambda: count_lock_waiters() or batch.done())
        assert other_partner.submit(other_body).status_code == 201

    assert [result["status"] for result in batch.result().json()["items"]] == [201] * 35
