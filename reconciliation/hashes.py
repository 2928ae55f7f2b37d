"""Ids and keyed hashes, which replace personal data in rows that are never erased."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from broker.core.canonical import to_canonical_json
from broker.core.crypto import compute_hmac, compute_row_hmac
from broker.core.text import normalize_keeping_case, normalize_text

APPROVED_KEY_PREFIX = "broker-approval:"
_APPROVED_KEY = re.compile(APPROVED_KEY_PREFIX + "[0-9a-f-]{36}")


def derive_approved_key(proposal_id: str) -> str:
    """Return the deduplication key, and so the id, of the effect that an approval makes."""
    return APPROVED_KEY_PREFIX + proposal_id


def is_approved_key(deduplication_key: str) -> bool:
    return _APPROVED_KEY.fullmatch(deduplication_key) is not None


def derive_effect_id(organization_id: str, deduplication_key: str) -> str:
    """Return a deterministic UUIDv8, so that a provider sees the same id after a restore."""
    digits = compute_hmac("effect-id", f"{organization_id}\0{deduplication_key}")
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-8{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"


def compute_subject_key(subject: str) -> str:
    return compute_hmac("effect-subject", normalize_text(subject))


def compute_variant_key(subject: str) -> str:
    """Return the key of `subject` as a case variant, which differs from every folded key."""
    return compute_hmac("effect-subject-variant", normalize_keeping_case(subject))


def compute_subject_keys(subject: str) -> list[str]:
    """Return both keys that `subject` can have. At most one of them has effects."""
    return [compute_subject_key(subject), compute_variant_key(subject)]


def compute_output_digest(document: str) -> str:
    return compute_hmac("effect-output", document)


def compute_preview_digest(document: str) -> str:
    return compute_hmac("effect-preview", document)


def compute_input_digest(canonical_input: str) -> str:
    return compute_hmac("effect-input", canonical_input)


def compute_request_digest(
    action: str, input_digest: str, options: Iterable[object], refs: Iterable[Mapping[str, str]]
) -> str:
    """Return the hash that tells a replay from a conflict. `refs` count as a set, if there are any.

    `options` are the proposal's `executionReferenceId`, `onBehalfOf` and `follows`.
    """
    pairs = sorted({(ref["namespace"], ref["id"]) for ref in refs})
    parts = [action, input_digest, *options, *map(list, pairs)]
    return compute_hmac("effect-request", to_canonical_json(parts))


def compute_on_behalf_of_digest(name: str | None) -> str | None:
    return None if name is None else compute_hmac("effect-on-behalf-of", name)


def compute_claims_digest(claims: dict[str, str]) -> str:
    return compute_hmac("effect-claims", to_canonical_json(claims))


def compute_search_hash(text: str) -> int:
    """Return a 60-bit hash of `text` that ignores case and surrounding whitespace."""
    return int(compute_hmac("effect-search", normalize_text(text))[:15], 16)


def compute_variant_search_hash(text: str) -> int:
    """Return a 60-bit hash of `text` that ignores surrounding whitespace, but not case."""
    return int(compute_hmac("effect-search-variant", normalize_keeping_case(text))[:15], 16)


def compute_search_hashes(text: str) -> list[int]:
    return [compute_search_hash(text), compute_variant_search_hash(text)]


def compute_evidence_digest(content: bytes) -> str:
    """Return an HMAC: it outlives the erasure of `content`, which a plain hash could reveal."""
    return compute_hmac("effect-evidence", hashlib.sha256(content).hexdigest())


def compute_observation_hmac(row: Mapping[str, Any]) -> str:
    """Return the row HMAC of an `effect_observation` or `effect_read` row."""
    return compute_row_hmac("effect-seal", {k: v for k, v in row.items() if k != "seal"})


def add_row_hmacs(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [row | {"seal": compute_observation_hmac(row)} for row in rows]
