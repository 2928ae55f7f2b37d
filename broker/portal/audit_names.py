"""The names that pages show for the audit log's actors and targets, and filters that take them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from django import forms
from django.db.models import Q
from django.db.models.functions import Right
from django.db.models.lookups import Exact

from broker.core import db
from broker.core.ids import parse_id
from broker.core.models import AuditEntry, Organization
from broker.core.models.audit import TARGET_SUFFIX_LENGTH
from broker.core.text import normalize_text
from broker.portal.timelines import format_actor
from broker.portal.view_log import AuditTarget

MAX_NAME_LENGTH = 2000
MAX_TARGETS = 1000

_OPAQUE_ID_PATTERN = re.compile(r"[0-9a-f-]{36,}")
# Lists prefix a shortened id with its type, as in "Chain …c7eb6814".
_SHORT_ID_PATTERN = re.compile(
    rf"(?:(?:[a-z-]+ )?(?:…|\.\.\.))?([0-9a-f]{{{TARGET_SUFFIX_LENGTH}}})"
)
# One index probe per distinct value (a loose index scan), whatever the table's size.
_DISTINCT_VALUES_SQL = """
    WITH RECURSIVE found (value) AS (
        SELECT min({column}) FROM audit_entry
        UNION ALL
        SELECT (SELECT min({column}) FROM audit_entry WHERE {column} > found.value)
        FROM found WHERE value IS NOT NULL
    )
    SELECT value FROM found WHERE value IS NOT NULL
"""

name_loaders: dict[str, Callable[[Collection[str]], Mapping[str, str]]] = {}
"""By target type: a function from target ids to the names of those that still have one."""
target_finders: list[Callable[[str], Iterable[AuditTarget]]] = []
"""Functions from a name to its targets. Each may stop after `MAX_TARGETS` + 1 of them."""


def list_distinct_values(column: str) -> list[str]:
    """Return the sorted values of `column`, which must lead an index of the audit log."""
    return [value for (value,) in db.execute_sql(_DISTINCT_VALUES_SQL.format(column=column))]


def load_target_names(entries: Iterable[AuditEntry]) -> dict[str, str]:
    """Return the names of the targets of `entries`, by target id, in one query for each type."""
    ids_by_type = defaultdict(set)
    for entry in entries:
        ids_by_type[entry.target_type].add(entry.target_id)
    loaded = (load(ids_by_type[target_type]) for target_type, load in name_loaders.items())
    return {id: name for names in loaded for id, name in names.items()}


def shorten_id(target_id: str) -> str:
    is_opaque = _OPAQUE_ID_PATTERN.fullmatch(target_id)
    return f"…{target_id[-TARGET_SUFFIX_LENGTH:]}" if is_opaque else target_id


class _ConditionField(forms.CharField):
    """Cleans a name to a condition on `AuditEntry`."""

    def clean(self, value: object) -> Q | None:
        text: str = super().clean(value)
        if len(text) > MAX_NAME_LENGTH:
            raise forms.ValidationError(f"Enter at most {MAX_NAME_LENGTH:,} characters.")
        return self.build_condition(text) if text else None

    def build_condition(self, text: str) -> Q:
        raise NotImplementedError


class ActorField(_ConditionField):
    """Takes an actor as any page shows it. An organization stands for all of its API clients."""

    def build_condition(self, text: str) -> Q:
        names = {normalize_text(name) for name in [text, *_find_organization_ids(text)]}
        actors = list_distinct_values("actor")
        return Q(actor__in=[actor for actor in actors if names & _get_actor_names(actor)])


def _get_actor_names(actor: str) -> set[str]:
    kind, _, name = actor.partition(":")
    organization, _, client = name.partition("/")
    names = actor, name, format_actor(actor), organization, client, f"{kind}:{organization}"
    return set(map(normalize_text, names))


class TargetField(_ConditionField):
    """Takes a target's id, its shortened id, or a name that `target_finders` know."""

    def build_condition(self, text: str) -> Q:
        targets = {target for find in target_finders for target in find(text)}
        if len(targets) > MAX_TARGETS:
            raise forms.ValidationError(f"Over {MAX_TARGETS:,} records have this name. Use an id.")
        ids = {str(target.id) for target in targets if not target.outcome_id}
        condition = Q(target_id__in={parse_id(text) or text, *ids, *_find_organization_ids(text)})
        for _, chain_id, outcome_id in targets:
            if outcome_id and str(chain_id) not in ids:
                condition |= Q(target_id=str(chain_id), details__contains=str(outcome_id))
        if match := _SHORT_ID_PATTERN.fullmatch(text.lower()):
            condition |= Q(Exact(Right("target_id", TARGET_SUFFIX_LENGTH), match[1]))
        return condition


def _find_organization_ids(text: str) -> list[str]:
    organizations = Organization.objects.filter(Q(id__iexact=text) | Q(name__iexact=text))
    return list(organizations.values_list("id", flat=True))
