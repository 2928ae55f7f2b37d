"""PostgreSQL extensions in the broker's database.

The broker needs none, but administrators and hosting services add them for monitoring. Often only
a superuser may create them or read their tables, and that must not stop a backup or a restore.
"""

import logging
import re

import psycopg
from psycopg import errors

logger = logging.getLogger(__name__)

CREATE_EXTENSION = re.compile(rb"CREATE EXTENSION IF NOT EXISTS (.+) WITH SCHEMA .+;\n")
_CREATE_SCHEMA = re.compile(rb"\ACREATE SCHEMA (?=.+;\n\Z)")
_EXTENSION_TABLES = """
    SELECT format('"%s"."%s"', replace(nspname, '"', '""'), replace(relname, '"', '""'))
    FROM pg_extension
    JOIN pg_class ON pg_class.oid = ANY(extconfig)
    JOIN pg_namespace ON pg_namespace.oid = relnamespace
"""


def build_dump_options(session: psycopg.Connection) -> list[str]:
    """Return the pg_dump options that leave out the rows of extensions' own tables."""
    return [f"--exclude-table={pattern}" for (pattern,) in session.execute(_EXTENSION_TABLES)]


def allow_existing_schema(line: bytes) -> bytes:
    """Rewrite a dump's CREATE SCHEMA line: an extension's schema may be in the target already."""
    return _CREATE_SCHEMA.sub(b"CREATE SCHEMA IF NOT EXISTS ", line)


def create_extension_if_possible(session: psycopg.Connection, statement: re.Match[bytes]) -> None:
    """Run a CREATE_EXTENSION match in a savepoint, and only warn if the server refuses it.

    If the dump holds an object that needs the extension, the restore still fails on that object.
    """
    try:
        with session.transaction():
            session.execute(statement[0], prepare=False)
    except (
        errors.InsufficientPrivilege,
        errors.FeatureNotSupported,
        errors.UndefinedFile,
    ) as error:
        name, cause = statement[1].decode(), error.diag.message_primary
        logger.warning(
            "Extension %s was not restored; the broker does not need it: %s", name, cause
        )
