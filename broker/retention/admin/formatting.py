"""Labels and formatters for the retention pages."""

import re
from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

from django.utils import timezone

from broker.portal.display import (
    format_count,
    get_detail_url,
    render_badge,
    render_lines,
    render_link,
    render_timestamp,
    render_with_subtitle,
)
from broker.portal.hooks import Tone
from broker.portal.timelines import format_actor
from broker.retention.models.holds import Target
from broker.retention.rules import Blocker, ItemStatus, TargetType
from outcomes.admin.formatting import format_reference_name
from outcomes.models import ExecutionReference
from reconciliation.admin.formatting import format_subject
from reconciliation.models import Effect

TARGET_TYPE_LABELS = {TargetType.CHAIN.value: "Chain", TargetType.EFFECT.value: "Effect"}
BLOCKER_LABELS = {
    Blocker.HELD.value: ("Legal hold", "Every hold on it must be lifted."),
    Blocker.DISPUTED.value: ("Disputed", "A partner must correct the disputed head."),
    Blocker.CONFLICTING.value: (
        "Conflicting records",
        "A partner must send a correction with the code dispute-resolved.",
    ),
    Blocker.UNRESOLVED_EFFECT.value: (
        "Unresolved effect",
        "Support must verify the UNKNOWN effect, or release it. A request that is waiting for "
        "approval must be decided first.",
    ),
    Blocker.DECISION_REQUIRED.value: (
        "Undecided effect",
        "Support must record a decision on the DISPROVED effect.",
    ),
    Blocker.UNREVIEWED_CONTRADICTION.value: (
        "Unreviewed contradiction",
        "Support must review the later evidence against the effect's result.",
    ),
}
ITEM_STATUS_LABELS: dict[str, tuple[str, Tone]] = {
    ItemStatus.WAITING: ("Waiting", "info"),
    ItemStatus.HELD: ("Suspended by a hold", "warning"),
    ItemStatus.DISPOSED: ("Disposed of", "good"),
    ItemStatus.CHANGED: ("Kept: changed since the proposal", "neutral"),
    ItemStatus.NOT_DUE: ("Kept: its period became longer", "neutral"),
    ItemStatus.GONE: ("No longer there", "bad"),
    ItemStatus.FAILED: ("Kept: the database refused", "bad"),
    ItemStatus.WITHDRAWN: ("Kept: withdrawn", "neutral"),
}
REFERENCE_NAME_FIELDS = ("external_refs", "exchange_id", "deduplication_key")
NO_END_LABEL = "No end"
_UNITS = {"Y": "year", "M": "month", "W": "week", "D": "day"}


def format_date(at: datetime) -> str:
    local = timezone.localtime(at)
    return f"{local.day} {local:%b %Y}"


def render_date(at: datetime | None) -> str:
    return render_timestamp(at, format_date(at)) if at else ""


def render_actor_and_time(actor: str | None, at: datetime | None) -> str:
    return render_with_subtitle(format_actor(actor), render_timestamp(at)) if actor and at else ""


def format_period(text: str | None) -> str:
    parts = re.findall(r"(\d+)([YMWD])", text or "")
    return " ".join(format_count(int(count), _UNITS[unit]) for count, unit in parts) or "For ever"


def render_policy(policy: str | None, period: str | None) -> str:
    """Render `period`, with `policy` as its subtitle. With no `policy`, the action sets it."""
    if policy is None and period is None:
        return render_with_subtitle("Everything is kept", "No period is set")
    return render_with_subtitle(
        format_period(period), f"Policy {policy}" if policy else "Set by the action"
    )


def render_scope(kind: str, name: str) -> str:
    return render_with_subtitle(name, "Relationship" if kind == TargetType.CHAIN else "Action")


def format_counts(records: int, effects: int) -> str:
    counts = [(records, "record"), (effects, "effect")]
    return ", ".join(format_count(*count) for count in counts if count[0]) or "No records"


def render_blockers(blockers: Iterable[str]) -> str:
    return render_lines(
        render_with_subtitle(
            render_badge(BLOCKER_LABELS[key][0], "warning"), BLOCKER_LABELS[key][1]
        )
        for key in blockers
    )


def render_item_status(value: str) -> str:
    return render_badge(*ITEM_STATUS_LABELS[value])


def format_target(target: Target | None, *, default: object) -> str:
    """Return the display name of `target`, or `default` as text if `target` is None."""
    if isinstance(target, Effect):
        return format_subject(target) if target.subject_id else target.action
    return format_reference_name(target) if target else str(default)


def get_target_url(target: Target | None) -> str | None:
    return get_detail_url(type(target), target.id) if target else None


def render_target_link(target: Target) -> str:
    """Render a link to `target`. Effects on one subject share a name, so the id's end follows."""
    link = render_link(get_detail_url(type(target), target.id), format_target(target, default=""))
    kind = TargetType.EFFECT if isinstance(target, Effect) else TargetType.CHAIN
    return render_with_subtitle(link, f"{TARGET_TYPE_LABELS[kind]} …{str(target.id)[-8:]}")


def load_targets(ids: Iterable[UUID | str]) -> dict[str, Target]:
    """Return the references and effects among `ids`, by id. Disposed ones are absent."""
    ids = list(ids)
    references = ExecutionReference.objects.only(*REFERENCE_NAME_FIELDS)
    effects = Effect.objects.select_related("details")
    targets: list[Target] = [*references.filter(id__in=ids), *effects.filter(id__in=ids)]
    return {str(target.id): target for target in targets}
