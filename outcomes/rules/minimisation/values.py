"""Classification of a JSON value by the kinds of data that it can be."""

import re

from outcomes.rules.minimisation import vocabulary
from outcomes.rules.minimisation.folding import expand_spellings


class ValueType:
    """Bit flags. They are plain integers, because operators on an `IntFlag` are slow."""

    TEXT = 1
    """A string that is not a placeholder, a date, a file name or a network address."""
    PROPER_NAME = 2
    """Text without digits that is capitalized, or in a script that has no letter case."""
    PHRASE_WITH_DIGITS = 4
    NUMERIC = 8
    """A number, or text with a digit."""
    LONG_NUMERIC = 16
    """A number or text with six or more digits."""
    DATE = 32


_NO_TYPE = 0
_NUMERIC_TEXT = ValueType.TEXT | ValueType.NUMERIC
_NAME_TEXT = ValueType.TEXT | ValueType.PROPER_NAME
_PLACEHOLDERS = expand_spellings(vocabulary.PLACEHOLDERS)
_DIGIT = re.compile(r"\d")
_SIX_DIGITS = re.compile(r"(?:\D*+\d){6}")
_DATE = re.compile(r"(?:19|20)\d\d-[01]\d-[0-3]\d(?:[T ][\d:.+Z-]{5,30})?")
_TECHNICAL = re.compile(
    r"(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}\d{1,3}(?:[:/]\d{1,5})?"
    r"|(?:[\da-f]{0,4}:){2,7}[\da-f]{1,4}|0x[\da-f]{1,16}"
    r"|[\w./@-]{1,100}\.(?:png|jpe?g|pdf|zip)|[\W_]*+",
    re.IGNORECASE,
)


def classify_value(value: object) -> int:
    """Return the `ValueType` flags of `value`. A boolean, a null and a container have none."""
    if isinstance(value, str):
        return _classify_text(value.strip())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return _NO_TYPE
    return ValueType.NUMERIC | ValueType.LONG_NUMERIC if value >= 100_000 else ValueType.NUMERIC


def _classify_text(text: str) -> int:
    if text.lower() in _PLACEHOLDERS or (" " not in text and _TECHNICAL.fullmatch(text)):
        return _NO_TYPE
    if not _DIGIT.search(text):
        is_acronym = len(text) <= 3 and text.isupper() and text.isalpha()
        return ValueType.TEXT if text.islower() or is_acronym else _NAME_TEXT
    if _DATE.fullmatch(text):
        return ValueType.DATE
    types = _NUMERIC_TEXT
    if _SIX_DIGITS.match(text):
        types |= ValueType.LONG_NUMERIC
    if " " in text or not text.isascii():
        types |= ValueType.PHRASE_WITH_DIGITS
    return types
