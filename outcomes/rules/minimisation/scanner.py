"""The walk over a record's free text, free-form objects and external references."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from outcomes.rules.minimisation import keys, patterns, phones
from outcomes.rules.minimisation.categories import Finding
from outcomes.rules.minimisation.values import classify_value
from outcomes.rules.schemas import FREE_FORM_FIELDS

MAX_MATCHES_PER_CATEGORY = 250

_MAX_LABELS = 3
_MIN_CARD_NUMBER = 10**14
_UNCHECKED_TYPES = {float, bool, type(None)}
_KEY_DESCRIPTION = "a key that names such data"

type LinkedList[T] = tuple[LinkedList[T], T] | None
"""(preceding items, last item). Siblings share their ancestors, so depth costs no memory."""
type _Path = LinkedList[str | int]
type _Names = LinkedList[str]


def iter_reversed[T](items: LinkedList[T]) -> Iterator[T]:
    while items:
        items, item = items
        yield item


class SensitiveDataMatch(NamedTuple):
    category: str
    description: str
    path: _Path
    names: _Names
    """The keys, labels and namespaces that enclose the match, which a relationship can allow."""


class Scanner:
    """Collects the `matches` of one request body.

    After `MAX_MATCHES_PER_CATEGORY`, it keeps one match for each distinct `names`, so that matches
    under an allowed key cannot displace one that is not allowed.
    """

    __slots__ = ("_counts", "_overflow", "matches")

    def __init__(self) -> None:
        self.matches: list[SensitiveDataMatch] = []
        self._counts: dict[str, int] = {}
        self._overflow: set[tuple[str, _Names]] = set()

    def scan_record(self, body: Mapping[str, Any]) -> None:
        for field in ("correctionReason", "correctionReasonCode"):
            if field in body and (findings := patterns.find_sensitive_patterns(body[field])):
                self._add_matches(findings, (None, field), None)
        for index, deviation in enumerate(body.get("operationalDeviations", ())):
            for field in ("code", "description"):
                text = deviation.get(field)
                if text and (findings := patterns.find_sensitive_patterns(text)):
                    path = ((None, "operationalDeviations"), index), field
                    self._add_matches(findings, path, None)
        for field in FREE_FORM_FIELDS:
            if field in body:
                self._scan_object(body[field], (None, field), None, None)
        field = "externalRefs" if "externalRefs" in body else "externalExecutionRefs"
        for index, ref in enumerate(body.get(field, ())):
            text = ref["namespace"] + ref["id"]
            if "@" in text or not text.isascii():
                self._scan_external_ref(ref, ((None, field), index))

    def _scan_external_ref(self, ref: dict[str, str], path: _Path) -> None:
        """Find only e-mail addresses: any number can be another system's id."""
        for name, text in ref.items():
            if patterns.has_email_address(text):
                self._add_matches([patterns.EMAIL], (path, name), (None, ref["namespace"]))

    def _scan_object(
        self, members: dict[str, Any], path: _Path, names: _Names, context: keys.Context
    ) -> None:
        labels = None
        for key, value in members.items():
            key_class = keys.classify_key(key, context)
            if key_class.is_plain:
                if type(value) not in _UNCHECKED_TYPES:
                    self._scan_value(value, (path, key), (names, key), key_class)
                continue
            value_names: _Names = names, key
            if key_class.needs_label:
                labels = _find_labels(members) if labels is None else labels
                key_class, value_names = _apply_labels(key, key_class, labels, value_names)
            if key_class.findings:
                self._add_matches(key_class.findings, (path, key), value_names)
            self._scan_value(value, (path, key), value_names, key_class)

    def _scan_value(
        self, value: object, path: _Path, names: _Names, key_class: keys.KeyClassification
    ) -> None:
        if key_class.rules:
            self._apply_rules(value, path, names, key_class.rules)
        if isinstance(value, str):
            if findings := patterns.find_sensitive_patterns(value):
                self._add_matches(_exclude_shipment_numbers(findings, value, names), path, names)
        elif isinstance(value, dict):
            self._scan_object(value, path, names, key_class.context)
        elif isinstance(value, list):
            for index, member in enumerate(value):
                if key_class.rules or _may_match_pattern(member):
                    self._scan_value(member, (path, index), names, key_class)
        elif type(value) is int and value >= _MIN_CARD_NUMBER:
            self._scan_value(str(value), path, names, key_class._replace(rules=()))

    def _apply_rules(
        self, value: object, path: _Path, names: _Names, rules: tuple[keys.Rule, ...]
    ) -> None:
        types = classify_value(value)
        for category, value_types in rules:
            if types & value_types:
                self._add_match(category, _KEY_DESCRIPTION, path, names)

    def _add_matches(self, findings: Iterable[Finding], path: _Path, names: _Names) -> None:
        for category, description in findings:
            self._add_match(category, description, path, names)

    def _add_match(self, category: str, description: str, path: _Path, names: _Names) -> None:
        count = self._counts[category] = self._counts.get(category, 0) + 1
        if count > MAX_MATCHES_PER_CATEGORY:
            if (category, names) in self._overflow:
                return
            self._overflow.add((category, names))
        self.matches.append(SensitiveDataMatch(category, description, path, names))


def _may_match_pattern(value: object) -> bool:
    return value >= _MIN_CARD_NUMBER if type(value) is int else type(value) not in _UNCHECKED_TYPES


def _find_labels(members: dict[str, Any]) -> list[tuple[str, str]]:
    """Return (key, value) for the first members whose value can name a sibling's data."""
    labels = (
        (key, value)
        for key, value in members.items()
        if isinstance(value, str)
        and len(value) <= keys.MAX_CACHED_KEY_LENGTH
        and keys.is_label_key(key)
    )
    return list(islice(labels, _MAX_LABELS))


def _apply_labels(
    key: str, key_class: keys.KeyClassification, labels: list[tuple[str, str]], names: _Names
) -> tuple[keys.KeyClassification, _Names]:
    """Return `key_class` and `names`, extended as if each of `labels` were the key."""
    for label_key, label in labels:
        if label_key == key:
            continue
        names = names, label
        label_class = keys.classify_key(label, None)
        if keys.is_label_key(key):  # {"role": "consignee", "name": …}
            if label_class.context not in keys.PARTIES:
                continue
            label_class = keys.classify_key(key, label_class.context)
        if label_class.rules or label_class.context:
            rules = key_class.rules + label_class.rules
            key_class = key_class._replace(rules=rules, context=label_class.context)
    return key_class, names


def _exclude_shipment_numbers(
    findings: tuple[Finding, ...], text: str, names: _Names
) -> Iterable[Finding]:
    """Return `findings` without the numbers that the key says are a shipment's or an order's."""
    if not names or len(text) > 24 or "+" in text:
        return findings
    if patterns.CARD not in findings and patterns.PHONE not in findings:
        return findings
    key = keys.separate_words(names[1][-keys.MAX_CACHED_KEY_LENGTH :])
    if "card" in key or not phones.has_reference_word(key, len(key)):
        return findings
    return [finding for finding in findings if finding not in (patterns.CARD, patterns.PHONE)]
