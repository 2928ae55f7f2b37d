"""Reading saved bundles, checkpoints and keys. It imports no Django, for `verify_bundle`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from joserfc.errors import JoseError
from joserfc.jwk import OKPKey

from broker.checkpoints import jose
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS

MAX_BYTES = 64 * 1024 * 1024


class InvalidFileError(OSError):
    """An unreadable or invalid file. A command prints the one-line message, and exits."""


def read_text(path: Path) -> str:
    """Return the stripped text of `path`, in UTF-8, -16 or -32. Raises InvalidFileError."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidFileError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InvalidFileError(f"{path} exceeds 64 MiB, the limit for a signed file.")
    try:
        # Windows tools save with a byte-order mark, and PowerShell's `>` as UTF-16.
        text = data.decode(json.detect_encoding(data)).strip()
    except UnicodeError:
        raise InvalidFileError(f"{path} is not a text file.") from None
    if not text:
        raise InvalidFileError(f"{path} is empty.")
    return text


def read_jws(path: Path) -> str:
    """Return the JWS in `path` without whitespace: mail clients and editors wrap long lines."""
    return "".join(read_text(path).split())


def read_json(path: Path) -> Any:
    """Return the JSON value in `path`, or None if its text is not JSON."""
    try:
        return json.loads(read_text(path))
    except ValueError, RecursionError:
        return None


class KeySet(NamedTuple):
    keys: dict[str, OKPKey]
    """By key id, in the file's order."""
    revoked: frozenset[str]


def read_key_set(path: Path) -> KeySet:
    """Read a saved `/.well-known/jwks.json`, or one key of it. Raises InvalidFileError."""
    jwks = read_json(path)
    with suppress(JoseError, *MALFORMED_DOCUMENT_ERRORS):
        if keys := jose.load_public_keys(jwks.get("keys", [jwks])):
            return KeySet(keys, frozenset(jwks.get("revokedKeyIds", ())))
    raise InvalidFileError(
        f"{path} holds no Ed25519 key. Save the broker's /.well-known/jwks.json."
    )
