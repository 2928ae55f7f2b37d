"""Audit entries for staff views, written at most once in each `VIEW_INTERVAL`.

A page reads in a snapshot, which cannot see the entry of a concurrent request. So a page only
queues its views, and the site writes them afterwards, before it sends the response.
"""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakKeyDictionary

from django.db import transaction
from django.db.models import Model
from django.http import HttpRequest

from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.canonical import to_canonical_fragment, to_canonical_json
from broker.core.db.advisory_locks import LockKey, acquire_advisory_lock
from broker.core.ids import get_max_id_at, get_min_id_at
from broker.core.models import AuditEntry
from broker.portal.roles import get_actor

VIEW_INTERVAL = timedelta(minutes=15)


class AuditTarget(NamedTuple):
    """The chain or effect whose data a row shows."""

    type: str
    id: object
    outcome_id: object = None
    """Set if the row shows only this record of the chain."""


class _View(NamedTuple):
    action: str
    target_type: str
    target_id: str
    details: Mapping[str, Any]


target_getters: dict[type[Model], Callable[[Any], AuditTarget]] = {}
"""The models whose detail pages and action forms are logged as a view of the returned target."""

newer_row_checks: dict[str, Callable[[str, UUID], bool]] = {}
"""By target type: whether the target with an id has a record or an effect newer than a UUIDv7."""

_views_by_request = WeakKeyDictionary[HttpRequest, list[_View]]()


def record_view(
    request: HttpRequest, target_type: str, target_id: object, *, action: str = "", **details: Any
) -> None:
    """Queue an audit entry for a view of the target. `action` defaults to `TARGET_TYPE.view`."""
    view = _View(action or f"{target_type}.view", target_type, str(target_id), details)
    _views_by_request.setdefault(request, []).append(view)


def record_row_view(request: HttpRequest, row: Model) -> None:
    """Queue a view of the target of `row`, if its model is in `target_getters`."""
    if (get_target := target_getters.get(type(row))) is None:
        return
    target_type, id, outcome_id = get_target(row)
    if outcome_id:
        record_view(request, target_type, id, action="outcome.view", outcomeId=str(outcome_id))
    else:
        record_view(request, target_type, id)


def write_queued_views(request: HttpRequest) -> None:
    """Write each view of `request` that has no equal entry within `VIEW_INTERVAL`.

    A database error propagates, so that no page is shown without its entry.
    """
    for view in _views_by_request.pop(request, ()):
        actor = get_actor(request)
        if _is_logged(actor, view):
            continue
        with transaction.atomic():
            acquire_advisory_lock(LockKey.VIEW_LOG, f"{actor} {view.target_id}")
            if not _is_logged(actor, view):
                audit.record_entry(
                    actor, view.action, view.target_type, view.target_id, **view.details
                )


def _is_logged(actor: Actor, view: _View) -> bool:
    """Whether a recent entry covers `view`. The history of a row omits entries older than it."""
    now = db.get_database_time()
    entries = AuditEntry.objects.filter(
        # With the upper bound, a clock that was set back does not suspend logging.
        id__range=(get_min_id_at(now - VIEW_INTERVAL), get_max_id_at(now)),
        target_id=view.target_id,
        actor=str(actor),
        action=view.action,
        details=to_canonical_json(to_canonical_fragment(view.details)),
    )
    if (entry_id := max(entries.values_list("id", flat=True), default=None)) is None:
        return False
    has_newer_row = None if view.details else newer_row_checks.get(view.target_type)
    return not (has_newer_row and has_newer_row(view.target_id, entry_id))
