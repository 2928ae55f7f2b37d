"""Client I/O with deadlines, in place of the part of granian that calls a WSGI application.

granian's own blocks a thread on each read and write, with no timeout. This one uses the callback
methods that granian 3.0 has for gevent. No thread waits for a client, except for the rest of a
body over `BUFFER_BYTES`, which only an admitted tenant's request reads.
"""

import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any
from wsgiref.types import WSGIEnvironment

from granian.wsgi import impl
from granian.wsgi._impl import Response

from broker.core.jobs import start_polling_thread
from broker.core.problems import Problem
from broker.site.server.sockets import set_send_limits

# A body up to this size is read before the application runs, and a response is sent in one piece.
BUFFER_BYTES = 64 * 1024
# granian queues four frames for a connection, and keeps them after a response is aborted.
FRAME_BYTES = 16 * 1024
INITIAL_TIMEOUT_SECONDS = 10
MAX_TIMEOUT_SECONDS = 60
MIN_BYTES_PER_SECOND = 16 * 1024
MAX_PENDING_OPERATIONS = 1024
MAX_DISCARDED_BYTES = 32 * 1024 * 1024

# The deadline and the cancel function of each unfinished read and write, oldest first.
_pending: dict[_Operation, tuple[float, Callable[[], None]]] = {}


def install_gateway() -> None:
    """Call it in a worker, before granian starts to serve."""
    impl.ThreadingWSGIApp = _Gateway  # type: ignore[misc]
    start_polling_thread(_expire_operations, seconds=0.25)


def _expire_operations() -> None:
    """Cancel the operations that are past their deadline, or beyond `MAX_PENDING_OPERATIONS`."""
    now = time.monotonic()
    for index, (operation, (deadline, cancel)) in enumerate(reversed(_pending.copy().items())):
        if deadline < now or index >= MAX_PENDING_OPERATIONS:
            cancel()
            operation.finish(None)


