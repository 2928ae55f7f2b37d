"""Durable file writes. It imports no Django, so the settings can use it."""

import os
import secrets
from pathlib import Path


def fsync_path(path: Path) -> None:
    """Flush the contents of the file, or the entries of the directory, at `path` to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes) -> None:
    """Durably create or replace `path`. A reader sees all of `content` or none of it."""
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary_path.write_bytes(content)
        fsync_path(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    fsync_path(path.parent)
