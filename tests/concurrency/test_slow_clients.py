"""Clients that stall, on a real server with no proxy."""

import json
import resource
import socket
import time
from http.client import IncompleteRead
from pathlib import Path

import httpx
import pytest

from tests.support.outcomes import ReferenceFactory, build_submission
from tests.support.raw_http import RawConnections, count_readable, format_head, read_response
from tests.support.waiting import wait_until

BATCH_PATH = "/execution-outcomes/batch"
MIB = 1024 * 1024
FORM = "application/x-www-form-urlencoded"


@pytest.fixture
def server(serve):
    """A server started under the usual soft limit of 1,024 open files."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        return serve()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))


@pytest.fixture
def connections(server):
    with RawConnections(server.port) as opened:
        yield opened


@pytest.fixture
def assert_others_are_served(server, carrier, reference, support):
    def assert_served():
        partner = carrier.connect_to(server)  # This requests a token.
        large = build_submission(reference, routeObservations={"trace": "x " * 100_000})
        assert partner.submit(build_submission(reference)).status_code == 201
        other = build_submission(ReferenceFactory(), routeObservations=large["routeObservations"])
        assert [result["status"] for result in partner.submit_batch(other, other)] == [201, 200]
        assert partner.get("/execution-references", limit=1).status_code == 200
        cookies = {"sessionid": support.cookies["sessionid"].value}
        with httpx.Client(
            base_url=server.url, cookies=cookies, trust_env=False, timeout=60
        ) as portal:
            assert portal.get("/admin/").status_code == 200
            assert portal.get("/healthz").status_code == 200

    return assert_served


def stall_uploads(connections, token):
    """Return three lists of connections: small bodies, large bodies, and those rejected at once."""

    def send_partial_requests(path, body_start=b"", *, count, **headers):
        return connections.send(format_head("POST", path, **headers) + body_start, count=count)

    large = send_partial_requests(BATCH_PATH, count=4, token=token, content_length=5 * MIB)
    small = [
        *send_partial_requests("/effects", b"{", count=200, token=token, content_length=100),
        *send_partial_requests("/effects", b"1\r\n{\r\n", count=50, transfer_encoding="chunked"),
        *send_partial_requests("/oauth/token", count=270, content_type=FORM, content_length=100),
        *send_partial_requests("/admin/login/", count=50, content_type=FORM, content_length=100),
    ]
    large_form = {"content_type": FORM, "content_length": MIB}
    return small, large, send_partial_requests("/admin/login/", count=270, **large_form)


def request_unread_pages(connections, partner):
    """Request 300 pages of 2 MiB. Return a function that lists those whose response has begun."""
    trace = {"trace": "x " * 120_000}
    partner.submit_batch(
        *(build_submission(ReferenceFactory(), routeObservations=trace) for _ in range(9))
    )
    head = format_head("GET", "/execution-outcomes", token=partner.token)
    pages = connections.send(head, count=300)

    def find_started():
        readable = [connection for connection in pages if count_readable([connection])]
        return [sock for sock in readable if sock.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"]

    wait_until(lambda: len(find_started()) > 1)
    return find_started


def get_server_send_queue_bytes(connection):
    """Return the bytes that Linux has queued at the server's end of the loopback `connection`."""
    ports = [f"{port:04X}" for _, port in (connection.getpeername(), connection.getsockname())]
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    queues = next(row[4] for row in rows if [row[1][-4:], row[2][-4:]] == ports)
    return int(queues.split(":")[0], 16)


def test_stalled_clients_block_no_other_client_and_time_out(
    shipper, outsider, server, connections, assert_others_are_served
):
    """One test has every kind of stall, so that their timeouts run at the same time."""
    find_started_pages = request_unread_pages(connections, shipper)
    status, body = read_response(find_started_pages()[0])
    assert (status, len(json.loads(body)["items"])) == (200, 8)
    connections.send(format_head("GET", "/openapi.json") * 20, count=270)
    connections.send(b"GET /events HTTP/1.1\r\nHost: 127.0", count=1100)
    small, large, rejected = stall_uploads(connections, outsider.token)

    assert_others_are_served()

    started_pages = find_started_pages()
    assert 0 < len(started_pages) < 30
    assert {read_response(connection)[0] for connection in rejected} == {400}
    responses = [read_response(connection) for connection in small]
    assert {(status, json.loads(body)["code"]) for status, body in responses} == {
        (408, "request-timeout")
    }
    assert 408 in {read_response(connection)[0] for connection in large[:2]}
    # The reader's own pages are served again once its unread ones have been aborted.
    reader = shipper.connect_to(server)
    wait_until(lambda: reader.get("/execution-outcomes", limit=1).is_success, timeout=120)
    with pytest.raises((IncompleteRead, ConnectionResetError)):  # noqa: PT012
        for connection in started_pages:
            read_response(connection)


def test_clients_with_blocking_io_get_their_responses(shipper, server):
    """One test has both directions, so that one server starts."""
    head = format_head("POST", BATCH_PATH, token="expired", content_length=8 * MIB)
    trace = {"trace": "x " * 120_000}
    shipper.submit_batch(
        *(build_submission(ReferenceFactory(), routeObservations=trace) for _ in range(8))
    )

    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        # As urllib does, send the whole body before reading a response that did not need it.
        connection.sendall(head + b" " * (8 * MIB))
        assert read_response(connection)[0] == 401

        # The gateway sees a slow reader's progress only if the kernel queues little for it.
        connection.sendall(format_head("GET", "/execution-outcomes", token=shipper.token))
        wait_until(lambda: count_readable([connection]))
        time.sleep(0.5)  # An upper bound cannot be waited for.
        assert get_server_send_queue_bytes(connection) < MIB // 4
        assert len(json.loads(read_response(connection)[1])["items"]) == 8


def test_upload_that_pauses_is_accepted(shipper, reference, connections):
    item = build_submission(reference, routeObservations={"trace": "x " * 100_000})
    body = json.dumps(item).encode()
    head = format_head("POST", "/execution-outcomes", token=shipper.token, content_length=len(body))

    [connection] = connections.send(head + body[:100_000])
    time.sleep(0.5)  # Longer than the interval at which deadlines are checked.
    connection.sendall(body[100_000:])

    status, response = read_response(connection)
    assert (status, json.loads(response)["routeObservations"]) == (201, item["routeObservations"])
