"""A pooler that loses its server sends two errors for one command. That is an outage, not a bug."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from django.db import connection

from broker.core.db.replicated_commit import ReplicationAwareConnection
from tests.support.loopback import relay_bytes


def build_fatal_message(sqlstate):
    fields = b"SFATAL\0VFATAL\0C%b\0Mterminating connection\0\0" % sqlstate
    return b"E" + struct.pack("!I", len(fields) + 4) + fields


def relay_session_until_command(listener, server_path, command):
    """Relay one session, and answer `command` as PgBouncer does when its server shuts down."""
    with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as server:
        server.connect(server_path)
        relay_bytes(client, server, until=command)
        client.sendall(build_fatal_message(b"57P01") + build_fatal_message(b"08P01"))


@pytest.mark.parametrize("command", [b"BEGIN", b"COMMIT"])
def test_two_errors_for_one_command_are_an_operational_error(db, command):
    params = connection.get_connection_params()
    server_path = f"{params['host']}/.s.PGSQL.{params['port']}"

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(relay_session_until_command, listener, server_path, command)
        address = {"host": "127.0.0.1", "port": listener.getsockname()[1], "sslmode": "disable"}
        session = ReplicationAwareConnection.connect(**params | address)

        with pytest.raises(psycopg.OperationalError), session:
            session.execute("SELECT 1")

    assert session.closed
