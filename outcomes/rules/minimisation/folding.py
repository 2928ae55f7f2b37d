"""Normalization of text and keys, so that one pattern or word matches every spelling."""

import re
import unicodedata

UNSPACED_SCRIPTS = (
    r"\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
)
"""Character ranges of Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean."""

_DASH = re.compile(r"[\u2010-\u2015\u2212]|(?<=\d)\u30fc(?=\d)")
_INVISIBLE = re.compile(r"[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_NON_ASCII_DIGIT = re.compile(r"[^\D0-9]")
_NEEDS_REPLACEMENT = re.compile(
    r"[\u00ad\u0660-\u1fff\u200b-\u2069\u2212\u30fc\ua620-\uabff\ufeff\U00010000-\U0001ffff]"
)
_DIACRITIC = re.compile(r"[\u0300-\u036f]")
_BASE_LETTERS = str.maketrans({"ł": "l", "Ł": "L", "ı": "i", "ß": "ss", "ø": "o", "Ø": "O"})
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})


def normalize_characters(text: str) -> str:
    """Return `text` in NFKC, with ASCII digits and hyphens, and without invisible characters."""
    text = unicodedata.normalize("NFKC", text)
    if not _NEEDS_REPLACEMENT.search(text):
        return text
    text = _DASH.sub("-", _INVISIBLE.sub("", text))
    return _NON_ASCII_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def remove_diacritics(text: str) -> str:
    if text.isascii():
        return text
    return _DIACRITIC.sub("", unicodedata.normalize("NFKD", text)).translate(_BASE_LETTERS)


def expand_spellings(words: str) -> frozenset[str]:
    """Return each of the space-separated `words` as written, and in its ASCII spellings."""
    spellings = words, remove_diacritics(words), remove_diacritics(words.translate(_UMLAUTS))
    return frozenset(" ".join(spellings).split())
