"""A dump of the migrated schema, kept in the virtual environment between test runs.

Migrating takes several seconds longer than loading the dump, and would dominate a run of one test.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from django.conf import settings

from broker.site.postgres.cluster import Cluster
from tests.support.machine import MANAGE, ROOT

CACHE_DIRECTORY = Path(sys.prefix, "schema-dumps")
# The files that determine the schema. The pins stand for the libraries' migrations.
_SOURCE_PATTERNS = (
    "broker/*/migrations/*.py",
    "outcomes/migrations/*.py",
    "reconciliation/**/migrations/*.py",
    "broker/core/db/constraints.py",
    "broker/core/db/version_fence.py",
    "broker/core/schema_version.py",
    "broker/site/settings.py",
    "requirements.txt",
)


def create_schema(url):
    """Give the empty database at `url` the tables and rows that `migrate` creates."""
    programs = Cluster(settings.BROKER_DATA_DIR).bin_directory
    dump = CACHE_DIRECTORY / f"{_hash_sources(programs)}.dump"
    if dump.exists():
        subprocess.run([programs / "pg_restore", "-1", "-d", url, dump], check=True)
        return
    variables = {"DATABASE_URL": url, "DJANGO_SETTINGS_MODULE": "broker.site.settings"}
    command = [*MANAGE, "migrate", "-v0", "--skip-checks"]
    subprocess.run(command, env=os.environ | variables, check=True)
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    partial = dump.with_suffix(f".{os.getpid()}")
    subprocess.run([programs / "pg_dump", "-Fc", "-d", url, "-f", partial], check=True)
    partial.rename(dump)


def _hash_sources(programs):
    digest = hashlib.sha256(bytes(programs))
    for pattern in _SOURCE_PATTERNS:
        for path in sorted(ROOT.glob(pattern)):
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()
