"""Writes and formats the audit entry of a list export, with the values of its filters."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from typing import Any
from uuid import UUID

import django_filters.fields
import orjson
from django import forms
from django.db import transaction
from django.db.models import Model
from django.http import HttpRequest

from broker.core import audit, export_log
from broker.core.models import AuditEntry
from broker.core.timestamps import format_time
from broker.portal.fields import OrganizationField
from broker.portal.roles import get_actor
from broker.portal.timelines import get_reason_text
from broker.portal.view_log import target_getters

MAX_VALUE_LENGTH = 300
OMITTED_VALUE = "(not kept: it matched nothing)"

row_id_getters: dict[type[Model], Callable[[Any], object]] = {}
"""For a model with no entry in `target_getters`: the id of the chain or effect of a row, if any."""


def record_export(
    request: HttpRequest,
    name: str,
    form: forms.Form | None = None,
    *,
    has_matches: Callable[[], bool] = lambda: True,
) -> AuditEntry:
    """Audit the export of the list `name`, with the values of its valid filter `form`.

    Typed text is kept only if `has_matches`, which must apply the filters again. Text that matches
    nothing may have been erased, redacted or disposed of, and nothing would delete it again.
    """
    permanent, typed = _split_values(form) if form is not None else ({}, {})
    with transaction.atomic():
        if typed:
            export_log.lock_filter_values()
            if not has_matches():
                permanent |= dict.fromkeys(typed, OMITTED_VALUE)
                typed = {}
        reason = export_log.format_filter_values(typed)
        return audit.record_entry(
            get_actor(request),
            export_log.EXPORT_AUDIT_ACTION,
            "list",
            name,
            reason=reason,
            filters=form.changed_data if form is not None else [],
            filterValues=permanent,
        )


def _split_values(form: forms.Form) -> tuple[dict[str, str], dict[str, str]]:
    """Return, by label, the values that cannot name a person, and then those that can."""
    permanent, typed = {}, {}
    for name in form.changed_data:
        field, value = form[name], form.cleaned_data.get(name)
        label = str(field.label)
        is_listed = isinstance(field.field, django_filters.fields.ChoiceField | OrganizationField)
        if isinstance(value, datetime):
            permanent[label] = format_time(value)
        elif is_listed or isinstance(value, date | bool | UUID):
            permanent[label] = str(value)
        else:
            typed[label] = str(field.data)[:MAX_VALUE_LENGTH]
    return permanent, typed


def iter_row_ids(rows: Iterable[Model]) -> Iterator[object]:
    """Yield the ids of the chains, records and effects whose data `rows` show."""
    for row in rows:
        if get_target := target_getters.get(type(row)):
            yield from filter(None, get_target(row)[1:])
        elif (get_id := row_id_getters.get(type(row))) and (id := get_id(row)):
            yield id


def parse_details(entry: AuditEntry) -> dict[str, Any]:
    """Return the details of `entry`, or {} if they are malformed, which `verify_ledger` reports."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(details := orjson.loads(entry.details), dict):
            return details
    return {}


def describe_reason(entry: AuditEntry) -> str:
    """Return the reason of `entry`; for an export, the values of its filters."""
    if entry.action != export_log.EXPORT_AUDIT_ACTION:
        return get_reason_text(entry)
    permanent = export_log.format_filter_values(parse_details(entry).get("filterValues", {}))
    return "; ".join(filter(None, f"{permanent}\n{get_reason_text(entry)}".split("\n")))
