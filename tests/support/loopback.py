"""A scriptable HTTP server on loopback, which can simulate the failures of real servers."""

import contextlib
import json
import selectors
import socket
import struct
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest


@dataclass
class ReceivedRequest:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))


def respond_with(status=200, body=b"", **headers):
    """Return a behaviour that sends this response. A `body` that is not bytes is sent as JSON.

    A behaviour is a function that takes the request handler, and writes or fails to write a
    response.
    """
    content = body if isinstance(body, bytes) else json.dumps(body).encode()

    def handle(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(content)

    return handle


def respond_raw(content):
    return lambda handler: handler.wfile.write(content)


def block_forever(handler):
    handler.server.closing.wait()


def reset_connection(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(handler.connection.detach())


def stream_forever(prefix):
    """Return a behaviour that writes `prefix`, then one byte every 20 ms without end."""

    def handle(handler):
        handler.wfile.write(prefix)
        while not handler.server.closing.wait(0.02):
            handler.wfile.write(b"x")

    return handle


def redirect_to_itself(handler):
    respond_with(307, Location=handler.path)(handler)


def relay_bytes(client, server, *, until=None):
    """Relay between two sockets until one closes, or until `client` sends the bytes `until`."""
    with selectors.DefaultSelector() as selector:  # select() fails from descriptor 1024.
        selector.register(client, selectors.EVENT_READ, server)
        selector.register(server, selectors.EVENT_READ, client)
        while chunk := (key := selector.select()[0][0]).fileobj.recv(65536):
            if until and key.fileobj is client and until in chunk:
                return
            key.data.sendall(chunk)


def tunnel_to(server):
    """Return a behaviour that accepts any CONNECT request, and relays its bytes to `server`."""

    def handle(handler):
        with socket.create_connection(server.server_address) as upstream:
            handler.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            relay_bytes(handler.connection, upstream)

    return handle


class Gate:
    """A behaviour that blocks until `open()` is called, and then runs the behaviour `then`."""

    def __init__(self, then):
        self.then = then
        self.reached = threading.Event()
        self._opened = threading.Event()

    def __call__(self, handler):
        self.reached.set()
        self._opened.wait(60)
        self.then(handler)

    def open(self):
        self._opened.set()


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.calls.append(call := ReceivedRequest(self.command, self.path, headers, body))
        with contextlib.suppress(OSError):
            self.server.script(call)(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = handle_any

    def log_message(self, *_):
        pass


class BackgroundServer(ThreadingHTTPServer):
    """Serves a free loopback port in a thread, from `__init__` until `stop`.

    `serve_forever` would have to poll every few milliseconds in order to stop as quickly.
    """

    request_queue_size = 128
    timeout = 0

    def __init__(self, handler_class, tls):
        super().__init__(("127.0.0.1", 0), handler_class)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.closing = threading.Event()
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._thread = threading.Thread(target=self._serve_until_stopped, daemon=True)
        self._thread.start()

    def _serve_until_stopped(self):
        with selectors.DefaultSelector() as selector, self._stop_reader, self._stop_writer:
            selector.register(self, selectors.EVENT_READ)
            selector.register(self._stop_reader, selectors.EVENT_READ)
            while all(key.fileobj is self for key, _ in selector.select()):
                self.handle_request()

    def handle_error(self, *_):
        """Ignore errors: the broker closes the connection on slow or oversized responses."""

    def stop(self):
        if not self.closing.is_set():
            self.closing.set()
            self._stop_writer.send(b"x")
            self._thread.join()
            self.server_close()


class LoopbackServer(BackgroundServer):
    """`script` maps a `ReceivedRequest` to a behaviour. `calls` lists the received requests."""

    def __init__(self, script, tls=None):
        self.script, self.calls = script, []
        super().__init__(_Handler, tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"


@pytest.fixture
def loopback():
    """A function that starts a `LoopbackServer` with a script. Each is stopped after the test."""
    started = []

    def start(script, **options):
        started.append(LoopbackServer(script, **options))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def dead_url():
    """The URL of a port that the test has bound, and on which nothing listens."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{sock.getsockname()[1]}"
