"""Finding redacted text elsewhere: in a chain's other records, and in a new record."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice

from broker.core.problems import FieldError, Problem, format_json_pointer
from broker.core.text import normalize_text
from outcomes.rules.redaction import fields
from outcomes.rules.redaction.fields import Document, Path, Text

MIN_TEXT_LENGTH = 3
MIN_NUMBER_LENGTH = 6
MAX_PHRASES = 200
"""How many texts are also found inside longer ones. Any others match only a whole value."""
MAX_ERRORS = 100
_NUMBER = re.compile(r"-?[0-9.]+")
MIN_PHONE_DIGITS = 7
MAX_PHONE_DIGITS = 20
_PHONE_SEPARATOR = "[ ()./-]"
_PHONE = re.compile(rf"(?![0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}$)\+?(?:[0-9]|{_PHONE_SEPARATOR})+")
_NON_DIGITS = re.compile(r"[^0-9]+")


def normalize_phrase(text: str) -> str:
    return " ".join(normalize_text(text).split())


def collect_texts(document: Document, paths: Iterable[Path]) -> list[str]:
    """Return the normalized texts at `paths` that are distinctive enough to search for."""
    texts = (normalize_phrase(text) for path in paths for text in _iter_data(document, path))
    return sorted({text for text in texts if len(text) >= _get_min_length(text)})


def _get_min_length(text: str) -> int:
    if _NUMBER.fullmatch(text):
        return MIN_NUMBER_LENGTH
    return MIN_TEXT_LENGTH if text.isascii() else 2  # A Chinese name can have two characters.


def _iter_data(document: Document, path: Path) -> Iterator[str]:
    """Yield the texts at `path`, except names of fields and namespaces, which records share."""
    if fields.has_data_key(path):
        yield str(path[-1])
    for text in fields.iter_texts(fields.get_value(document, path), path):
        is_namespace = path[0] in fields.EXTERNAL_REF_FIELDS and text.path[-1] == "namespace"
        is_name = text.is_key or (is_namespace and text.path != path)
        if not (is_name and fields.IDENTIFIER.fullmatch(text.value)):
            yield text.value


class TextMatcher:
    """Finds the normalized `texts`, ignoring letter case, spacing and Unicode normalization."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = frozenset(texts)
        self._phrases = sorted(self.texts, key=lambda text: (-len(text), text))[:MAX_PHRASES]
        self._joined_phrases = "\0".join(self._phrases)
        self._joined_digits = _NON_DIGITS.sub("", self._joined_phrases)
        self._phones = {text: digits for text in self._phrases if (digits := _parse_phone(text))}

    def is_in(self, value: str) -> bool:
        """Return whether `value` is one of the texts, or contains one as whole words."""
        return next(self.iter_matches(value), None) is not None

    def iter_matches(self, value: str) -> Iterator[str]:
        value = normalize_phrase(value)
        if value in self.texts:
            yield value
        yield from (text for text in self._phrases if _contains_words(value, text))
        if self._phones:
            value_digits = _NON_DIGITS.sub("", value)
            for text, digits in self._phones.items():
                if digits in value_digits and _contains_phone(value, digits):
                    yield text

    def is_part(self, value: str) -> bool:
        """Return whether `value` is a possible name, phone or email address inside a text."""
        phrase = normalize_phrase(value)
        digits = _parse_phone(phrase)
        if digits and digits in self._joined_digits:
            return _contains_phone(self._joined_phrases, digits)
        return _is_distinctive(phrase) and _contains_words(self._joined_phrases, phrase)


def _is_distinctive(phrase: str) -> bool:
    """Return whether `phrase` is an email address, or has two words or two CJK characters."""
    if len(phrase) < 2:
        return False
    return " " in phrase or "@" in phrase or {*map(unicodedata.east_asian_width, phrase)} == {"W"}


def _parse_phone(text: str) -> str | None:
    """Return the digits of `text` if it has the shape of a phone number, and is no ISO date."""
    digits = _NON_DIGITS.sub("", text) if _PHONE.fullmatch(text) else ""
    return digits if MIN_PHONE_DIGITS <= len(digits) <= MAX_PHONE_DIGITS else None


def _contains_phone(text: str, digits: str) -> bool:
    """Return whether `text` has `digits` with any separators, other than in a longer number."""
    pattern = f"{_PHONE_SEPARATOR}{{0,3}}".join(digits)
    return bool(re.search(f"(?<![0-9]){pattern}(?![0-9])", text))


def _contains_words(text: str, phrase: str) -> bool:
    """Return whether `phrase` is in `text`, other than as part of an ASCII word or number."""
    start = text.find(phrase)
    while start >= 0:
        if not (_is_inside_word(text, start) or _is_inside_word(text, start + len(phrase))):
            return True
        start = text.find(phrase, start + 1)
    return False


def _is_inside_word(text: str, index: int) -> bool:
    pair = text[max(index - 1, 0) : index + 1]
    return len(pair) == 2 and pair.isascii() and pair.isalnum()


def reject_redacted_text(content: Document, matcher: TextMatcher) -> None:
    """Raise `sensitive-data` if the new record's `content` has a text that `matcher` finds."""
    matches = (text for text in fields.iter_redactable_texts(content) if matcher.is_in(text.value))
    if errors := [_build_error(text, matcher) for text in islice(matches, MAX_ERRORS)]:
        raise Problem("sensitive-data", errors=list(dict.fromkeys(errors)))


def _build_error(text: Text, matcher: TextMatcher) -> FieldError:
    detail = "This holds text that was redacted from the chain. Remove it, and send the rest."
    pointer = format_json_pointer(text.path, is_secret=matcher.is_in)
    return FieldError("redacted-text", pointer, detail)
