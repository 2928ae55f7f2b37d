"""The secret and signing keys, from the environment or from files in the data directory."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from broker.core.files import fsync_path
from broker.site.environment import get_string, make_private_directory

MIN_KEY_LENGTH = 32


def load_or_create_key(name: str, data_dir: Path) -> str:
    """Return the variable `name` if it is set, otherwise its key file, generated on first use."""
    if value := get_string(name):
        if len(value) < MIN_KEY_LENGTH:
            raise ImproperlyConfigured(f"{name} must be {MIN_KEY_LENGTH} characters or longer.")
        return value
    file = _get_key_path(name, data_dir)
    if not file.exists():
        # Linking a complete file is atomic, so concurrent processes agree on one key.
        with suppress(FileExistsError):
            _write_key(file, secrets.token_urlsafe(48), os.link)
    if len(stored := file.read_text().strip()) < MIN_KEY_LENGTH:
        raise ImproperlyConfigured(f"{file} is damaged. Put its key back, or set {name}.")
    return stored


def replace_key(name: str, data_dir: Path, new_key: str) -> None:
    """Store `new_key` as the key `name`. The old key is archived: another database may need it."""
    file = _get_key_path(name, data_dir)
    if (old_key := load_or_create_key(name, data_dir)) != new_key:
        archive = file.with_suffix(f".replaced-{hashlib.sha256(old_key.encode()).hexdigest()[:8]}")
        _write_key(archive, old_key, os.replace)
        _write_key(file, new_key, os.replace)


def _get_key_path(name: str, data_dir: Path) -> Path:
    return make_private_directory(data_dir / "keys") / name.split("_")[1].lower()


def _write_key(file: Path, value: str, install: Callable[[Path, Path], None]) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=file.parent) as temporary_directory:
            (temporary_path := Path(temporary_directory, "key")).touch(mode=0o600)
            temporary_path.write_text(value + "\n")
            fsync_path(temporary_path)
            install(temporary_path, file)
    except FileExistsError:
        raise
    except OSError as error:
        raise ImproperlyConfigured(f"Cannot write {file}: {error.strerror}.") from None
    fsync_path(file.parent)
