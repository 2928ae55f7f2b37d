"""The HTTP client against real servers: what it sends, how often, and on which connection."""

import gzip
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pycurl
import pytest

from reconciliation.outbound import curl_options, deadlines, handle_pool, http
from reconciliation.outbound.deadlines import Deadline
from reconciliation.outbound.handle_pool import RETAINED_HANDLES
from tests.support import loopback as behaviours
from tests.support.certificates import CertificateAuthority
from tests.support.connections import create_connection, respond_with_client_port, send_request
from tests.support.effects import get_state, propose_cancel
from tests.support.loopback import respond_raw, respond_with
from tests.support.machine import ROOT
from tests.support.waiting import wait_until


def close_connection(handler):
    handler.close_connection = True


def read_client_port(connection):
    return send_request(connection, "GET", reuse=True).body


@pytest.fixture
def server(loopback):
    return loopback(lambda _call: respond_with_client_port)


def test_reads_share_a_connection_and_each_dispatch_has_its_own(server):
    connection, other_connection = create_connection(server.url), create_connection(server.url)

    ports = [send_request(connection, reuse=reuse).body for reuse in (False, True) * 3]

    assert len(set(ports[1::2])) == 1
    assert len({*ports, read_client_port(other_connection)}) == 5


@pytest.mark.parametrize("failure", [close_connection, behaviours.reset_connection])
@pytest.mark.parametrize(("method", "body"), [("GET", None), ("POST", b"{}")])
def test_only_a_read_is_resent_when_its_connection_dies(server, failure, method, body):
    connection = create_connection(server.url)
    read_client_port(connection)
    send_request(connection)
    server.script = lambda _call: failure

    for reuse, expected_count in [(False, 1), (True, 2)]:
        server.calls.clear()
        with pytest.raises(http.RequestInterruptedError):
            send_request(connection, method, body=body, reuse=reuse)
        assert len(server.calls) == expected_count


def test_a_resend_is_refused_even_if_libcurl_reuses_a_connection(server, monkeypatch):
    monkeypatch.setitem(curl_options.NEW_CONNECTION_OPTIONS, pycurl.FRESH_CONNECT, False)
    monkeypatch.setitem(curl_options.NEW_CONNECTION_OPTIONS, pycurl.FORBID_REUSE, False)
    monkeypatch.setattr(curl_options, "_format_headers", lambda _headers: [])
    connection = create_connection(server.url)
    assert send_request(connection).body == send_request(connection).body
    server.script = lambda _call: close_connection

    with pytest.raises(http.RequestInterruptedError, match="aborted"):
        send_request(connection)

    assert len(server.calls) == 3


def test_an_effect_is_sent_once_when_a_precondition_left_a_connection_open(billing, shipper):
    billing.provider.script = lambda call: (
        respond_with_client_port if call.method == "GET" else close_connection
    )
    billing.install(precondition={"connection": "billing", "path": "/", "holds": "status == 200"})

    assert get_state(propose_cancel(shipper)) == ("UNKNOWN", "absence-not-final")
    assert [call.method for call in billing.sent] == ["GET", "DELETE"]


def test_a_verifier_reuses_its_connection(billing, shipper):
    ports = []

    def record_port(handler):
        ports.append(handler.client_address[1])
        respond_with_client_port(handler)

    billing.records_response = record_port
    for subscription in "ab":
        propose_cancel(shipper, subscription)

    assert ports == [ports[0]] * 2


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (417, {}),
        (401, {"WWW-Authenticate": 'Digest realm="a", nonce="b", Negotiate, NTLM, Basic'}),
        (407, {"Proxy-Authenticate": 'Basic realm="a"'}),
        (307, {"Location": "/elsewhere"}),
        (421, {}),
        (503, {"Retry-After": "0"}),
    ],
)
def test_no_status_causes_a_second_request(loopback, status, headers):
    server = loopback(lambda _call: respond_with(status, **headers))
    connection = create_connection(server.url, headers={"Expect": "100-continue"})
    body = bytes(range(256)) * 8192

    assert send_request(connection, body=body).status == status
    [call] = server.calls
    assert call.body == body
    assert "expect" not in call.headers


