"""What `check --deploy` requires of the database server."""

import re
from typing import Any

import psycopg
from django.conf import settings
from django.core import checks

from broker.core.startup import open_unpooled_connection

# The wildcard, and the default application names of clients that stream WAL and cannot be promoted.
_UNSAFE_STANDBY_NAMES = {"*", "pg_receivewal", "pg_recvlogical"}
_STANDBY_NAME = re.compile(r'"((?:[^"]|"")*)"|([^\s,()"]+)')


def find_unsafe_standby_names(setting: str) -> list[str]:
    """Return the entries of `synchronous_standby_names` that can match a non-standby client."""
    names = {(quoted or bare).lower() for quoted, bare in _STANDBY_NAME.findall(setting)}
    return sorted(names & _UNSAFE_STANDBY_NAMES)


def check_standby_names(**_: Any) -> list[checks.CheckMessage]:
    if settings.BROKER_PRIVATE_DATABASE:
        return []
    try:
        with open_unpooled_connection() as connection:
            [(setting,)] = connection.execute("SHOW synchronous_standby_names")
    except psycopg.OperationalError as error:
        message = f"synchronous_standby_names could not be checked: {' '.join(str(error).split())}"
        return [checks.Warning(message, id="broker.W001")]
    return [
        checks.Error(
            f"synchronous_standby_names contains {name}, so a WAL receiver that cannot be promoted "
            "can confirm a commit. A failover could then lose it, and send an effect twice.",
            hint="List each standby by its cluster_name or application_name: 'ANY 1 (db1, db2)'.",
            id="broker.E001",
        )
        for name in find_unsafe_standby_names(setting)
    ]
