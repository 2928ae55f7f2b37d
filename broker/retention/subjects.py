"""A subject's text, and the refused proposals that name a subject without being linked to it.

A proposal refused as `unknown-action`, or for a missing field, has no subject. It counts as naming
a subject if its input holds each value that fills the subject's template, or the whole subject.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from string import Formatter
from typing import Any, NamedTuple
from uuid import UUID

import orjson
from django.db.models import OuterRef, QuerySet, TextField
from django.db.models.expressions import Combinable, Subquery
from django.db.models.functions import Coalesce

from broker.core import audit
from broker.core.actors import Actor
from broker.core.models import AuditReason
from broker.core.text import normalize_keeping_case, normalize_text
from broker.retention.models import LegalHold
from broker.retention.text_search import build_prefilter, compile_word_pattern
from reconciliation import external_refs, hashes, registry
from reconciliation.models import EffectDetails, Subject
from reconciliation.services import case_variants
from reconciliation.specs.templates import BUILT_IN_FIELDS, format_scalar

SUBJECT_NAME_AUDIT_ACTION = "subject.name"

ValueSets = set[frozenset[str]]
"""Alternatives, each a set of folded values that together identify one subject."""


class UnlinkedProposals(NamedTuple):
    """The ids of unerased effects with no subject, by how they refer to one subject."""

    naming_ids: list[UUID]
    """Their input holds one of its value sets."""
    mentioning_ids: list[UUID]
    """They have one of its values only inside longer text, as a key, or outside the input."""


def resolve_subject_key(subject: str) -> str:
    """Return the key of the typed `subject`: a case variant's, or else the folded one."""
    folded_key, variant_key = hashes.compute_subject_keys(subject)
    if is_case_sensitive(subject):
        return case_variants.select_subject_key(subject, case_sensitive=True) or folded_key
    return variant_key if Subject.objects.filter(key=variant_key).exists() else folded_key


def is_case_sensitive(subject: str) -> bool:
    """Return whether `subject` fits the template of a `case_sensitive` action, case included."""
    patterns = (
        "".join(
            re.escape(literal) + (".+" if field else "")
            for literal, field, _, _ in Formatter().parse(action.spec.subject.source.strip())
        )
        for action in registry.get_catalog().actions.values()
        if action.spec.case_sensitive
    )
    return any(re.fullmatch(pattern, subject.strip(), re.DOTALL) for pattern in patterns)


def record_subject_text(subject: str, *, key: str, actor: Actor) -> None:
    """Store `subject` as an erasable audit reason, unless an effect or an entry has it already."""
    if find_subject_text(key) is None and not audit.is_erased("subject", key):
        audit.record_entry(actor, SUBJECT_NAME_AUDIT_ACTION, "subject", key, reason=subject.strip())


def find_subject_text(subject_key: str) -> str | None:
    """Return the text that hashes to `subject_key`, or None if it was erased or disposed of."""
    return next((text for query in _build_text_queries(subject_key) for text in query), None)


def build_subject_text(subject_key: Combinable) -> Coalesce:
    """Return `find_subject_text` as an annotation. `subject_key` is an `OuterRef`."""
    queries = _build_text_queries(subject_key)
    return Coalesce(*(Subquery(query, output_field=TextField()) for query in queries))


def _build_text_queries(subject_key: str | Combinable) -> list[QuerySet[Any, Any]]:
    details = EffectDetails.objects.filter(effect__subject=subject_key)
    names = AuditReason.objects.filter(
        entry__target_id=subject_key, entry__action=SUBJECT_NAME_AUDIT_ACTION
    )
    return [details.values_list("subject", flat=True)[:1], names.values_list("text", flat=True)[:1]]


def get_value_sets(subject: str) -> ValueSets:
    """Return the values that identify `subject`, by the actions file and by its own effects.

    Its effects cover an action that has left the actions file.
    """
    folded = normalize_text(subject)
    templates = _get_templates()
    value_sets = {frozenset([folded]), *(_parse_subject(folded, source) for source in templates)}
    details = EffectDetails.objects.filter(effect__subject__in=hashes.compute_subject_keys(subject))
    samples = details.order_by("search_terms").distinct("search_terms")
    for input_text, terms in samples.values_list("input", "search_terms"):
        value_sets.add(
            frozenset(
                normalize_text(text)
                for text in _iter_texts(orjson.loads(input_text))
                if set(terms).intersection(hashes.compute_search_hashes(text))
            )
        )
    return value_sets - {frozenset()}


