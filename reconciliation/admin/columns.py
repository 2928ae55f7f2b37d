"""Columns and the base view that all lists of effects share."""

from datetime import datetime

from django.db.models import Prefetch, QuerySet, prefetch_related_objects
from django.http import HttpRequest

from broker.portal import display
from broker.portal.list_views import Column, KeysetListView
from reconciliation import registry
from reconciliation.admin import formatting
from reconciliation.models import Effect, EffectDetails
from reconciliation.rules.enums import Outcome, Reason
from reconciliation.support.models import Assignment


def get_action_choices() -> list[tuple[str, str]]:
    return [(name, name) for name in sorted(registry.get_catalog().actions)]


def prefetch_details(path: str = "details") -> Prefetch[str]:
    """Prefetch `EffectDetails` at `path`, deferring its columns that can be large."""
    large_columns = "input", "errors", "external_refs", "external_ref_terms"
    return Prefetch(path, EffectDetails.objects.defer(*large_columns))


def _render_state(effect: Effect) -> str:
    overdue = (
        display.render_badge("Overdue", "bad", "clock") if formatting.is_overdue(effect) else ""
    )
    contradicted = (
        display.render_badge("Contradicted", "bad", "alert") if effect.contradictions.all() else ""
    )
    return display.render_lines([formatting.render_state_badge(effect), overdue, contradicted])


def _get_resolution_time(effect: Effect) -> datetime | None:
    """Return the time of the final result. A request for approval settles nothing, so has none."""
    is_final = effect.outcome != Outcome.UNKNOWN and effect.reason != Reason.APPROVAL_REQUIRED
    return effect.last_recorded_at if is_final else None


SUBJECT_COLUMN = Column(
    "Subject",
    formatting.format_subject,
    lambda row: display.render_with_subtitle(formatting.format_subject(row), row.action),
)
STATE_COLUMN = Column("Outcome", "outcome", _render_state)
REASON_COLUMN = Column("Why", formatting.format_reason)
PARTNER_COLUMN = Column("Partner", "organization_id")
AGE_COLUMN = Column(
    "Age", "submitted_at", lambda row: display.render_age(row.submitted_at), in_export=False
)
ASSIGNEE_COLUMN = Column("Assignee", formatting.get_assignee_name)
EXPORT_COLUMNS = [
    Column("Action", "action", on_page=False),
    Column("Reason", "reason", on_page=False),
    Column("Overdue", formatting.is_overdue, on_page=False),
    Column("Proposed at", "submitted_at", on_page=False),
    Column("Deduplication key", "deduplication_key", on_page=False),
    Column("Id", "id", on_page=False),
    Column("Resolved at", _get_resolution_time, on_page=False, is_time=True),
]


class EffectListView(KeysetListView[Effect]):
    def get_queryset(self, request: HttpRequest) -> QuerySet[Effect]:
        return Effect.objects.all()

    def prefetch_rows(self, rows: list[Effect]) -> None:
        # Prefetched, not joined: a join could stop the planner from using the list's index.
        assignments = Assignment.objects.select_related("assignee")
        prefetch_related_objects(
            rows,
            prefetch_details(),
            "releases",
            "contradictions",
            Prefetch("assignment", assignments),
        )

    def get_row_url(self, row: Effect) -> str:
        return display.get_detail_url(Effect, row.id)
