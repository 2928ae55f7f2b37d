"""The backup format: a ZIP of pg_dump's plain SQL and the keys, which standard tools can read."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Self

from django.conf import settings
from django.core.management.base import CommandError

from broker.core import db
from broker.core.timestamps import format_time

FORMAT = "outcome-broker-backup/1"
_DATABASE, _MANIFEST = "database.sql", "manifest.json"
# What zipfile and json raise for a file that is truncated, corrupted, or of another format.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    TypeError,
    RuntimeError,
)


@dataclass(frozen=True)
class Manifest:
    format: str
    taken_at: str
    keys: dict[str, str]
    """By environment variable name."""

    @classmethod
    def build_current(cls) -> Self:
        return cls(FORMAT, format_time(db.get_database_time()), get_current_keys())


def get_current_keys() -> dict[str, str]:
    return {
        "BROKER_SECRET_KEY": settings.SECRET_KEY,
        "BROKER_SIGNING_KEY": settings.BROKER_SIGNING_KEY,
    }


@contextmanager
def open_for_writing(file: IO[bytes], manifest: Manifest) -> Iterator[IO[bytes]]:
    """Write `manifest` to `file`, and yield the stream for the database's SQL."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, json.dumps(asdict(manifest), indent=2))
        with archive.open(_DATABASE, "w", force_zip64=True) as sql:
            yield sql


@contextmanager
def open_for_reading(path: Path) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(_DATABASE) as sql:
        yield sql


def read_manifest(path: Path) -> Manifest:
    with _translate_errors(path), zipfile.ZipFile(path) as archive:
        manifest = Manifest(**json.loads(archive.read(_MANIFEST)))
        if manifest.format != FORMAT or set(manifest.keys) != set(get_current_keys()):
            raise ValueError
        return manifest


def verify_checksum(path: Path) -> None:
    """Read the SQL to its end, where its CRC is checked. Call this before executing any of it."""
    with _translate_errors(path), open_for_reading(path) as sql:
        while sql.read(1 << 20):
            pass


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _CORRUPTION_ERRORS:
        raise CommandError(f"{path} is damaged, or is no backup. Nothing was changed.") from None
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