class _Operation:
    """A read or write, which finishes once. A `Future` would add 4% to a submission's CPU time."""

    def __init__(self) -> None:
        self._results: list[Any] = []
        self._callbacks: list[Callable[[], object]] = []

    @property
    def is_done(self) -> bool:
        return bool(self._results)

    @property
    def result(self) -> Any:
        """The first argument of `finish`: an operation can finish while it is being cancelled."""
        return self._results[0]

    def finish(self, result: object) -> None:
        self._results.append(result)
        _pending.pop(self, None)
        self._run_callback()

    def call_when_done(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if self._results:
            self._run_callback()

    def _run_callback(self) -> None:
        try:
            callback = self._callbacks.pop()  # Atomic, so only one thread gets it.
        except IndexError:
            return
        callback()


class _Transfer:
    """One body. Waiting for the client uses up its timeout, and transferred bytes extend it."""

    _timeout: float = INITIAL_TIMEOUT_SECONDS

    def start_operation(self, start: Callable[..., Any], byte_count: int) -> _Operation:
        """Call `start(callback)`. The result is the callback's argument, or None on timeout."""
        operation, started_at = _Operation(), time.monotonic()

        def finish(result: object) -> None:
            change = byte_count / MIN_BYTES_PER_SECOND - (time.monotonic() - started_at)
            self._timeout = min(self._timeout + change, MAX_TIMEOUT_SECONDS)
            operation.finish(result)

        deadline = started_at + self._timeout
        if cancel := start(finish):
            _pending[operation] = deadline, cancel
            if operation.is_done:
                _pending.pop(operation, None)
        return operation


class _Input(_Transfer):
    """`wsgi.input`. Its `read` raises `request-timeout` if the client is too slow."""

    def __init__(self, stream: Any, *, is_complete: bool) -> None:
        self._stream, self._buffer, self.is_complete = stream, bytearray(), is_complete

    def start_read(self, size: int) -> _Operation:
        return self.start_operation(partial(self._stream._read_cb, size), size)

    def add_chunk(self, chunk: bytes) -> None:
        self._buffer += chunk
        self.is_complete = len(chunk) < BUFFER_BYTES

    def read(self, size: int) -> bytes:
        while len(self._buffer) < size and not self.is_complete:
            read, done = self.start_read(BUFFER_BYTES), threading.Event()
            read.call_when_done(done.set)
            done.wait()
            self.add_chunk(read.result or b"")
            if read.result is None:
                raise Problem("request-timeout")
        data, self._buffer = bytes(memoryview(self._buffer)[:size]), self._buffer[size:]
        return data

    readline = None  # Django looks it up, and does not call it.


class _Gateway(impl.ThreadingWSGIApp):
    """granian calls `on_request`, and each callback, in a thread of its pool."""

    def on_request(self, protocol: Any, scope: WSGIEnvironment) -> None:
        set_send_limits(MAX_TIMEOUT_SECONDS, BUFFER_BYTES)
        environ = self._environ | scope
        length = int(scope.get("CONTENT_LENGTH") or 0)
        size = BUFFER_BYTES if "HTTP_TRANSFER_ENCODING" in scope else length
        body = environ["wsgi.input"] = _Input(scope["wsgi.input"], is_complete=not size)

        def handle_first_read() -> None:
            if first_read.result is None:
                environ["broker.timed_out"] = True
            body.add_chunk(first_read.result or b"")
            self._respond(protocol, environ, body)

        if 0 < size <= BUFFER_BYTES:
            (first_read := body.start_read(size)).call_when_done(handle_first_read)
        else:
            self._respond(protocol, environ, body)

    def _respond(self, protocol: Any, environ: WSGIEnvironment, body: _Input) -> None:
        response = Response()  # type: ignore[no-untyped-call]
        try:
            chunks = self._inner(environ, response)
            if isinstance(chunks, list):
                protocol.response_bytes(response.status, response.headers, b"".join(chunks))
            else:
                writer = protocol._response_stream(response.status, response.headers)
                _resume_transfer(_write_frames(writer, chunks))
        except BaseException:
            protocol._close()
            raise
        # With `Expect`, a read could send `100 Continue`, and ask for a body that was refused.
        if body.is_complete or "HTTP_EXPECT" in environ:
            protocol._close()
        else:
            _resume_transfer(_discard_and_close(protocol, body))


def _discard_and_close(protocol: Any, body: _Input) -> Generator[_Operation]:
    """Read the rest of `body`, then end the request. Yields each read that waits for the client.

    Closing a socket with unread data resets it, so the client would lose its 401, 413 or 503.
    """
    try:
        for _ in range(MAX_DISCARDED_BYTES // BUFFER_BYTES):
            if not (read := body.start_read(BUFFER_BYTES)).is_done:
                yield read
            if len(read.result or b"") < BUFFER_BYTES:
                return
    finally:
        protocol._close()


def _write_frames(writer: Any, chunks: Any) -> Generator[_Operation]:
    """Send and close the iterable `chunks`. Yields each write that waits for the client."""
    transfer = _Transfer()

    def send(frame: bytes, callback: Callable[[bool], None]) -> Any:
        return writer.send(frame, partial(callback, True), partial(callback, False))

    try:
        with closing(chunks):
            for frame in _split_frames(chunks):
                write = transfer.start_operation(partial(send, frame), len(frame))
                if not write.is_done:
                    yield write
                if not write.result:
                    return
        writer.close()
    finally:
        writer.abort()  # Unless it was closed, the client sees that the body is incomplete.


def _split_frames(chunks: Iterable[bytes]) -> Generator[bytes]:
    for chunk in chunks:
        yield from (chunk[i : i + FRAME_BYTES] for i in range(0, len(chunk), FRAME_BYTES))


def _resume_transfer(operations: Generator[_Operation]) -> None:
    if operation := next(operations, None):
        operation.call_when_done(partial(_resume_transfer, operations))
