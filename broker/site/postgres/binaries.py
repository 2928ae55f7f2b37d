"""Locating PostgreSQL's binaries: an installed version, or else conda-forge's build."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from broker.site import conda

MIN_MAJOR_VERSION = 15
DOWNLOAD_MAJOR_VERSION = 17
_SEARCH_PATTERNS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def find_server(data_dir: Path, *, major: int | None = None) -> Path:
    """Return the directory of the server binaries. An existing cluster must pass its `major`."""
    for program, version in _iter_installed("postgres", data_dir):
        directory = program.resolve().parent
        is_compatible = version == major or (major is None and version >= MIN_MAJOR_VERSION)
        if is_compatible and (directory / "initdb").exists() and (directory / "pg_ctl").exists():
            return directory
    return _download(data_dir, major or DOWNLOAD_MAJOR_VERSION)


def find_pg_dump(data_dir: Path, *, server_major: int) -> Path:
    for program, version in _iter_installed("pg_dump", data_dir):
        if version >= server_major:
            return program
    return _download(data_dir, server_major) / "pg_dump"


def _iter_installed(name: str, data_dir: Path) -> Iterator[tuple[Path, int]]:
    """Yield the path and the major version of each installed copy of the binary `name`."""
    directories = [path for glob in _SEARCH_PATTERNS for path in sorted(Path("/").glob(glob))[::-1]]
    directories += map(Path, os.get_exec_path())
    downloads = conda.get_download_directory("postgresql", data_dir)
    directories += [marker.parent / "bin" for marker in downloads.glob("*/complete")]
    for directory in directories:
        if program := shutil.which(name, path=directory):
            result = subprocess.run([program, "--version"], capture_output=True, text=True)
            if version := re.search(r"\d+", result.stdout):
                yield Path(program), int(version[0])


def _download(data_dir: Path, major: int) -> Path:
    try:
        return conda.install_package("postgresql", str(major), data_dir)
    except Exception as error:
        raise ImproperlyConfigured(
            f"PostgreSQL {major} is not installed, and could not be downloaded ({error}). "
            "Install it, or set DATABASE_URL."
        ) from None