def is_missing_separators(text: str) -> bool:
    """Return whether `text` lacks some punctuation of every subject template, as `sub-381` does."""
    literals = [
        "".join(literal for literal, *_ in Formatter().parse(template))
        for template in _get_templates()
    ]
    return bool(literals) and all(
        any(not character.isalnum() and character not in text for character in literal)
        for literal in literals
    )


def _get_templates() -> set[str]:
    return {action.spec.subject.source for action in registry.get_catalog().actions.values()}


def _parse_subject(subject: str, template: str) -> frozenset[str]:
    """Return the input values in the folded `subject`; none if it does not fit `template`."""
    values: dict[str | None, str] = {}
    remainder, open_field = subject, None
    for literal, field, _, _ in Formatter().parse(template):
        if not literal and open_field:
            # Two adjacent fields have no separator to split on.
            return frozenset()
        value, separator, remainder = (
            remainder.partition(literal.casefold()) if literal else ("", "", remainder)
        )
        if bool(separator) != bool(literal) or bool(value) != bool(open_field):
            return frozenset()
        values[open_field], open_field = value, field
    if bool(remainder) != bool(open_field):
        return frozenset()
    values[open_field] = remainder
    return frozenset(
        value for field, value in values.items() if field and field not in BUILT_IN_FIELDS
    )


def find_unlinked_proposals(value_sets: ValueSets, variant: str | None) -> UnlinkedProposals:
    """Scan the effects that have no subject for the subject that `value_sets` identify.

    `variant` is the subject's text if it is a case variant. Another case then only mentions it.
    """
    proposals = UnlinkedProposals([], [])
    if not (longest_values := {max(sorted(values), key=len) for values in value_sets}):
        return proposals
    pattern = compile_word_pattern(longest_values)
    candidates = EffectDetails.objects.filter(
        build_prefilter("input", longest_values)
        | build_prefilter("on_behalf_of", longest_values)
        | build_prefilter("external_refs", longest_values),
        effect__subject=None,
    )
    rows = candidates.values_list("effect", "input", "on_behalf_of", "external_refs")
    for effect_id, input_text, on_behalf_of, refs_text in rows.iterator(200):
        ref_ids = [ref["id"] for ref in external_refs.parse_refs(refs_text)]
        document = orjson.loads(input_text)
        values = frozenset(
            normalize_text(text)
            for text in _iter_texts(document)
            if variant is None or normalize_keeping_case(text) in normalize_keeping_case(variant)
        )
        if any(map(values.issuperset, value_sets)):
            proposals.naming_ids.append(effect_id)
        elif any(
            map(pattern.search, _iter_values([document, on_behalf_of, ref_ids], include_keys=True))
        ):
            proposals.mentioning_ids.append(effect_id)
    return proposals


def find_holds_on_named_subjects(
    effect_ids: Collection[UUID], *, include_lifted: bool = False
) -> dict[UUID, list[str]]:
    """Map those of `effect_ids` that have no subject, and name a held one, to its holds' ids."""
    unlinked = EffectDetails.objects.filter(effect__in=effect_ids, effect__subject=None)
    values_by_id = {
        effect_id: frozenset(_iter_values(orjson.loads(input_text)))
        for effect_id, input_text in unlinked.values_list("effect", "input")
    }
    if not (all_values := frozenset[str]().union(*values_by_id.values())):
        return {}
    holds = LegalHold.objects.filter(kind=LegalHold.On.SUBJECT)
    if not include_lifted:
        holds = holds.filter(lifted_at=None)
    hold_ids_by_effect = defaultdict(list)
    for hold_id, subject in holds.values_list("id", build_subject_text(OuterRef("target"))):
        # `get_value_sets` runs a query, so subjects that contain none of the values are skipped.
        if subject and any(map(normalize_text(subject).__contains__, all_values)):
            value_sets = get_value_sets(subject)
            for effect_id, values in values_by_id.items():
                if any(map(values.issuperset, value_sets)):
                    hold_ids_by_effect[effect_id].append(str(hold_id))
    return dict(hold_ids_by_effect)


def _iter_values(document: object, *, include_keys: bool = False) -> Iterator[str]:
    return map(normalize_text, _iter_texts(document, include_keys=include_keys))


def _iter_texts(document: object, *, include_keys: bool = False) -> Iterator[str]:
    """Yield the text of each scalar in a JSON `document`, and optionally of each key."""
    if isinstance(document, dict) and include_keys:
        yield from document
    if isinstance(document, dict | list):
        for child in document.values() if isinstance(document, dict) else document:
            yield from _iter_texts(child, include_keys=include_keys)
    elif isinstance(document, str | int | float):
        yield format_scalar(document)
