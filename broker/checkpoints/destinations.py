"""The storage, outside the database, to which checkpoints are exported."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import orjson
from django.conf import settings

from broker.checkpoints.models import Checkpoint
from broker.core.files import write_atomically

MAX_DOCUMENT_BYTES = 64 * 1024
TIMEOUT_SECONDS = 10
LOCAL_COPY_NAME = "exported-checkpoint.json"

_FILE_NAME_PATTERN = re.compile(r"checkpoint-(\d+)-(\d+)\.json", re.ASCII)
_UNSUPPORTED_METHOD_STATUSES = {404, 405, 501}
_SUCCESS_STATUSES = range(200, 300)
# The responses to GET of a URL that is empty or write-only. Any other failure may be transient.
_NO_CONTENT_STATUSES = {400, 401, 403, 410, *_UNSUPPORTED_METHOD_STATUSES}


class DestinationError(Exception):
    """The destination could not be read or written. The message holds no URL, token or body."""


class Source(StrEnum):
    """Where a copy of the last exported checkpoint was read from."""

    DESTINATION = "the destination"
    LOCAL_COPY = "this machine's data directory"
    DATABASE = "the database"


class StoredCopy(NamedTuple):
    content: bytes
    source: Source


@dataclass
class DirectoryDestination:
    """A new, numbered file for each export. No file is changed or deleted.

    The number orders them, because an accepted rollback lowers the position. It is one more than
    that of the export that was read, and the higher position wins a tie. So a slow runner cannot
    supersede a newer export, and runners need no lock.
    """

    path: Path
    _last_number: int = field(default=0, init=False)

    @property
    def label(self) -> str:
        return str(self.path)

    def read_last(self) -> StoredCopy | None:
        """Return the last export, or None if there is none. Raises DestinationError."""
        try:
            self._last_number, _, name = self._find_last_file()
            return StoredCopy(_read_file(self.path / name), Source.DESTINATION) if name else None
        except OSError as error:
            raise DestinationError(f"{self.path} cannot be read: {error.strerror}.") from None

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Write the successor of what `read_last` returned. Raises DestinationError.

        A missing directory is not created: its volume may be unmounted.
        """
        name = f"checkpoint-{self._last_number + 1:09}-{checkpoint.position}.json"
        try:
            write_atomically(self.path / name, orjson.dumps(checkpoint.to_json()))
        except OSError as error:
            raise DestinationError(f"{self.path} cannot be written: {error.strerror}.") from None

    def _find_last_file(self) -> tuple[int, int, str]:
        """Return the number, position and name of the last export, or (0, 0, "")."""
        matches = (_FILE_NAME_PATTERN.fullmatch(file.name) for file in self.path.iterdir())
        files = ((int(match[1]), int(match[2]), match[0]) for match in matches if match)
        return max(files, default=(0, 0, ""))


@dataclass(frozen=True)
class UrlDestination:
    """One HTTP resource. `local_copy` stands in for a URL that does not return what it received."""

    url: str = field(repr=False)
    token: str | None = field(repr=False)
    local_copy: Path
    label = "The URL that the operator set"

    def read_last(self) -> StoredCopy | None:
        """Return the last export, or None if there is none. Raises DestinationError."""
        status, body = self._send_request("GET")
        if status in _SUCCESS_STATUSES:
            if _is_checkpoint_document(body):
                return StoredCopy(body, Source.DESTINATION)
        elif status not in _NO_CONTENT_STATUSES:
            raise DestinationError(f"The URL answered GET with HTTP {status}.")
        try:
            return StoredCopy(_read_file(self.local_copy), Source.LOCAL_COPY)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise DestinationError(f"{self.local_copy} cannot be read: {error.strerror}.") from None

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Send a PUT, or a POST if the URL takes no PUT. Raises DestinationError."""
        content = orjson.dumps(checkpoint.to_json())
        for method in ("PUT", "POST"):
            status, _ = self._send_request(method, content)
            if status not in _UNSUPPORTED_METHOD_STATUSES:
                break
        if status not in _SUCCESS_STATUSES:
            raise DestinationError(f"The URL answered {method} with HTTP {status}.")
        try:
            write_atomically(self.local_copy, content)
        except OSError as error:
            message = f"{self.local_copy} cannot be written: {error.strerror}."
            raise DestinationError(message) from None

    def _send_request(self, method: str, content: bytes | None = None) -> tuple[int, bytes]:
        """Return the status and the start of the body. Redirects are not followed."""
        import httpx  # Every command loads this module, and few need an HTTP client.

        headers = {"Accept-Encoding": "identity", "Cache-Control": "no-cache"}
        headers |= {"Content-Type": "application/json"} if content else {}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        deadline, body = time.monotonic() + TIMEOUT_SECONDS, b""
        try:
            with httpx.stream(
                method, self.url, content=content, headers=headers, timeout=TIMEOUT_SECONDS
            ) as response:
                for chunk in response.iter_raw():
                    if len(body := body + chunk) > MAX_DOCUMENT_BYTES:
                        break
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("The response's body is incomplete.")
            return response.status_code, body
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            # The error's message is omitted, because the URL can be a secret.
            message = f"{method} to the URL failed: {type(error).__name__}."
            raise DestinationError(message) from None


Destination = DirectoryDestination | UrlDestination


def get_destination() -> Destination | None:
    """Return the destination in BROKER_CHECKPOINT_DESTINATION, or None if that is unset."""
    match settings.BROKER_CHECKPOINT_DESTINATION:
        case Path() as path:
            return DirectoryDestination(path)
        case str() as url:
            local_copy = settings.BROKER_DATA_DIR / LOCAL_COPY_NAME
            return UrlDestination(url, settings.BROKER_CHECKPOINT_TOKEN, local_copy)
    return None


def _read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_DOCUMENT_BYTES)


def _is_checkpoint_document(body: bytes) -> bool:
    with suppress(orjson.JSONDecodeError):
        document = orjson.loads(body)
        return isinstance(document, dict) and "jws" in document
    return False
