"""Case-folded search of unindexed text: a SQL prefilter, then an exact comparison in Python.

PostgreSQL cannot case-fold as `fold` does, so the prefilter only has to avoid false negatives.
"""

import re
from collections.abc import Collection
from functools import cache

from django.db.models import F, Q
from django.db.models.functions import Collate, Lower
from django.db.models.lookups import Contains, Regex

from broker.core import db
from broker.core.text import normalize_text

# Printable ASCII except `"` and `\`, so that a match is the same in plain text and in JSON.
_UNESCAPED_ASCII = re.compile(r"[ !#-\[\]-~]+")


def build_prefilter(column: str, folded_values: Collection[str]) -> Q:
    """Match at least the rows whose folded `column` contains one of the non-empty `folded_values`.

    `column` holds plain text or canonical JSON. Its name must be unambiguous in the query.
    """
    is_non_ascii = Q(db.build_raw_condition(f"octet_length({column}) <> length({column})"))
    substrings = {
        max(_UNESCAPED_ASCII.findall(value), key=len, default="") for value in folded_values
    }
    if "" in substrings:
        return Q() if any(map(str.isascii, folded_values)) else is_non_ascii
    prefilter = Q()
    for substring in substrings:
        if not any(other in substring for other in substrings - {substring}):
            prefilter |= Q(Contains(Lower(Collate(column, "C")), substring))
    searched_characters = set("".join(substrings))
    if variants := "".join(
        character
        for character, folded in _get_ascii_foldings().items()
        if not searched_characters.isdisjoint(folded)
    ):
        prefilter |= is_non_ascii & Q(Regex(F(column), f"[{variants}]"))
    return prefilter


@cache
def _get_ascii_foldings() -> dict[str, str]:
    """Map each non-ASCII character whose folding contains ASCII, such as `ß`, to that folding."""
    # Unicode has no such character outside the Basic Multilingual Plane.
    foldings = {
        character: normalize_text(character) for character in map(chr, range(0x80, 0x10000))
    }
    return {key: folded for key, folded in foldings.items() if _UNESCAPED_ASCII.search(folded)}


def compile_word_pattern(folded_values: Collection[str]) -> re.Pattern[str]:
    """Return a pattern that finds any of `folded_values` as a whole word in folded text."""
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, folded_values))})(?!\w)")
