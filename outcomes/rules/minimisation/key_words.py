"""Tokenization of a JSON key into concepts, in any case style, plural or compound form."""

import re
from collections import defaultdict
from functools import cache, lru_cache
from typing import NamedTuple

from outcomes.rules.minimisation import money, vocabulary
from outcomes.rules.minimisation.folding import (
    UNSPACED_SCRIPTS,
    expand_spellings,
    remove_diacritics,
)
from outcomes.rules.minimisation.vocabulary import Concept

_MAX_COMPOUND_LENGTH = 40
_TOKEN = re.compile(
    r"(?i:line|zeile|ligne|linea|linha)[_ -]?[1-3](?!\d)"
    rf"|[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[А-Я]+(?![а-я])|[А-Я]?[а-я]+|[{UNSPACED_SCRIPTS}]+"
)
_COMPOUND_HEADS = tuple(expand_spellings(vocabulary.COMPOUND_HEADS))
# Other short words would split ordinary words as compounds: `feeder` is not a fee.
_SHORT_COMPOUND_PARTS = "id", "no", "nr", "of", "to", "by"
_PARTICLES = Concept.STOP_WORD, Concept.PER, Concept.BY


class _Lexicon(NamedTuple):
    concepts: dict[str, Concept]
    parts_by_prefix: dict[str, list[str]]
    """The words that a compound can contain, by their first two letters, longest first."""
    unspaced_word: re.Pattern[str]


@cache
def _build_lexicon() -> _Lexicon:
    words = {
        word: concept
        for concept, text in vocabulary.WORDS.items()
        for word in expand_spellings(text)
    }
    plurals = {
        plural: concept
        for word, concept in words.items()
        if len(word) > 2 and word.isascii()
        for plural in _list_plurals(word)
    }
    parts_by_prefix = defaultdict(list)
    known = plurals | words
    for word in sorted(known, key=len, reverse=True):
        min_length = 4 if known[word] in _PARTICLES else 3
        if len(word) >= min_length or word in _SHORT_COMPOUND_PARTS:
            parts_by_prefix[word[:2]].append(word)
    unspaced = sorted((word for word in words if _is_unspaced(word)), key=len, reverse=True)
    codes = dict.fromkeys(map(str.lower, money.get_unambiguous_codes()), Concept.CURRENCY)
    return _Lexicon(codes | known, dict(parts_by_prefix), re.compile("|".join([*unspaced, "."])))


def _list_plurals(word: str) -> list[str]:
    if word.endswith("y"):
        return [f"{word}s", f"{word[:-1]}ies"]
    return [f"{word}s", f"{word}es"] if word[-1] in "shxr" else [f"{word}s"]


def _is_unspaced(word: str) -> bool:
    return word[0] >= "\u0e00"


def parse_concepts(key: str) -> list[Concept]:
    """Return the concepts of the words of `key`, in order and without stop words."""
    lexicon = _build_lexicon()
    words = _split_words(key, lexicon)
    concepts: list[Concept] = []
    index = 0
    while index < len(words):
        for length in range(min(3, len(words) - index), 0, -1):
            if concept := lexicon.concepts.get("".join(words[index : index + length])):
                concepts.append(concept)
                break
        else:
            concepts += _parse_unknown_word(words[index])
        index += length
    return [concept for concept in concepts if concept is not Concept.STOP_WORD]


def _split_words(key: str, lexicon: _Lexicon) -> list[str]:
    words = []
    for token in _TOKEN.findall(remove_diacritics(key)):
        if _is_unspaced(token):
            words += lexicon.unspaced_word.findall(token)
        else:
            words.append(token.lower() if token.isalpha() else re.sub("[_ -]", "", token.lower()))
    return words


def _parse_unknown_word(word: str) -> tuple[Concept, ...]:
    if 4 < len(word) <= _MAX_COMPOUND_LENGTH and (parts := _split_compound(word)):
        return parts
    if word.endswith(_COMPOUND_HEADS):
        head = next(head for head in _COMPOUND_HEADS if word.endswith(head))
        return Concept.OTHER, _build_lexicon().concepts[head]
    # A participle reports an event, as in `addressChanged`; but `priceAgreed` holds a price.
    return (Concept.UNIT if word.endswith("ed") else Concept.OTHER,)


@lru_cache(maxsize=4096)
def _split_compound(word: str) -> tuple[Concept, ...]:
    """Return the concepts of the known words that `word` consists of, or an empty tuple."""
    lexicon = _build_lexicon()
    for part in filter(word.startswith, lexicon.parts_by_prefix.get(word[:2], ())):
        if part == word:
            return (lexicon.concepts[part],)
        if rest := _split_compound(word[len(part) :]):
            return lexicon.concepts[part], *rest
    return ()
