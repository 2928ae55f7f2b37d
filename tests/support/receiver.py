"""A partner's webhook endpoint, on loopback."""

import json
import time
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from tests.support.loopback import BackgroundServer


class ReceivedRequest(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes
    received_at: float

    @property
    def event(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = ReceivedRequest(self.path, dict(self.headers), body, time.monotonic())
        self.server.received.append(request)
        response = self.server.respond(request)
        if isinstance(response, bytes):
            self.wfile.write(response)
            self.close_connection = True
            return
        status, headers = response if isinstance(response, tuple) else (response, {})
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *args):
        pass


class Receiver(BackgroundServer):
    """Records requests. `respond(request)` returns a status, (status, headers), or raw bytes."""

    def __init__(self, respond=lambda _received: 204, *, tls=None):
        self.respond, self.received = respond, []
        super().__init__(_Handler, tls)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"

    def hang(self, _received):
        self.closing.wait()
        return b""

    def close(self):
        self.stop()

    @property
    def events(self):
        return [received.event for received in self.received]
