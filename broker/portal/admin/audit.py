"""Pages of the audit log."""

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django_filters import Filter

from broker.core.ids import parse_id
from broker.core.models import AuditEntry
from broker.portal import audit_names, display
from broker.portal.export_audit import describe_reason
from broker.portal.filters import (
    DynamicSelectFilter,
    ListFilterSet,
    build_time_filters,
)
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.roles import COMPLIANCE
from broker.portal.site import MenuItem


def get_action_choices() -> list[tuple[str, str]]:
    return [(action, action) for action in audit_names.list_distinct_values("action")]


class ConditionFilter(Filter):
    """Applies the `Q` that its field cleans the input to."""

    def filter(self, qs: QuerySet[AuditEntry], value: Q | None) -> QuerySet[AuditEntry]:
        return qs.filter(value) if value else qs


class ActorFilter(ConditionFilter):
    field_class = audit_names.ActorField


class TargetFilter(ConditionFilter):
    field_class = audit_names.TargetField


def render_target(entry: AuditEntry, text: str = "") -> str:
    name, text = entry.target_id, text or entry.target_id
    title = (
        display.render_link(display.get_page_url("search", q=name), text)
        if parse_id(name)
        else text
    )
    return display.render_with_subtitle(title, entry.target_type)


def render_short_target(entry: AuditEntry) -> str:
    """Render the target's name, or its truncated id, so the reason fits a laptop's viewport."""
    return render_target(entry, entry.target_name or audit_names.shorten_id(entry.target_id))


def render_actor(entry: AuditEntry) -> str:
    name, _, client = entry.actor.partition("/")
    return display.render_with_subtitle(name, client) if client else name


class AuditEntryFilterSet(ListFilterSet):
    actor = ActorFilter(label="Who")
    action = DynamicSelectFilter(label="What", choices=get_action_choices)
    target = TargetFilter(label="Target")
    since, until = build_time_filters("id")


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyModelAdmin[AuditEntry]):
    title = "Audit log"
    intro = "Who looked at, exported or decided what, newest first."
    empty_text = "Every operation, export and view of a record appears here."
    roles = COMPLIANCE
    menu_item = MenuItem("Compliance", "Audit log", "eye", 90)
    columns = [
        Column("When", "at"),
        Column("Who", "actor", render_actor),
        Column("What", "action"),
        Column("Kind", "target_type", on_page=False),
        Column("Target", "target_id", render_short_target),
        Column("Why", describe_reason),
        Column("Details", "details", on_page=False),
        Column("Id", "id", on_page=False),
        Column("Target name", "target_name", on_page=False),
    ]
    detail_fields = [
        *columns[:3],
        Column("Target", "target_id", render_target),
        Column("Why", describe_reason),
        Column("Details", "details", lambda entry: display.render_json(entry.details)),
        Column("Place in the checkpoints", lambda entry: entry.position or "Not sealed yet"),
        Column("Id", "id", lambda entry: display.render_code(entry.id)),
    ]
    filterset_class = AuditEntryFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[AuditEntry]:
        return AuditEntry.objects.select_related("reason")

    def prefetch_rows(self, rows: list[AuditEntry]) -> None:
        names = audit_names.load_target_names(rows)
        for row in rows:
            row.target_name = names.get(row.target_id, "")

    def get_object_title(self, record: AuditEntry) -> str:
        return record.action
