"""Optimistic locking for forms: a form carries the version that it was opened with.

Every change to a configuration record writes an audit entry, so their count is the
record's version. Unlike a hash of its fields, it also changes when a change is made and reverted.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django import forms
from django.db import transaction
from django.db.models import Model, QuerySet

from broker.core.db.advisory_locks import LockKey, acquire_advisory_lock
from broker.core.models import AuditEntry
from broker.core.problems import Problem
from broker.portal import timelines

_TARGET_TYPES_BY_MODEL_NAME = {
    "organization": "organization",
    "partnerrelationship": "relationship",
    "retentionpolicy": "policy",
    "apiclient": "client",
    "user": "staff",
    "webhook": "webhook",
    "standingauthority": "standing-authority",
}


class StaleFormError(Problem):
    """The submitted form's version is not the current one."""

    def __init__(self) -> None:
        super().__init__(
            "validation-failed",
            "This was changed while your form was open, so nothing was saved. What you entered "
            "is still below. Check it against what is there now, then confirm again.",
        )


def get_configuration_changes(record: object) -> QuerySet[AuditEntry] | None:
    """Return the audit entries that changed `record`, or None if it is not configuration."""
    if not isinstance(record, Model):
        return None
    if (target_type := _TARGET_TYPES_BY_MODEL_NAME.get(str(record._meta.model_name))) is None:
        return None
    # The audit log identifies clients and staff by name, not by serial primary key.
    entries = timelines.get_audit_entries(record if isinstance(record.pk, int) else record.pk)
    return entries.filter(action__startswith=f"{target_type}.").exclude(action="staff.signed-in")


@contextmanager
def require_version(
    submitted: str | None, get_version: Callable[[], str | None], *, lock_key: str
) -> Iterator[None]:
    """Run the block in a transaction, or raise `StaleFormError` if `submitted` is not current.

    Forms with the same `lock_key` are serialized, so of two with one version only one is saved.
    """
    with transaction.atomic():
        acquire_advisory_lock(LockKey.FORM_VERSION, lock_key)
        if submitted != get_version():
            raise StaleFormError
        yield


def add_current_values(form: forms.Form, current_values: Mapping[str, Any]) -> None:
    """Add an error with its stored value to each field of `form` that would overwrite it."""
    for name in current_values.keys() & form.changed_data:
        value = current_values[name]
        labels = dict(getattr(form.fields[name], "choices", ()))
        items = value if isinstance(value, list) else [value]
        text = "; ".join(str(labels.get(item, item)) for item in items if item)
        form.add_error(name, f"It is now: {text or 'empty'}")
