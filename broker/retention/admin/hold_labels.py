"""The names of legal holds, for every row and page that shows something as held."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from django.db.models import OuterRef, QuerySet
from django.utils.text import Truncator

from broker.portal import display, hooks
from broker.portal.list_views import Column
from broker.portal.timelines import get_reason_text
from broker.retention.admin import formatting
from broker.retention.hold_coverage import get_hold_ids_by_target
from broker.retention.models import LegalHold
from broker.retention.subjects import build_subject_text

On = LegalHold.On

MAX_HOLDS_IN_CELL = 5
MAX_HOLDS_IN_PANEL = 50
MAX_TARGETS_PER_HOLD = 5
MAX_REASON_CHARACTERS = 120


def build_hold_queryset() -> QuerySet[LegalHold]:
    """Return all holds, with their reasons and the annotation `subject_text`."""
    holds = LegalHold.objects.select_related("placing__reason", "lifting__reason")
    return holds.annotate(subject_text=build_subject_text(OuterRef("target")))


def prefetch_hold_targets(holds: Sequence[LegalHold]) -> None:
    targets = formatting.load_targets(hold.target for hold in holds if hold.kind == On.REFERENCE)
    for hold in holds:
        hold.target_object = targets.get(hold.target)


def load_holds(hold_ids: Iterable[object]) -> dict[str, LegalHold]:
    """Return the holds `hold_ids` by id, oldest first, with all that their names need."""
    holds = list(build_hold_queryset().filter(id__in=set(map(str, hold_ids))).order_by("id"))
    prefetch_hold_targets(holds)
    return {str(hold.id): hold for hold in holds}


def load_holds_by_target(target_ids: Iterable[object]) -> dict[str, list[LegalHold]]:
    """Return the holds in force on each of `target_ids`, in a fixed number of queries."""
    hold_ids_by_target = get_hold_ids_by_target(target_ids)
    holds = load_holds(chain.from_iterable(hold_ids_by_target.values()))
    return {target: [holds[id] for id in ids] for target, ids in hold_ids_by_target.items()}


def format_hold_target(hold: Any) -> str:
    if hold.kind == On.SUBJECT:
        return str(hold.subject_text or "(erased)")
    return formatting.format_target(hold.target_object, default=hold.target)


def format_hold_name(hold: LegalHold) -> str:
    return f"Hold on {hold.kind} {format_hold_target(hold)}"


def render_hold(hold: LegalHold) -> str:
    """Render a link to `hold`, with the start of its reason."""
    link = display.render_link(display.get_detail_url(LegalHold, hold.id), format_hold_name(hold))
    reason = Truncator(get_reason_text(hold.placing)).chars(MAX_REASON_CHARACTERS)
    return display.render_with_subtitle(link, reason)


def render_holds(holds: Sequence[LegalHold]) -> str:
    omitted_count = len(holds[MAX_HOLDS_IN_CELL:])
    remainder = omitted_count and f"And {display.format_count(omitted_count, 'more hold')}"
    return display.render_lines([*map(render_hold, holds[:MAX_HOLDS_IN_CELL]), remainder])


def build_hold_columns(label: str = "Held by", *, on_page: bool = True) -> list[Column]:
    """Return the columns of a row's `holds` attribute. An export has every hold, and its id."""
    return [
        Column(
            label,
            lambda row: [format_hold_name(hold) for hold in row.holds],
            lambda row: render_holds(row.holds),
            on_page=on_page,
        ),
        Column("Hold ids", lambda row: [hold.id for hold in row.holds], on_page=False),
    ]


def build_held_panel(
    target_ids_by_hold: Mapping[str, Sequence[str]],
    *,
    intro: str,
    get_list_url: Callable[[str], str] | None = None,
) -> hooks.Panel:
    """Return the "What is held" panel of a disposal or an erasure: each hold, with its targets.

    `get_list_url` maps a hold's id to the list of all its targets. The holds with the most targets
    come first. A hold with no target ids is on the request's subject alone.
    """
    hold_ids = sorted(target_ids_by_hold, key=lambda id: (-len(target_ids_by_hold[id]), id))
    samples = {
        id: target_ids_by_hold[id][:MAX_TARGETS_PER_HOLD] for id in hold_ids[:MAX_HOLDS_IN_PANEL]
    }
    holds = load_holds(samples)
    targets = formatting.load_targets(chain.from_iterable(samples.values()))
    groups = [
        {
            "hold": render_hold(holds[hold_id]),
            "targets": [formatting.render_target_link(targets[id]) for id in ids if id in targets],
            "omitted_count": len(target_ids_by_hold[hold_id]) - len(ids),
            "url": get_list_url and get_list_url(hold_id),
        }
        for hold_id, ids in samples.items()
    ]
    context = {"intro": intro, "groups": groups, "omitted_count": len(hold_ids) - len(samples)}
    return hooks.Panel("What is held", "retention/held.html", context)
