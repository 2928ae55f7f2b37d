"""What every app's `integrity` module shares. It imports no Django, so rules can use it."""

from typing import NamedTuple

from broker.core.canonical import compute_sha256

MALFORMED_DOCUMENT_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
"""The exceptions that reading a stored document can raise after it was tampered with."""


class Violation(NamedTuple):
    """An integrity failure of the row that `kind` and `id` identify.

    `message` names ids and columns, and never quotes a value. The portal shows it to staff.
    """

    kind: str
    id: object
    message: str

    def __str__(self) -> str:
        return f"{self.kind} {self.id}: {self.message}"


def is_digest_valid(document: str, digest: str) -> bool:
    """Return whether `digest` is the hex SHA-256 of `document`, the text exactly as stored."""
    return compute_sha256(document) == digest
