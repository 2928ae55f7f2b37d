"""Classification of a JSON key by its adjacent words, and by the key that encloses it."""

import re
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

from outcomes.rules.minimisation import patterns, vocabulary
from outcomes.rules.minimisation.categories import ADDRESS, GOODS, IDENTITY, PRICE, Finding
from outcomes.rules.minimisation.folding import expand_spellings, remove_diacritics
from outcomes.rules.minimisation.key_words import parse_concepts
from outcomes.rules.minimisation.values import ValueType
from outcomes.rules.minimisation.vocabulary import Concept

MAX_CACHED_KEY_LENGTH = 64

type Context = Concept | None
"""The concept of the enclosing key, which counts as the word before each key under it."""


class Rule(NamedTuple):
    """A key holds `category` if its value has one of `value_types`."""

    category: str
    value_types: int


_ANY = ValueType.TEXT | ValueType.NUMERIC
_TEXT_OR_LONG_NUMBER = ValueType.TEXT | ValueType.LONG_NUMERIC

_WORD_RULES = {
    Concept.PERSONAL: Rule(IDENTITY, _TEXT_OR_LONG_NUMBER),
    Concept.PHONE: Rule(IDENTITY, _TEXT_OR_LONG_NUMBER),
    Concept.ADDRESS: Rule(ADDRESS, ValueType.TEXT),
    Concept.ADDRESS_NUMBER: Rule(ADDRESS, _ANY),
    Concept.PRICE: Rule(PRICE, _ANY),
    Concept.GOODS_DETAIL: Rule(GOODS, _TEXT_OR_LONG_NUMBER),
}
# An unknown word follows, as in `phoneVendor` or `priceBasis`, so the value must also fit.
_MODIFIER_RULES = _WORD_RULES | {
    Concept.PERSONAL: Rule(IDENTITY, ValueType.PROPER_NAME | ValueType.LONG_NUMERIC),
    Concept.PHONE: Rule(IDENTITY, ValueType.LONG_NUMERIC),
    Concept.ADDRESS: Rule(ADDRESS, ValueType.PHRASE_WITH_DIGITS),
    Concept.ADDRESS_NUMBER: Rule(ADDRESS, ValueType.NUMERIC),
    Concept.PRICE: Rule(PRICE, ValueType.NUMERIC),
}
_WHOLE_KEY_RULES = {
    Concept.CUSTOMER: Rule(IDENTITY, ValueType.TEXT),
    Concept.PERSON: Rule(IDENTITY, ValueType.PROPER_NAME),
    Concept.GOODS: Rule(GOODS, ValueType.TEXT),
    Concept.MOBILE: Rule(IDENTITY, ValueType.LONG_NUMERIC),
}
_BIRTH_RULE = Rule(IDENTITY, _ANY | ValueType.DATE)
_PRICE_RULE = _WORD_RULES[Concept.PRICE]

_PAIR_RULES = {
    (Concept[first], Concept[second]): rule
    for left, right, rule in (
        ("CUSTOMER PERSON ROLE", "NAME", Rule(IDENTITY, ValueType.TEXT)),
        ("CUSTOMER", "ID", Rule(IDENTITY, _ANY)),
        ("CUSTOMER", "NUMBER PERSON", Rule(IDENTITY, _TEXT_OR_LONG_NUMBER)),
        ("CUSTOMER PERSON ROLE", "MOBILE", Rule(IDENTITY, _TEXT_OR_LONG_NUMBER)),
        ("RECEIVED", "BY", Rule(IDENTITY, ValueType.PROPER_NAME)),
        ("CUSTOMER PERSON ROLE LOCATION", "ADDRESS_LINE", Rule(ADDRESS, ValueType.TEXT)),
        ("GOODS CARGO", "NAME DESCRIPTION", Rule(GOODS, ValueType.TEXT)),
        ("GOODS CARGO", "VALUE", _PRICE_RULE),
        ("CARGO", "GOODS", Rule(GOODS, ValueType.TEXT)),
        ("BILLABLE", "AMOUNT VALUE CHARGE RATE", _PRICE_RULE),
        ("CHARGE", "AMOUNT SERVICE LOCATION", _PRICE_RULE),
        ("RATE", "AMOUNT", _PRICE_RULE),
        ("CURRENCY", "AMOUNT VALUE RATE CHARGE", _PRICE_RULE),
    )
    for pair in product(left.split(), right.split())
    for first, second in (pair, pair[::-1])  # The order of words depends on the language.
}

PARTIES = Concept.CUSTOMER, Concept.PERSON
_ENTITIES = {
    *PARTIES,
    Concept.ROLE,
    Concept.GOODS,
    Concept.CARGO,
    Concept.LOCATION,
    Concept.BILLABLE,
    Concept.CHARGE,
    Concept.RATE,
}
_LABEL_KEYS = expand_spellings(vocabulary.LABEL_KEYS)
_VALUE_KEYS = expand_spellings(vocabulary.VALUE_KEYS)
_WORD_BOUNDARY = re.compile(r"_|(?<=[a-z])(?=[A-Z])")
_SEPARATORS = re.compile(r"[\W_]+")


