"""The digests of an effect and of its results, for stored rows and for evidence bundles."""

from collections.abc import Mapping
from typing import Any

from broker.core.canonical import compute_sha256, to_canonical_json

# These names are part of every stored digest.
EFFECT_COLUMNS = (
    *("id", "serial", "organization_id", "client_id", "deduplication_key", "action"),
    *("subject_id", "turn", "reference_id", "follows", "blocked_by", "blocked_by_stranger"),
    *("request_digest", "input_digest", "repeat_digest", "submitted_at", "attempt_deadline"),
)
_RESULT_COLUMNS = (
    *("id", "effect_id", "number", "kind", "related_to", "outcome", "reason"),
    *("read_id", "verifier", "authority", "lease_id", "recorded_at"),
)


def get_effect_columns(effect: object) -> dict[str, Any]:
    """Return the attributes of `effect` that its digest covers."""
    return {name: getattr(effect, name) for name in EFFECT_COLUMNS}


def get_result_columns(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns of the row `result` that its digest covers."""
    columns = {name: result[name] for name in _RESULT_COLUMNS}
    if output_digest := result.get("output_digest"):
        columns["output_digest"] = output_digest
    return columns


def compute_linked_digest(parent_digest: str | None, columns: Mapping[str, Any]) -> str:
    """Return the digest of `columns` and `parent_digest`.

    That is the recovery record's digest for an effect, and the effect's digest for a result.
    """
    return compute_sha256(to_canonical_json([parent_digest, columns]))
