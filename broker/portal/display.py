"""Formatting of values as text and HTML, and portal URLs. `render_*` functions escape input."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from django.db.models import Model, QuerySet
from django.urls import reverse
from django.utils import timezone
from django.utils.html import conditional_escape, format_html, format_html_join
from django.utils.safestring import SafeString

from broker.core.timestamps import format_time
from broker.portal.hooks import Tone

COUNT_LIMIT = 1000
TONE_ICONS = {
    "neutral": "dot",
    "good": "check",
    "warning": "alert",
    "bad": "cross",
    "info": "info",
}
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def render_icon(name: str) -> SafeString:
    """Render the symbol `name` from `portal/parts/icons.html`."""
    return format_html('<svg class="icon" aria-hidden="true"><use href="#i-{}"/></svg>', name)


def render_badge(text: object, tone: Tone = "neutral", icon: str = "") -> SafeString:
    """Render a status with `text` and an icon, so that it does not rely on colour alone."""
    icon_html = render_icon(icon or TONE_ICONS[tone])
    return format_html('<span class="badge {}">{}{}</span>', tone, icon_html, text)


def render_link(url: str, text: object) -> SafeString:
    return format_html('<a href="{}">{}</a>', url, text)


def render_code(text: object) -> SafeString:
    return format_html("<code>{}</code>", text)


def render_lines(parts: Iterable[object]) -> SafeString:
    return format_html_join("", '<span class="line">{}</span>', [[part] for part in parts if part])


def render_json(text: str) -> SafeString:
    """Render `text` as indented JSON, or unchanged if it is invalid, as after tampering."""
    with suppress(orjson.JSONDecodeError):
        text = orjson.dumps(orjson.loads(text), option=orjson.OPT_INDENT_2).decode()
    return format_html("<pre>{}</pre>", text)


def render_with_subtitle(title: object, subtitle: object) -> SafeString:
    return format_html('{}<small class="sub">{}</small>', title, subtitle)


def format_local_time(at: datetime, *, with_fraction: bool = False) -> str:
    """Format `at` in the viewer's time zone, to the second unless `with_fraction` is set."""
    try:
        local = timezone.localtime(at)
    except OverflowError:  # A partner may send the first or the last day of the calendar.
        local = at.astimezone(UTC)
    fraction = f".{local.microsecond:06}".rstrip(".0") if with_fraction else ""
    return f"{local.day} {local:%b %Y, %H:%M:%S}{fraction} {local:%Z}"


def render_timestamp(at: datetime, text: str = "") -> SafeString:
    """Render `at` in the viewer's time zone, or as `text`, with UTC in the tooltip."""
    return format_html(
        '<time datetime="{}" title="{} UTC">{}</time>',
        format_time(at),
        format_time(at)[:19].replace("T", " "),
        text or format_local_time(at),
    )


def format_duration(length: timedelta) -> str:
    seconds = max(int(length.total_seconds()), 0)
    unit, size = next(((u, s) for u, s in _UNITS if seconds >= s), ("second", 1))
    return format_count(seconds // size, unit)


def render_age(at: datetime) -> SafeString:
    return render_timestamp(at, format_duration(timezone.now() - at))


def render_time_ago(at: datetime) -> SafeString:
    elapsed = timezone.now() - at
    return render_timestamp(
        at, "just now" if elapsed < timedelta(seconds=10) else f"{format_duration(elapsed)} ago"
    )


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def render_value(value: object) -> SafeString:
    match value:
        case None | "" | []:
            return format_html('<span class="muted">{}</span>', "—")
        case datetime():
            return render_timestamp(value)
        case bool():
            return conditional_escape("Yes" if value else "No")
        case list() | tuple():
            return conditional_escape(", ".join(map(str, value)))
        case _:
            return format_html("{}", value)


def count_with_limit(queryset: QuerySet[Any, Any], limit: int = COUNT_LIMIT) -> int | str:
    """Return the row count of `queryset`, or a string such as "1,000+" if it exceeds `limit`."""
    count = queryset.order_by().values("pk")[: limit + 1].count()
    return count if count <= limit else f"{limit:,}+"


def get_page_url(name: str, *arguments: object, **query: object) -> str:
    url = reverse(f"admin:{name}", args=[str(argument) for argument in arguments])
    return f"{url}?{urlencode(query, quote_via=quote)}" if query else url


def get_list_url(model: type[Model], **query: object) -> str:
    return get_page_url(f"{model._meta.app_label}_{model._meta.model_name}_changelist", **query)


def get_detail_url(model: type[Model], pk: object) -> str:
    return get_page_url(f"{model._meta.app_label}_{model._meta.model_name}_change", pk)
