"""The history of a chain, a record or an effect: its panel, its page and its export."""

from collections.abc import Iterator
from datetime import datetime

from django.core.exceptions import BadRequest
from django.http import Http404, HttpRequest, HttpResponseBase, HttpResponseRedirect, QueryDict
from django.views.decorators.http import require_safe

from broker.core import export_log
from broker.core.db.snapshots import read_only_snapshot
from broker.core.ids import get_min_id_at, parse_id
from broker.portal import display, hooks
from broker.portal.export_audit import iter_row_ids, record_export
from broker.portal.exports import stream_csv
from broker.portal.fields import LocalDateTimeField
from broker.portal.filters import FilterForm, SelectFilter
from broker.portal.model_admin import get_model_admin
from broker.portal.pagination import CHUNK_ROW_COUNT, build_cursor_query, remove_cursor_parameters
from broker.portal.roles import COMPLIANCE
from broker.portal.site import portal, render_page
from broker.portal.view_log import VIEW_INTERVAL, record_row_view
from broker.retention.admin.history_labels import HistoryItem, build_items
from broker.retention.history import Category, History, HistoryTarget
from outcomes.models import ExecutionOutcome, ExecutionReference
from reconciliation.models import Effect

ROWS_PER_PAGE = 50
ROWS_PER_PANEL = 5

_MODELS_BY_KIND: dict[str, type[HistoryTarget]] = {
    "chain": ExecutionReference,
    "record": ExecutionOutcome,
    "effect": Effect,
}
_CATEGORY_CHOICES = [(category.value, category.value.capitalize()) for category in Category]
_EXPORT_HEADER = ["When (UTC)", "Who", "What", "Why", "Action", "Id"]


class HistoryFilterForm(FilterForm):
    category = SelectFilter(label="Show", choices=_CATEGORY_CHOICES).field
    since = LocalDateTimeField(label="From", required=False)
    until = LocalDateTimeField(label="Until", required=False)

    def build_history(self, target: HistoryTarget) -> History:
        category = self.cleaned_data["category"]
        return History.for_target(target, Category(category) if category else None)

    def get_bounds(self) -> list[tuple[str, object]]:
        times: dict[str, datetime | None] = {
            "gte": self.cleaned_data["since"],
            "lt": self.cleaned_data["until"],
        }
        return [(lookup, get_min_id_at(at)) for lookup, at in times.items() if at]


def get_history_url(target: HistoryTarget) -> str:
    [kind] = (kind for kind, model in _MODELS_BY_KIND.items() if isinstance(target, model))
    return display.get_page_url("history", kind, target.pk)


@hooks.object_panels[ExecutionReference].register(roles=COMPLIANCE, order=5)
@hooks.object_panels[ExecutionOutcome].register(roles=COMPLIANCE, order=5)
@hooks.object_panels[Effect].register(roles=COMPLIANCE, order=5)
def get_history_panel(_: HttpRequest, target: HistoryTarget) -> hooks.Panel:
    items = build_items(History.for_target(target).read_rows([], ROWS_PER_PANEL))
    context = {"items": items, "url": get_history_url(target)}
    return hooks.Panel(
        "Who looked at or changed it", "retention/history_panel.html", context, is_aside=True
    )


@portal.register_page("history/<slug:kind>/<object_id>/", name="history", roles=COMPLIANCE)
@require_safe
@read_only_snapshot()
def history_view(request: HttpRequest, kind: str, object_id: str) -> HttpResponseBase:
    try:
        target = _get_target(request, kind, object_id)
    except Http404:
        if urls := hooks.missing_object_redirects.collect(request, object_id):
            return HttpResponseRedirect(urls[0])
        raise
    record_row_view(request, target)
    form = HistoryFilterForm(request.GET)
    items, page = _read_page(target, form, request.GET) if form.is_valid() else ([], {})
    name = get_model_admin(_MODELS_BY_KIND[kind]).get_object_title(target)
    return render_page(
        request,
        "retention/history.html",
        title=f"History of {name}",
        parent={"title": f"The {kind}", "url": display.get_detail_url(type(target), target.pk)},
        list_view={
            "intro": f"Who looked at, exported or changed this {kind}, newest first.",
            "empty_text": "Try a longer period.",
        },
        form=form,
        table=_build_table(items),
        page=page,
        query=remove_cursor_parameters(request.GET).urlencode(),
        kind=kind,
        view_interval=display.format_duration(VIEW_INTERVAL),
    )


@portal.register_page(
    "history/<slug:kind>/<object_id>/export.csv", name="history-export", roles=COMPLIANCE
)
@require_safe
def export_view(request: HttpRequest, kind: str, object_id: str) -> HttpResponseBase:
    target, form = _get_target(request, kind, object_id), HistoryFilterForm(request.GET)
    if not form.is_valid():
        raise BadRequest("A filter in this address is not valid.")
    entry = record_export(request, "history", form)
    export_log.record_chunk(entry.id, iter_row_ids([target]))
    rows = (
        [item.at, item.actor_name, item.description, item.reason, item.action, item.key]
        for item in _iter_items(target, form, before_key=entry.id)
    )
    return stream_csv(f"history-{kind}-{target.pk}", _EXPORT_HEADER, rows)


def _get_target(request: HttpRequest, kind: str, object_id: str) -> HistoryTarget:
    if kind not in _MODELS_BY_KIND:
        raise Http404
    return get_model_admin(_MODELS_BY_KIND[kind]).get_object_or_404(request, object_id)


def _iter_items(
    target: HistoryTarget, form: HistoryFilterForm, *, before_key: object
) -> Iterator[HistoryItem]:
    """Yield the items older than `before_key`, newest first, with no cursor open between chunks."""
    history = form.build_history(target)
    while True:
        with read_only_snapshot():
            rows = history.read_rows([*form.get_bounds(), ("lt", before_key)], CHUNK_ROW_COUNT)
            items = build_items(rows)
        yield from items
        if len(items) < CHUNK_ROW_COUNT:
            return
        before_key = items[-1].key


def _read_page(
    target: HistoryTarget, form: HistoryFilterForm, query: QueryDict
) -> tuple[list[HistoryItem], dict[str, str | None]]:
    """Return the items at the cursor in `query`, and the query strings of the adjacent pages."""
    is_backward, bounds = "before" in query, form.get_bounds()
    if (cursor := query.get("before", query.get("after"))) is not None:
        if not parse_id(cursor):
            raise BadRequest("This address does not name a page of the list.")
        bounds.append(("gt" if is_backward else "lt", cursor))
    history = form.build_history(target)
    rows = history.read_rows(bounds, ROWS_PER_PAGE + 1, is_ascending=is_backward)
    if not (items := build_items(rows[:ROWS_PER_PAGE][:: -1 if is_backward else 1])):
        return [], {}
    has_more = len(rows) > ROWS_PER_PAGE
    has_previous, has_next = (has_more, True) if is_backward else (bool(cursor), has_more)
    return items, {
        "previous": build_cursor_query(query, "before", [str(items[0].key)])
        if has_previous
        else None,
        "next": build_cursor_query(query, "after", [str(items[-1].key)]) if has_next else None,
    }


def _build_table(items: list[HistoryItem]) -> dict[str, object]:
    """Return the `table` context variable of `portal/parts/table.html`."""
    labels, rows = ["What", "Who", "When", "Why"], []
    for item in items:
        cells = map(display.render_value, [item.description, item.actor_name, item.at, item.reason])
        rows.append({"url": item.url, "cells": list(zip(labels, cells, strict=True))})
    return {"title": "History", "labels": labels, "rows": rows}
