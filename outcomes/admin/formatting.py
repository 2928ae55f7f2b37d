"""Formatting of statuses, record fields and diffs for the portal."""

import json
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson

from broker.core.timestamps import parse_time
from broker.portal import display
from broker.portal.hooks import Tone
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.rules.diff import ABSENT, Difference, ItemOrder, Path
from outcomes.rules.schemas import FREE_FORM_FIELDS

STATUS_BADGES: dict[str, tuple[str, Tone, str]] = {
    "planned": ("Planned", "neutral", "clock"),
    "inProgress": ("In progress", "info", "play"),
    "completed": ("Completed", "good", "check"),
    "cancelled": ("Cancelled", "neutral", "minus"),
    "disputed": ("Disputed", "bad", "flag"),
    "created": ("Created", "neutral", "dot"),
    "linked": ("Open (linked)", "info", "chain"),
}
_FIELD_LABELS = {
    "status": "Status",
    "plannedTimeRange": "Planned",
    "actualTimeRange": "Actual",
    "externalExecutionRefs": "External reference",
    "operationalDeviations": "Deviation",
    "capacityUtilizationObservations": "Capacity",
    "routeObservations": "Route",
    "extensions": "Extension",
}
_TIME_FIELD_LABELS = {"start": "start", "end": "end", "confirmedAt": "time", "occurredAt": "time"}


def render_status_badge(status: str | None) -> str:
    return display.render_badge(*STATUS_BADGES[status]) if status else ""


def format_external_refs(reference: ExecutionReference) -> list[str]:
    refs = orjson.loads(reference.external_refs)
    return [f"{ref['namespace']}:{ref['id']}" for ref in refs]


def format_reference_name(reference: ExecutionReference) -> str:
    """Return the first external reference of `reference`, else its exchange id or its key."""
    fallback = reference.exchange_id or reference.deduplication_key
    return next(iter(format_external_refs(reference)), fallback)


def parse_document(outcome: ExecutionOutcome) -> Mapping[str, Any]:
    """Return the parsed document, or {} if it is malformed, which `check_digests` reports."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(document := orjson.loads(outcome.document), dict):
            return document
    return {}


def format_field_name(path: Path) -> str:
    name, *keys = map(str, path)
    if name in FREE_FORM_FIELDS:
        return f"{_FIELD_LABELS[name]}: {'.'.join(keys)}"
    if name == "participantConfirmations":
        return f"Confirmation of {keys[0]}" + (", time" if keys[-1] in _TIME_FIELD_LABELS else "")
    if keys:
        keys[-1] = _TIME_FIELD_LABELS.get(keys[-1], keys[-1])
    return " ".join([_FIELD_LABELS[name], ", ".join(keys)]).strip()


def render_field_value(path: Path, value: object) -> str:
    if value is ABSENT:
        return display.render_value(None)
    if path[0] == "operationalDeviations" and isinstance(value, dict):
        return display.render_lines(
            render_field_value((*path, key), item) for key, item in value.items() if item
        )
    if path[0] in FREE_FORM_FIELDS or not isinstance(value, str):
        return display.render_code(orjson.dumps(value).decode())
    if path[-1] in _TIME_FIELD_LABELS:
        with suppress(ValueError):
            at = parse_time(value)
            return display.render_timestamp(at, display.format_local_time(at, with_fraction=True))
    is_status = path == ("status",) and value in STATUS_BADGES
    return display.render_value(STATUS_BADGES[value][0] if is_status else value)


def render_difference(difference: Difference) -> tuple[str, str, str]:
    """Return (field label, old value, new value). Values that would look identical are escaped."""
    path, before, after = difference
    name = format_field_name(path)
    if isinstance(before, ItemOrder) and isinstance(after, ItemOrder):
        return f"{name} (order)", display.render_value(before), display.render_value(after)
    if isinstance(path[-1], int) and (before is ABSENT or after is ABSENT):
        name += " (removed)" if after is ABSENT else " (added)"
    visible_text = _strip_invisible(before)
    if visible_text is not None and visible_text == _strip_invisible(after):
        return name, _render_escaped(before), _render_escaped(after)
    return name, render_field_value(path, before), render_field_value(path, after)


def _strip_invisible(value: object) -> str | None:
    """Return a string as a browser displays it, "" for ABSENT, and None for any other `value`."""
    if value is ABSENT:
        return ""
    if not isinstance(value, str):
        return None
    visible = (char for char in value if char.isspace() or char.isprintable())
    return " ".join(unicodedata.normalize("NFC", "".join(visible)).split())


def _render_escaped(value: object) -> str:
    if value is ABSENT:
        return display.render_value(None)
    return display.render_code(json.dumps(value).replace(" ", "␣"))
