"""Data minimisation: rejects sensitive data unless the relationship permits it."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from itertools import islice
from typing import Any

from broker.core.problems import FieldError, Problem, format_json_pointer
from outcomes.rules.minimisation import keys, patterns
from outcomes.rules.minimisation.scanner import Scanner, SensitiveDataMatch, iter_reversed

__all__ = ["SensitiveDataMatch", "find_sensitive_data", "is_sensitive_text", "reject_undisclosed"]

_MAX_ERRORS = 1000


def find_sensitive_data(body: Mapping[str, Any]) -> list[SensitiveDataMatch]:
    """Return the matches of every category in `body`: a record, or a new reference.

    The relationship's terms are known only after the reference is read.
    """
    scanner = Scanner()
    scanner.scan_record(body)
    return scanner.matches


def reject_undisclosed(
    matches: list[SensitiveDataMatch],
    disclosed: Collection[str],
    allowed_keys: Collection[str] = (),
) -> None:
    """Raise `sensitive-data` if a match is neither `disclosed` nor under one of `allowed_keys`."""
    undisclosed = [match for match in matches if match.category not in disclosed]
    if undisclosed and allowed_keys:
        undisclosed = _exclude_allowed(undisclosed, allowed_keys)
    if undisclosed:
        is_secret = cache(is_sensitive_text)  # Matches share their ancestor keys.
        errors = [
            _build_field_error(match, is_secret) for match in islice(undisclosed, _MAX_ERRORS)
        ]
        raise Problem("sensitive-data", errors=list(dict.fromkeys(errors)))


def is_sensitive_text(text: str) -> bool:
    return bool(patterns.find_sensitive_patterns(text))


def _exclude_allowed(
    matches: list[SensitiveDataMatch], allowed_keys: Collection[str]
) -> list[SensitiveDataMatch]:
    """Return the `matches` that no allowed key covers.

    A key that names categories covers only those, so `codAmount` cannot hold an e-mail address.
    """
    allowed_by_name = {keys.normalize_key(key): key for key in allowed_keys}

    @cache
    def is_allowed(name: str, category: str) -> bool:
        if (key := allowed_by_name.get(keys.normalize_key(name))) is None:
            return False
        categories = keys.list_named_categories(key) | keys.list_named_categories(name)
        return not categories or category in categories

    return [
        match
        for match in matches
        if not any(is_allowed(name, match.category) for name in iter_reversed(match.names))
    ]


def _build_field_error(match: SensitiveDataMatch, is_secret: Callable[[str], bool]) -> FieldError:
    detail = (
        f"This holds {match.description}, and the relationship does not disclose {match.category}."
    )
    pointer = format_json_pointer([*iter_reversed(match.path)][::-1], is_secret=is_secret)
    return FieldError(match.category, pointer, detail)
