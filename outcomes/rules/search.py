"""Search terms of references and outcomes, which are stored in one GIN-indexed array column."""

from collections.abc import Iterable, Mapping

from broker.core.text import normalize_text

# Normalization can triple a string's length, and an index entry is limited to 2,712 bytes.
_MAX_NORMALIZED_LENGTH = 600


def build_normalized_term(text: str) -> str:
    """Return the term for a deduplication key or an external id, ignoring case and padding."""
    return "~" + normalize_text(text)[:_MAX_NORMALIZED_LENGTH]


def build_exact_term(namespace_and_id: str) -> str:
    return "=" + namespace_and_id


def build_search_terms(key: str, external_refs: Iterable[Mapping[str, str]] | None) -> list[str]:
    terms = [build_normalized_term(key)]
    for ref in external_refs or ():
        terms += (
            build_normalized_term(ref["id"]),
            build_exact_term(f"{ref['namespace']}:{ref['id']}"),
        )
    return terms


def list_external_refs(terms: Iterable[str]) -> list[str]:
    """Return each `namespace:id` in `terms`, as it was written."""
    return [term[1:] for term in terms if term.startswith("=")]


def build_suffix_terms(text: str) -> list[str]:
    """Return a term for each possible id in `text` as `namespace:id`; both may contain colons."""
    parts = text.split(":", 8)
    return [build_normalized_term(":".join(parts[start:])) for start in range(1, len(parts))]


def has_external_ref(terms: Iterable[str], text: str) -> bool:
    """Return whether `terms` include the `namespace:id` in `text`, ignoring case and padding."""
    expected = _split_normalized(text)
    return any(_split_normalized(ref) == expected for ref in list_external_refs(terms))


def _split_normalized(text: str) -> list[str]:
    return [normalize_text(part) for part in text.split(":")]
