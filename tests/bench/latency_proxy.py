"""A TCP proxy on loopback that adds the latency of a network, to handshakes too.

Bytes in each direction are delayed by half of `ROUND_TRIP_SECONDS`. The kernel accepts a
connection at once, so the client's bytes also wait until a TCP handshake would have completed.
"""

import asyncio
from collections import deque

ROUND_TRIP_SECONDS = 0.02


class _Endpoint(asyncio.Protocol):
    """One of the two sockets of a proxied connection. It forwards what it receives to `peer`."""

    def __init__(self, peer=None, *, handshake_seconds=0):
        self.peer, self._transport = peer, None
        self._loop = asyncio.get_running_loop()
        self._established_at = self._loop.time() + handshake_seconds
        self._in_transit = deque()

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self.peer.send_delayed(data, sent_at=max(self._loop.time(), self._established_at))

    def connection_lost(self, error):
        self.data_received(None)

    def send_delayed(self, data, *, sent_at):
        """Write `data` half a round trip after `sent_at`. None closes the socket instead."""
        self._in_transit.append(data)
        self._loop.call_at(sent_at + ROUND_TRIP_SECONDS / 2, self._deliver_next)

    def _deliver_next(self):
        if self._transport is None:  # The upstream socket is still connecting.
            self._loop.call_later(0.001, self._deliver_next)
        elif (data := self._in_transit.popleft()) is None:
            self._transport.close()
        elif not self._transport.is_closing():
            self._transport.write(data)


async def start_latency_proxy(port, upstream_port, *, backlog):
    """Return a server on `port` that forwards each connection to `upstream_port`."""
    loop, connect_tasks = asyncio.get_running_loop(), set()

    def accept_connection():
        client = _Endpoint(handshake_seconds=ROUND_TRIP_SECONDS)
        client.peer = _Endpoint(client)
        connect = loop.create_connection(lambda: client.peer, "127.0.0.1", upstream_port)
        connect_tasks.add(task := loop.create_task(connect))
        task.add_done_callback(connect_tasks.discard)
        return client

    return await loop.create_server(accept_connection, "127.0.0.1", port, backlog=backlog)
