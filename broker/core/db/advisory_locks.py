"""The keys of PostgreSQL's advisory locks, all of which last until the transaction ends.

A key never changes, because two versions of the broker run together during an upgrade. Two locks
have no fixed key: each process draws a random one for its replication barrier, and the trigger
that rejects case variants of an id hashes the table's name and the id.
"""

from enum import IntEnum, unique

from broker.core import db


@unique
class LockKey(IntEnum):
    CHECKPOINT = 0x6F625F63
    EXPORT_FILTERS = 0x6F625F65
    FEED = 0x6F625F66  # Acquired by the SQL function `broker_position_events`.
    FORM_VERSION = 0x40CF18A6
    MIGRATION = 0x6F625F6D
    ORGANIZATION_ACCESS = 0x6F625F6F  # Acquired shared by the SQL function `broker_check_access`.
    RETENTION = 0x6F625F72  # Acquired by the SQL function `broker_lock_retention`.
    SEARCH_INDEX = 0x6F625F73  # Shared by the SQL function `broker_delete_search_entries`.
    STANDING_AUTHORITY = 0x6F625F61
    VIEW_LOG = 0x6F625F76


def acquire_advisory_lock(key: LockKey, name: str | None = None) -> None:
    """Wait for the lock `key` in the current transaction. Each `name` is a separate lock."""
    if name is None:
        db.execute_sql("SELECT pg_advisory_xact_lock(%s::bigint)", [key.value])
    else:
        db.execute_sql("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", [key.value, name])
