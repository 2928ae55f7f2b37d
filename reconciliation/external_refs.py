"""An effect's `externalRefs`: their stored text, and the keyed hashes by which they are found."""

from collections.abc import Iterable, Mapping

import orjson

from broker.core.crypto import compute_hmac
from broker.core.text import normalize_text

MAX_EXTERNAL_REFS = 100

Ref = Mapping[str, str]


def parse_refs(stored_text: str | None) -> list[dict[str, str]]:
    """Return the references in the column `effect_details.external_refs`."""
    return orjson.loads(stored_text) if stored_text else []


def format_ref(ref: Ref) -> str:
    return f"{ref['namespace']}:{ref['id']}"


def compute_terms(refs: Iterable[Ref]) -> list[int] | None:
    """Return the index terms of `refs`, or None if there are none, which the index omits."""
    terms: set[int] = set()
    for ref in refs:
        text = format_ref(ref)
        terms.add(compute_exact_term(text))
        terms.update(map(compute_search_term, (text, ref["id"])))
    return sorted(terms) or None


def compute_exact_term(namespace_and_id: str) -> int:
    """Return the API filter's term. Unlike the portal's, it is exact."""
    return _compute_term("effect-external-ref", namespace_and_id)


def compute_search_term(text: str) -> int:
    """Return the portal's term for an id or `namespace:id`, ignoring case and padding."""
    normalized = ":".join(map(normalize_text, text.split(":")))
    return _compute_term("effect-external-ref-search", normalized)


def _compute_term(purpose: str, text: str) -> int:
    return int(compute_hmac(purpose, text)[:15], 16)
