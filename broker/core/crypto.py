"""HMACs and ciphers derived from SECRET_KEY, with a separate domain for each `purpose`."""

import base64
from functools import lru_cache

from cryptography.fernet import Fernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from django.conf import settings

from broker.core.canonical import to_canonical_json


def compute_hmac(purpose: str, text: str) -> str:
    """Return the hex HMAC-SHA-256 of `text`. Without the key, it resists a dictionary attack."""
    mac = _get_base_hmac(settings.SECRET_KEY).copy()
    mac.update(f"{purpose}\0{text}".encode())
    return mac.finalize().hex()


def compute_row_hmac(purpose: str, columns: object) -> str:
    """Return the HMAC of the canonical JSON of `columns`, for the `seal` column of their row.

    It protects rows that no event describes, and so no checkpoint covers. The key is not in the
    database, so write access to the database is not enough to forge it.
    """
    return compute_hmac(purpose, to_canonical_json(columns))


def build_cipher(purpose: str) -> Fernet:
    """Return a cipher for stored secrets, so that a copy of the database does not reveal them."""
    return Fernet(base64.urlsafe_b64encode(bytes.fromhex(compute_hmac(purpose, ""))))


@lru_cache(maxsize=1)
def _get_base_hmac(key: str) -> HMAC:
    """Return a cached HMAC to copy: initializing `key` takes longer than hashing a short text."""
    return HMAC(key.encode(), SHA256())
