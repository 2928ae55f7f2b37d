"""Pages of the event feed."""

from uuid import UUID

from django.contrib import admin
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import QuerySet
from django_filters import UUIDFilter

from broker.core.db import build_any_filter
from broker.core.models import Event
from broker.portal import display
from broker.portal.filters import (
    ListFilterSet,
)
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.site import MenuItem


def format_event_type(event: Event) -> str:
    """Format a type such as `pcx.execution-outcome.recorded.v1` as "Execution outcome recorded"."""
    return " ".join(event.type.split(".")[1:-1]).replace("-", " ").capitalize()


def render_owner_link(event: Event) -> str:
    return display.render_link(
        display.get_page_url("search", q=event.owner_id), display.render_code(event.owner_id)
    )


def _filter_by_owner(events: QuerySet[Event], _name: str, owner_id: UUID) -> QuerySet[Event]:
    """Select positions in a subquery: for an owner with many events, the planner scans the feed."""
    positions = Event.objects.filter(owner_id=owner_id).values("position")
    return events.filter(build_any_filter("position", ArraySubquery(positions)))


class EventFilterSet(ListFilterSet):
    about = UUIDFilter(label="Reference or effect id", method=_filter_by_owner)


@admin.register(Event)
class EventAdmin(ReadOnlyModelAdmin[Event]):
    title = "Events"
    intro = "What partners are told through the feed and their webhooks, newest first."
    empty_text = "Each record, result, decision and release adds an event here, a moment after it."
    menu_item = MenuItem("Ledger", "Events", "wave", 60)
    columns = [
        Column("Event", "type", format_event_type),
        Column("When", "occurred_at"),
        Column("Reference or effect", "owner_id", render_owner_link),
        Column("Position", "position"),
        Column("Document", "document", on_page=False),
    ]
    detail_fields = [
        *columns[1:4],
        Column("CloudEvent", "document", lambda event: display.render_json(event.document)),
    ]
    filterset_class = EventFilterSet

    def get_object_title(self, record: Event) -> str:
        return format_event_type(record)
