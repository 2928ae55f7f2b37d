"""Searching a real `pg_dump` of the test database for text."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from django.db import connection

from broker.site.postgres import binaries
from tests.support.database import get_database_url


def find_in_dump(terms: Iterable[str], cache_directory: Path) -> set[str]:
    """Return those of the lower-case `terms` that the dump holds, as text or as bytes."""
    program = binaries.find_pg_dump(cache_directory, server_major=connection.pg_version // 10000)
    command = [program, "--data-only", get_database_url()]
    dump = subprocess.run(command, capture_output=True, check=True).stdout.decode().lower()
    return {term for term in terms if term in dump or term.encode().hex() in dump}
