"""A record's history. Render a list of entries with `portal/parts/timeline.html`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Model, QuerySet
from django.utils.html import escape
from django.utils.safestring import SafeString

from broker.core.audit import is_reason_omitted
from broker.core.ids import get_max_id_at, get_min_id_at
from broker.core.models import AuditEntry
from broker.portal.hooks import Hook, Tone
from broker.portal.linkify import render_linkified


@dataclass(frozen=True)
class TimelineEntry:
    at: datetime
    title: str
    icon: str = "dot"
    tone: Tone = "neutral"
    text: str = ""
    quote: str = ""
    """User-written text, rendered as a block quote."""
    template: str = ""
    """A template to include, with this object as `entry` and `context` as `it`."""
    context: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class TimeRange:
    """The inclusive range of a timeline that a page shows. None means unbounded."""

    start: datetime | None = None
    end: datetime | None = None

    def build_id_filters(self, name: str = "id") -> dict[str, str]:
        """Return `filter` keyword arguments that apply the range to the UUIDv7 column `name`."""
        start = {f"{name}__gte": get_min_id_at(self.start)} if self.start else {}
        return start | ({f"{name}__lte": get_max_id_at(self.end)} if self.end else {})


entries: defaultdict[type[Model], Hook[TimelineEntry]] = defaultdict(Hook)
"""Called with the request, the record and a `TimeRange`."""


def get_audit_entries(target_id: object) -> QuerySet[AuditEntry]:
    return AuditEntry.objects.filter(target_id=str(target_id)).select_related("reason")


def format_actor(actor: str) -> str:
    kind, _, name = actor.partition(":")
    if kind == "standing" or name.startswith("standing-authority/"):
        return "A standing authority"
    return {"command": f"{name} (command line)", "client": f"API client {name}"}.get(kind, name)


def render_reason(entry: AuditEntry) -> SafeString:
    """Render the reason or note of `entry`. URLs become links only in text that staff wrote."""
    text = get_reason_text(entry)
    return render_linkified(text) if entry.actor.startswith("staff:") else escape(text)


def get_reason_text(entry: AuditEntry) -> str:
    if hasattr(entry, "reason"):
        return entry.reason.visible_text
    return "(erased)" if entry.reason_hash or is_reason_omitted(entry) else ""