def test_nothing_is_added_from_the_environment_or_an_earlier_request(
    loopback, monkeypatch, tmp_path
):
    server = loopback(lambda _call: respond_with(**{"Set-Cookie": "a=b"}))
    (tmp_path / ".netrc").write_text("default login user password secret\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    proxy = loopback(lambda _call: respond_with(502))
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, proxy.url)
    connection = create_connection(server.url)

    send_request(connection, "PUT", headers={"X-First": "1"}, body=b"first")
    send_request(connection, headers={"X-Empty": "", "Accept": "text/xml"}, body=b"")
    send_request(connection, "DELETE")

    assert server.calls[1].headers == {
        "host": server.url.removeprefix("http://"),
        "user-agent": "outcome-broker",
        "accept": "text/xml",
        "accept-encoding": "identity",
        "connection": "close",
        "content-length": "0",
        "x-empty": "",
    }
    assert "content-length" not in server.calls[2].headers


def test_a_declared_proxy_tunnels_plain_http_despite_no_proxy(server, loopback, monkeypatch):
    proxy = loopback(lambda _call: behaviours.tunnel_to(server))
    monkeypatch.setenv("no_proxy", "*")
    connection = create_connection(server.url, proxy=proxy.url)

    assert read_client_port(connection) == read_client_port(connection)
    assert [call.method for call in proxy.calls] == ["CONNECT"]
    assert [call.target for call in server.calls] == ["/", "/"]


def test_a_read_resent_through_a_proxy_has_the_servers_headers(server, loopback):
    proxy = loopback(lambda _call: behaviours.tunnel_to(server))
    connection = create_connection(server.url, proxy=proxy.url)
    read_client_port(connection)
    responses = iter([close_connection, respond_with(200, [], Age="600")])
    server.script = lambda _call: next(responses)

    assert send_request(connection, "GET", reuse=True).headers.get("age") == "600"
    assert len(proxy.calls) == 2


def test_a_proxy_challenge_is_not_answered(server, loopback):
    proxy = loopback(lambda _call: respond_with(407, **{"Proxy-Authenticate": 'Basic realm="a"'}))
    connection = create_connection(server.url, proxy=proxy.url.replace("//", "//user:secret@"))

    with pytest.raises(http.ConnectError, match="407") as raised:
        send_request(connection)

    assert (len(proxy.calls), server.calls) == (1, [])
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "target", ["/a/../b/./c//d", "/%2e%2e/%2f%41", "/[1-3]/{a,b}?c[]=1+2&&d", "/a;b=c?d=../e"]
)
def test_the_target_is_sent_as_written(server, target):
    send_request(create_connection(server.url), path=target)

    assert [call.target for call in server.calls] == [target]


@pytest.mark.parametrize(
    "options",
    [
        {"method": "GET / HTTP/1.1\r\n"},
        {"path": "/a\r\nX: y"},
        {"path": "/a b"},
        {"path": "a"},
        {"headers": {"x": "a\r\nY: b"}},
        {"headers": {"x: a\r\ny": "b"}},
        {"headers": {"Content-Length": "0"}},
    ],
)
def test_http_syntax_in_a_request_part_is_refused(server, options):
    with pytest.raises(http.ConnectError):
        send_request(create_connection(server.url + "/base"), **options)

    assert server.calls == []


def test_head_does_not_wait_for_a_body(loopback):
    def send_headers(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n")
        behaviours.block_forever(handler)

    server = loopback(lambda _call: send_headers)

    response = send_request(create_connection(server.url), "HEAD", reuse=True)

    assert response == http.Response(200, b"", headers={"content-length": "5"})


def test_headers_are_those_of_the_final_response(loopback):
    content = (
        b"HTTP/1.1 103 Early Hints\r\nLink: </hint>\r\n\r\n"
        b"HTTP/1.1 200 OK\r\nA: 1\r\na: \xe9\r\nB: x\r\n y\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"2\r\nok\r\n0\r\nAge: 9\r\n\r\n"
    )

    response = send_request(create_connection(loopback(lambda _call: respond_raw(content)).url))

    headers = {"a": "1, é", "b": "x y", "transfer-encoding": "chunked"}
    assert response == http.Response(200, b"ok", headers=headers)


@pytest.mark.parametrize(
    "content",
    [
        b"HTTP/1.1 200 OK\r\n",
        b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 5000\r\n\r\n" + b"x" * 4999,
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 1\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
        b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 100_000 + b"\r\n",
        b"not HTTP\r\n\r\n",
    ],
    ids=lambda content: content[:60],
)
def test_an_incomplete_or_malformed_response_is_an_interruption(loopback, content):
    server = loopback(lambda _call: respond_raw(content))

    with pytest.raises(http.RequestInterruptedError):
        send_request(create_connection(server.url))

    assert len(server.calls) == 1


@pytest.mark.parametrize(("size", "truncated"), [(1024, False), (1025, True), (500_000, True)])
def test_a_body_is_limited_with_or_without_gzip(loopback, size, truncated):
    body = b"x" * size
    compressed = respond_with(200, gzip.compress(body), **{"Content-Encoding": "gzip"})
    server = loopback(lambda call: compressed if call.query else respond_with(200, body))

    for path in ("/", "/?gzip=1"):
        response = send_request(create_connection(server.url), path=path)
        assert (response.body, response.truncated) == (b"x" * 1024, truncated)


def test_concurrent_reads_get_their_own_responses_and_surplus_connections_expire(
    loopback, monkeypatch
):
    thread_count, has_expired = RETAINED_HANDLES + 4, threading.Event()
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _seconds: has_expired.wait(30))
    monkeypatch.setattr(handle_pool, "time", clock)
    barrier, sockets = threading.Barrier(thread_count, timeout=30), []

    def echo_path(handler):
        sockets.append(handler.connection)
        barrier.wait()
        handler.protocol_version, handler.close_connection = "HTTP/1.1", False
        respond_with(200, handler.path.encode())(handler)

    connection = create_connection(loopback(lambda _call: echo_path).url)
    paths = [f"/{index}" for index in range(thread_count)]

    def read_path(path):
        return send_request(connection, path=path, reuse=True).body.decode()

    with ThreadPoolExecutor(thread_count) as threads:
        for _ in range(2):
            assert list(threads.map(read_path, paths)) == paths

    assert len(set(sockets)) == thread_count
    has_expired.set()
    wait_until(lambda: sum(sock.fileno() != -1 for sock in set(sockets)) == RETAINED_HANDLES)


