"""Clients that stall: they send part of a request, or do not read the response."""

import http.client
import select
import socket
from contextlib import ExitStack


def format_head(method, path, *, token=None, **headers):
    """Return a request line and headers. `content_length=5` becomes `content-length: 5`."""
    headers = {"host": "127.0.0.1", "content_type": "application/json"} | headers
    if token:
        headers["authorization"] = f"Bearer {token}"
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([f"{method} {path} HTTP/1.1", *lines, "", ""]).encode()


class RawConnections(ExitStack):
    """Connections to a loopback port, which stay open until the block ends."""

    def __init__(self, port):
        super().__init__()
        self._port = port

    def send(self, data, *, count=1):
        """Send `data` on each of `count` new connections, and return them."""
        return [self._connect_and_send(data) for _ in range(count)]

    def _connect_and_send(self, data):
        connection = self.enter_context(socket.socket())
        # With loopback's defaults, the kernel would buffer megabytes of an unread response.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1024)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", self._port))
        connection.sendall(data)
        return connection


def count_readable(connections):
    """Return how many of `connections` have a response, or were closed by the server."""
    poller = select.poll()
    for connection in connections:
        poller.register(connection, select.POLLIN)
    return len(poller.poll(0))


def read_response(connection):
    """Return the next response's status and body. Raises `IncompleteRead` if it is truncated."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()
