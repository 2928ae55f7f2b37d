"""What the requester can choose to hide, and what the approver sees before and after deciding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import Truncator

from broker.core.models import AuditEntry
from broker.portal import display, hooks, timelines
from broker.portal.request_cache import cache_per_request
from outcomes.models import ExecutionOutcome, ExecutionReference, Redaction
from outcomes.redaction_selectors import find_quoting_reasons, plan_redaction
from outcomes.rules.redaction import fields
from outcomes.rules.redaction.fields import Document, Path
from outcomes.rules.redaction.plan import Occurrence, RedactionPlan, Target, compute_text_id
from outcomes.rules.schemas import FREE_FORM_FIELDS

MAX_LISTED = 200
MAX_VALUE_CHARACTERS = 300


class PreviewItem(NamedTuple):
    text: str
    location: str
    url: str


def iter_choices(document: Document) -> Iterator[tuple[str, str]]:
    """Yield (pointer, label) for each value that can be hidden, with whole objects first."""
    paths: list[Path] = [(name,) for name in FREE_FORM_FIELDS if document.get(name)]
    paths += (
        text.path
        for text in fields.iter_redactable_texts(document)
        if not text.is_key or fields.has_data_key(text.path)
    )
    for path in sorted(dict.fromkeys(paths), key=lambda path: path[0] in FREE_FORM_FIELDS):
        pointer = fields.format_pointer(path)
        yield pointer, _render_label(_format_value(document, path), pointer)


def _render_label(text: str, location: str) -> str:
    return format_html("<span>{}</span>", display.render_with_subtitle(text, location))


def _format_value(document: Document, path: Path) -> str:
    value = fields.get_value(document, path)
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    return Truncator(text).chars(MAX_VALUE_CHARACTERS)


@cache_per_request
def get_plan(_: HttpRequest, redaction: Redaction) -> RedactionPlan:
    """Return the plan of `redaction`. Caching it means one scan, and a version of what is shown."""
    return plan_redaction(redaction)


def list_optional_items(request: HttpRequest, redaction: Redaction) -> list[tuple[str, str]]:
    """Return form choices for the other occurrences of the text, which the approver may keep."""
    if not redaction.is_pending:
        return []
    repeated = get_plan(request, redaction).repeated[:MAX_LISTED]
    return [(item.id, _render_label(*_describe_occurrence(item)[:2])) for item in repeated]


def list_refused_texts(request: HttpRequest, redaction: Redaction) -> list[tuple[str, str]]:
    """Return form choices for the texts that new records could not repeat, shortest first."""
    texts = get_plan(request, redaction).get_hidden_texts(()) if redaction.is_pending else []
    return [
        (compute_text_id(text), Truncator(text).chars(MAX_VALUE_CHARACTERS))
        for text in texts[:MAX_LISTED]
    ]


def describe_unlisted_texts(request: HttpRequest, redaction: Redaction) -> str:
    """Return a warning if `list_refused_texts` omits some texts, and otherwise ""."""
    count = len(get_plan(request, redaction).matcher.texts) if redaction.is_pending else 0
    if count <= MAX_LISTED:
        return ""
    return f" These are the {MAX_LISTED} shortest of {count:,}. The others are refused too."


def build_panels(request: HttpRequest, redaction: Redaction) -> list[hooks.Panel]:
    """Return the preview of a pending `redaction`, or the records that an approved one covered."""
    if redaction.status == Redaction.Status.APPROVED:
        return [_build_covered_panel(redaction)]
    if not redaction.is_pending:
        return []
    plan = get_plan(request, redaction)
    return [
        _build_occurrences_panel("What will be hidden", plan.requested, "It is hidden already."),
        _build_occurrences_panel(
            "The same text elsewhere in the chain",
            plan.repeated,
            "None was found. Text that is worded differently needs a request of its own.",
        ),
        _build_panel(
            "Notes and reasons that quote it",
            [*_iter_quoting_reasons(redaction, plan)],
            footer="Any that are listed here are hidden too.",
        ),
        _build_panel(
            "What cannot be hidden",
            [*_iter_unredactable(plan)],
            footer="Backups, earlier exports and partners' own copies keep the text.",
        ),
    ]


def _build_panel(title: str, items: Sequence[PreviewItem], footer: str = "") -> hooks.Panel:
    context = {"items": items[:MAX_LISTED], "footer": footer}
    return hooks.Panel(title, "outcomes/redaction_preview.html", context)


def _build_occurrences_panel(title: str, items: list[Occurrence], empty_text: str) -> hooks.Panel:
    footer = "" if items else empty_text
    if len(items) > MAX_LISTED:
        footer = f"These are the first {MAX_LISTED} of {len(items):,}. The others are hidden too."
    return _build_panel(title, [*map(_describe_occurrence, items[:MAX_LISTED])], footer)


def _build_covered_panel(redaction: Redaction) -> hooks.Panel:
    versions = redaction.versions.order_by("target_id")
    items = [
        PreviewItem(_format_target_name(sequence), "", _get_target_url(id, sequence))
        for id, sequence in versions.values_list("target_id", "outcome__sequence")[:MAX_LISTED]
    ]
    return _build_panel("What it covered", items, "" if items else "It was hidden already.")


def _iter_unredactable(plan: RedactionPlan) -> Iterator[PreviewItem]:
    for target, text in plan.identifiers:
        yield _describe_text(target, text, "its deduplication key or exchange id")


def _iter_quoting_reasons(redaction: Redaction, plan: RedactionPlan) -> Iterator[PreviewItem]:
    for reason in find_quoting_reasons(redaction.reference_id, plan.matcher):
        location = f"By {timelines.format_actor(reason.entry.actor)}"
        yield PreviewItem(reason.text, location, display.get_detail_url(AuditEntry, reason.pk))


def _describe_occurrence(item: Occurrence) -> PreviewItem:
    location = fields.format_pointer(item.path)
    if fields.has_data_key(item.path) or item.text == item.path[-1]:
        location += ", with its key"
    return _describe_text(item.target, _format_value(item.target.document, item.path), location)


def _describe_text(target: Target, text: str, location: str) -> PreviewItem:
    name, url = _format_target_name(target.sequence), _get_target_url(target.id, target.sequence)
    return PreviewItem(text or '""', f"{name}: {location}", url)


def _format_target_name(sequence: int | None) -> str:
    return f"Record #{sequence}" if sequence else "The reference"


def _get_target_url(id: object, sequence: int | None) -> str:
    return display.get_detail_url(ExecutionOutcome if sequence else ExecutionReference, id)
