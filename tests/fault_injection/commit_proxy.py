"""A TCP proxy between the broker and its database, which can drop a connection at a commit."""

import asyncio
import threading
from collections import deque

COMMIT = b"COMMIT\0"
# Behind a pooler, the text of these is always sent. RESULT commits by itself; ADMISSION does not.
ADMISSION = b"INSERT INTO effect_recovery_record"
RESULT = b"INSERT INTO effect_result"


class _Interruption:
    def __init__(self, statement, after, preceded_by):
        self.statement, self.after, self.preceded_by = statement, after, preceded_by
        self.done = threading.Event()


class _DatabaseProtocol(asyncio.Protocol):
    """The database's side of one connection."""

    def __init__(self, peer=None):
        self.peer = peer
        self.pending_interruption = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if self.pending_interruption:
            self.interrupt(self.pending_interruption)
        else:
            self.peer.transport.write(data)

    def interrupt(self, interruption):
        self.transport.abort()
        interruption.done.set()

    def connection_lost(self, error):
        if self.peer:
            self.peer.transport.close()


class _BrokerProtocol(_DatabaseProtocol):
    def __init__(self, target, interruptions):
        super().__init__()
        self._target, self._interruptions = target, interruptions
        self._armed = None

    def connection_made(self, transport):
        super().connection_made(transport)
        transport.pause_reading()
        self._connecting = asyncio.ensure_future(self._connect())

    async def _connect(self):
        try:
            _, self.peer = await asyncio.get_running_loop().create_connection(
                lambda: _DatabaseProtocol(self), *self._target
            )
        except OSError:
            self.transport.abort()
        else:
            self.transport.resume_reading()

    def data_received(self, data):
        interruption = self._interruptions[0] if self._interruptions else None
        if interruption and interruption.preceded_by in data:
            self._armed = interruption
        if interruption and interruption is self._armed and interruption.statement in data:
            self._interruptions.popleft()
            if not interruption.after:
                return self.interrupt(interruption)
            self.peer.pending_interruption = interruption
        return super().data_received(data)


class CommitInterruptingProxy:
    """Runs on `host`, beside `target_port`, so that a partition hits the broker's own sockets."""

    def __init__(self, host, target_port):
        target, self.port = (host.address, target_port), target_port + 1
        self._interruptions = deque()
        self._loop = asyncio.new_event_loop()
        self._loop.call_soon(host.move_current_thread)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        opening = self._loop.create_server(
            lambda: _BrokerProtocol(target, self._interruptions), host.address, self.port
        )
        self._server = asyncio.run_coroutine_threadsafe(opening, self._loop).result()

    def interrupt(self, statement, *, after, preceded_by=b""):
        """Drop the next connection that sends `preceded_by` and then `statement`.

        With `after`, the statement runs and its response is dropped. Otherwise it never runs.
        """
        self._interruptions.append(interruption := _Interruption(statement, after, preceded_by))
        assert interruption.done.wait(120), f"{statement} was never sent"