FORK_SCRIPT = """
import os, sys
from tests.support.connections import create_connection, send_request
connection = create_connection(sys.argv[1], ca_file=sys.argv[2])
def print_port():
    print(send_request(connection, "GET", reuse=True).body.decode(), flush=True)
print_port()
if os.fork():
    os.wait()
print_port()
"""


def test_a_forked_child_neither_uses_nor_closes_the_parents_connection(loopback, tmp_path):
    authority = CertificateAuthority(tmp_path)
    server = loopback(lambda _call: respond_with_client_port, tls=authority.create_server_context())

    output = subprocess.check_output(
        [sys.executable, "-c", FORK_SCRIPT, server.url, authority.ca_file],
        cwd=ROOT,
        env=os.environ | {"DJANGO_SETTINGS_MODULE": "tests.support.settings"},
    )

    before_fork, in_child, after_child_exit = output.split()
    assert before_fork == after_child_exit != in_child


def test_nothing_is_written_if_the_deadline_expires_while_connecting(server, loopback, monkeypatch):
    """The clock advances as it does when the machine is suspended, which libcurl's does not."""
    clock = deadlines.get_monotonic_time

    def advance_clock(_call):
        monkeypatch.setattr(deadlines, "get_monotonic_time", lambda: clock() + 30.5)
        return behaviours.tunnel_to(server)

    with pytest.raises(http.DeadlineExceededError):
        send_request(create_connection(server.url, proxy=loopback(advance_clock).url))

    assert server.calls == []


def test_a_large_body_is_not_completed_after_the_deadline(monkeypatch):
    body, clock = bytes(32 * 2**20), deadlines.get_monotonic_time

    def advance_clock_then_read(listener):
        with listener.accept()[0] as sock, sock.makefile("rb") as stream:
            stream.readline()
            monkeypatch.setattr(deadlines, "get_monotonic_time", lambda: clock() + 60)
            return len(stream.read(len(body)))

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        received_size = thread.submit(advance_clock_then_read, listener)
        connection = create_connection(f"http://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(http.RequestInterruptedError):
            send_request(connection, body=body)

    assert received_size.result() < len(body)


def test_an_expired_deadline_opens_no_connection(server):
    with pytest.raises(http.DeadlineExceededError):
        send_request(create_connection(server.url), deadline=Deadline(0))

    assert server.calls == []


@pytest.mark.parametrize(
    ("stall_seconds", "expected"), [(60, http.ConnectError), (0, http.DeadlineExceededError)]
)
def test_a_handshake_timeout_is_the_servers_fault_unless_noticed_late(
    monkeypatch, stall_seconds, expected
):
    monkeypatch.setattr(http, "STALL_SECONDS", stall_seconds)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connection = create_connection(f"https://127.0.0.1:{listener.getsockname()[1]}")
        deadline = Deadline(2)  # It must not expire before the handshake starts.

        with pytest.raises(http.ConnectError, match=r"timed out|timeout") as raised:
            send_request(connection, deadline=deadline)

    assert (raised.type, deadline.is_expired) == (expected, True)
