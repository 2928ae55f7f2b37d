"""Form fields and lookups that resolve a staff member's input to one object."""

from django import forms
from django.db.models import Q
from django_filters import Filter

from broker.core.models import PartnerRelationship, RetentionPolicy
from broker.core.problems import Problem, make_validation_error
from broker.core.services.validation import resolve_id
from broker.portal.pickers import PickerInput
from outcomes.models import ExecutionReference
from outcomes.selectors import filter_by_identifier
from reconciliation.models import Effect


class ScopeField(forms.CharField):
    """Accepts a relationship's id, case-insensitively, or an action's name."""

    def clean(self, value: object) -> str:
        text: str = super().clean(value)
        return text and resolve_id(PartnerRelationship, text)


class PolicyField(forms.CharField):
    widget = PickerInput("policy")

    def clean(self, value: object) -> str:
        text: str = super().clean(value)
        return text and resolve_id(RetentionPolicy, text)


class ScopeFilter(Filter):
    field_class = ScopeField


class PolicyFilter(Filter):
    field_class = PolicyField


def find_reference(text: str) -> ExecutionReference:
    """Return the only reference that `text` identifies. Raise `Problem` for none or several."""
    matches = list(filter_by_identifier(ExecutionReference.objects.all(), text)[:2])
    if len(matches) != 1:
        raise _build_lookup_problem("reference", is_ambiguous=bool(matches), advice="Use its id.")
    return matches[0]


def find_effect(text: str) -> Effect | None:
    """Return an effect that `text` names by id, key or subject value.

    Return None if `text` is to be taken as a whole subject: it is one, or it matches nothing.
    Raise a `Problem` if it matches several subjects.
    """
    matches = Effect.objects.search(text)
    if Effect.objects.on_subject(text).exists() or not (first := next(iter(matches[:1]), None)):
        return None
    same_subject = Q(subject=first.subject_id) if first.subject_id else Q(id=first.id)
    if matches.exclude(same_subject).exists():
        advice = "Give the whole subject, such as subscription:sub-381."
        raise _build_lookup_problem("subject", is_ambiguous=True, advice=advice)
    return first


def _build_lookup_problem(noun: str, *, is_ambiguous: bool, advice: str) -> Problem:
    cause = f"More than one {noun} matches this." if is_ambiguous else f"No {noun} matches this."
    return make_validation_error("/target", f"{cause} {advice}")
