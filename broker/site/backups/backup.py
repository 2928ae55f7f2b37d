"""Backing up: one consistent snapshot, taken without blocking writers."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import psycopg
from django.conf import settings
from django.core.management.base import CommandError
from django.db import connection
from psycopg.conninfo import make_conninfo

from broker.checkpoints.signing import check_signing_key
from broker.core import db
from broker.core.files import fsync_path
from broker.core.startup import (
    check_secret_key,
    is_new_database,
    open_unpooled_connection,
    prepare_database,
)
from broker.site.backups import archive, extensions
from broker.site.postgres import binaries


def create_backup(path: Path) -> archive.Manifest:
    """Atomically write the database and the keys to `path`, and return the manifest."""
    _check_replaceable(path)
    with open_unpooled_connection() as session:
        session.autocommit = True
        if db.is_behind_pooler(session):
            raise CommandError(
                "pg_dump would leave its settings in the pooler's sessions. "
                "Give backup a DATABASE_URL that reaches PostgreSQL directly."
            )
        # A backup taken before an upgrade must not migrate the database.
        if is_new_database():
            prepare_database()
        # A backup with the wrong keys could never be used.
        check_secret_key()
        check_signing_key()
        manifest = archive.Manifest.build_current()
        try:
            _write_archive(path, manifest, session)
        except OSError as error:
            raise CommandError(f"Cannot write {path}: {error.strerror}.") from None
    return manifest


def _check_replaceable(path: Path) -> None:
    """Raise CommandError unless `path` is absent, empty, or a backup with the current keys.

    Otherwise a mistyped name would destroy a file.
    """
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    with suppress(CommandError):
        if path.is_file() and archive.read_manifest(path).keys == archive.get_current_keys():
            return
    raise CommandError(f"{path} exists, and is not a backup with these keys. Choose another name.")


def _write_archive(path: Path, manifest: archive.Manifest, session: psycopg.Connection) -> None:
    # The temporary file has mode 0600, and is renamed once it is complete and synced.
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".backup-")
    temporary_path = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            with archive.open_for_writing(file, manifest) as sql:
                _run_pg_dump(session, sql)
            file.flush()
            os.fsync(descriptor)
        temporary_path.replace(path)
        fsync_path(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def _run_pg_dump(session: psycopg.Connection, sql: IO[bytes]) -> None:
    major = session.info.server_version // 10_000
    program = binaries.find_pg_dump(settings.BROKER_DATA_DIR, server_major=major)
    # Other users can read a command line, so the password is passed in the environment.
    secret = {"PGPASSWORD": session.info.password} if session.info.password else {}
    options = ["--no-owner", "--no-privileges", "--no-comments", "--no-password", "--encoding=UTF8"]
    options += extensions.build_dump_options(session)
    command = [str(program), *options, "--dbname", _build_conninfo()]
    with tempfile.TemporaryFile() as stderr_file:
        with subprocess.Popen(
            command, env=os.environ | secret, stdout=subprocess.PIPE, stderr=stderr_file
        ) as process:
            assert process.stdout
            shutil.copyfileobj(process.stdout, sql)
        if process.returncode:
            stderr_file.seek(0)
            cause = stderr_file.readline().decode(errors="replace").strip()
            raise CommandError(f"No backup was written. {cause or 'pg_dump was stopped.'}")


def _build_conninfo() -> str:
    libpq_keywords = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    params = connection.get_connection_params()
    return make_conninfo(
        **{name: params[name] for name in params.keys() & libpq_keywords - {"password"}}
    )
