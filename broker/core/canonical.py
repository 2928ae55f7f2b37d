"""RFC 8785 canonical JSON, and its SHA-256 digests."""

import hashlib
from decimal import Decimal
from typing import Any

import orjson
import rfc8785


def to_canonical_json(document: object) -> str:
    """Serialize `document`, which must have only ASCII keys and no floats.

    For such a document orjson's output conforms to RFC 8785, and is fifty times faster. Wrap any
    value whose keys or numbers a caller chose in `to_canonical_fragment`.
    """
    return orjson.dumps(document, option=orjson.OPT_SORT_KEYS).decode()


def to_canonical_fragment(value: Any) -> orjson.Fragment:
    """Serialize any JSON `value`, for embedding in a document passed to `to_canonical_json`."""
    return orjson.Fragment(rfc8785.dumps(value))


def is_exact_double(digits: str) -> bool:
    """Return whether the JSON number `digits` is a double's shortest or 17-digit representation."""
    value = float(digits)
    try:
        return repr(value) == digits or Decimal(digits) in map(
            Decimal, (repr(value), f"{value:.17g}")
        )
    except ArithmeticError:  # An exponent too large even for Decimal.
        return False


def compute_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
