"""Breakpoints for another process, at the messages that it sends or waits for."""

import contextlib
import shutil
import socket
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from django.db import connection
from psycopg.conninfo import make_conninfo

from tests.support.database import get_database_url

TIMEOUT_SECONDS = 120


class Step(NamedTuple):
    operation: str
    """A statement's text, `provider` or `verifier`."""
    done: bool
    """False: the request is in transit. True: it was executed, and the response is in transit."""

    def __str__(self):
        return f"{'after' if self.done else 'before'} {' '.join(self.operation.split())[:120]}"

    @property
    def writes_result(self):
        return "INSERT INTO effect_result" in self.operation


class Breakpoint:
    """Blocks one message until it is released or dropped."""

    def __init__(self, matches):
        self.matches = matches
        self.reached = threading.Event()
        self.should_forward = False
        self.resumed = threading.Event()

    def wait(self):
        assert self.reached.wait(TIMEOUT_SECONDS), "the step was never reached"

    def release(self):
        self.should_forward = True
        self.resumed.set()

    def drop(self):
        self.resumed.set()


class DatabaseProxy:
    """A proxy for the test database. Mock servers report their steps to `record_step`."""

    def __init__(self):
        self.steps, self._breakpoints, self._lock = [], [], threading.Lock()
        settings = connection.settings_dict
        name = f".s.PGSQL.{settings['PORT']}"
        self._database = str(Path(settings["HOST"], name))
        self.socket_directory = tempfile.mkdtemp(prefix="proxy-")
        self.url = make_conninfo(get_database_url(), host=self.socket_directory)
        self._listener = socket.create_server(
            f"{self.socket_directory}/{name}", family=socket.AF_UNIX
        )
        threading.Thread(target=self._accept, daemon=True).start()

    def add_breakpoint(self, matches):
        """Return a breakpoint on the next step for which `matches(step)` is true."""
        self._breakpoints.append(point := Breakpoint(matches))
        return point

    def record_step(self, step):
        """Record `step`, block if it hits a breakpoint, and return whether to forward it."""
        with self._lock:
            self.steps.append(step)
            unreached = (point for point in self._breakpoints if not point.reached.is_set())
            if not (point := next((point for point in unreached if point.matches(step)), None)):
                return True
            point.reached.set()
        point.resumed.wait(TIMEOUT_SECONDS)
        return point.should_forward

    def close(self):
        for point in self._breakpoints:
            point.drop()
        _shut_down_socket(self._listener)
        shutil.rmtree(self.socket_directory)

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay_requests, args=[client], daemon=True).start()

    def _relay_requests(self, client):
        with client, socket.socket(socket.AF_UNIX) as server:
            server.connect(self._database)
            pending = []
            thread = threading.Thread(
                target=self._relay_responses, args=[server, client, pending], daemon=True
            )
            thread.start()
            with contextlib.suppress(OSError), client.makefile("rb") as stream:
                for message, statement in _iter_requests(stream):
                    if statement:
                        if not self.record_step(Step(statement, done=False)):
                            break
                        pending.append(statement)
                    server.sendall(message)
            _shut_down_socket(server)
            thread.join()

    def _relay_responses(self, server, client, pending):
        with contextlib.suppress(OSError):
            while chunk := server.recv(65536):
                if pending and not self.record_step(Step(pending.pop(), done=True)):
                    break
                client.sendall(chunk)
        _shut_down_socket(client)


def _shut_down_socket(peer):
    with contextlib.suppress(OSError):
        peer.shutdown(socket.SHUT_RDWR)


def _iter_requests(stream):
    """Yield PostgreSQL's frontend messages, each with the statement that it executes, if any."""
    prepared, last, header_size = {}, "", 4  # Only the first message has no type.
    while len(header := stream.read(header_size)) == header_size:
        body = stream.read(int.from_bytes(header[-4:]) - 4)
        first, second, *_ = [*body.decode(errors="replace").split("\0", 2), ""]
        statement = None
        match header[:-4]:
            case b"P":
                prepared[first] = second
            case b"B":
                statement = prepared[second]
            case b"Q":
                statement = first
        if statement == "COMMIT":
            statement = f"COMMIT of {last}"
        last, header_size = statement or last, 5
        yield header + body, statement