class KeyClassification(NamedTuple):
    rules: tuple[Rule, ...]
    findings: tuple[Finding, ...]
    """The patterns that the key's own text matches."""
    context: Context
    """The context of the keys nested under this key."""
    needs_label: bool
    """A sibling can name its data: `value`, or `name` in `{"role": …, "name": …}`."""
    is_plain: bool
    """It has no `rules` or `findings` and needs no label, so only its value is checked."""


def normalize_key(key: str) -> str:
    """Return `key` without letter case, diacritics and separators."""
    lowered = remove_diacritics(key).lower()
    return lowered if lowered.isalnum() else _SEPARATORS.sub("", lowered)


def separate_words(key: str) -> str:
    """Return `key` in lower case, with a space between its words."""
    return _WORD_BOUNDARY.sub(" ", key).lower()


def is_label_key(key: str) -> bool:
    """Return whether the value of `key` can name a sibling's data, as `name` does for `value`."""
    return key.lower() in _LABEL_KEYS


def classify_key(key: str, context: Context) -> KeyClassification:
    classify = _classify_key if len(key) <= MAX_CACHED_KEY_LENGTH else _classify_key.__wrapped__
    return classify(key, context)


@lru_cache(maxsize=4096)
def _classify_key(key: str, context: Context) -> KeyClassification:
    concepts = parse_concepts(key)
    if Concept.PER in concepts[1:]:  # `costPerDay` is a cost, whatever follows.
        concepts = concepts[: concepts.index(Concept.PER, 1)]
    rules: tuple[Rule, ...] = ()
    child_context = None
    if Concept.BIRTH in concepts:
        rules = (_BIRTH_RULE,)
    elif not _is_metadata(concepts):
        rules = _select_rules(concepts, context)
        child_context = _get_child_context(concepts, context)
    findings = patterns.find_sensitive_patterns(key)
    needs_label = normalize_key(key) in _VALUE_KEYS or concepts == [Concept.NAME]
    is_plain = not (rules or findings or needs_label)
    return KeyClassification(rules, findings, child_context, needs_label, is_plain)


def _is_metadata(concepts: list[Concept]) -> bool:
    """Return whether the key describes data, as `addressStatus` does, instead of holding it."""
    if not concepts:
        return False
    last = concepts[-1]
    if last is Concept.UNIT:
        return Concept.PRICE not in concepts
    return last is Concept.METADATA or Concept.LEADING_METADATA in (concepts[0], last)


def _select_rules(own: list[Concept], context: Context) -> tuple[Rule, ...]:
    concepts = [context, *own] if context else own
    if not concepts:
        return ()
    last = concepts[-1]
    word_rules = _MODIFIER_RULES if last in (Concept.OTHER, Concept.UNIT) else _WORD_RULES
    rules = [word_rules[concept] for concept in concepts if concept in word_rules]
    # {"cargo": {"value": 12, "unit": "t"}} is a measurement.
    if own != [Concept.VALUE] or context not in (Concept.GOODS, Concept.CARGO):
        rules += [_PAIR_RULES[pair] for pair in pairwise(concepts) if pair in _PAIR_RULES]
    if len(own) <= 1 and last in _WHOLE_KEY_RULES:
        rules.append(_WHOLE_KEY_RULES[last])
    if last is Concept.CURRENCY and len(own) > 1 and Concept.PALLET not in concepts:
        rules.append(_PRICE_RULE)
    return tuple(
        rule for rule in dict.fromkeys(rules) if not _is_identifier_of(rule, concepts, context)
    )


def _is_identifier_of(rule: Rule, concepts: list[Concept], context: Context) -> bool:
    """Return whether the key identifies data that is stored elsewhere: `addressId`, `vatNumber`."""
    last = concepts[-1]
    if rule.category == PRICE:
        is_caption = context is not None and last in (Concept.NAME, Concept.DESCRIPTION)
        return is_caption or last in (Concept.ID, Concept.NUMBER)
    return rule.category == ADDRESS and last is Concept.ID


def _get_child_context(concepts: list[Concept], context: Context) -> Context:
    if not concepts:
        return context
    if sensitive := next((concept for concept in concepts if concept in _WORD_RULES), None):
        return sensitive
    if context in _WORD_RULES:
        return context
    if concepts[-1] is Concept.DESCRIPTION and len(concepts) > 1:  # `customerList`
        concepts = concepts[:-1]
    return concepts[-1] if concepts[-1] in _ENTITIES else None


def list_named_categories(key: str) -> set[str]:
    """Return the categories that `key` names by itself. A party includes its address."""
    classification = classify_key(key, None)
    categories = {rule.category for rule in classification.rules}
    if classification.context in PARTIES:
        categories |= {IDENTITY, ADDRESS}
    return categories
