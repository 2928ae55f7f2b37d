"""List views: columns, filters, keyset pagination, bulk actions and CSV export."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, ClassVar

from django import forms
from django.contrib import messages
from django.contrib.admin.utils import NotRelationField, get_fields_from_path
from django.core.exceptions import BadRequest, FieldDoesNotExist, ValidationError
from django.db.models import DateTimeField, Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.utils import timezone
from django.views.decorators.http import require_safe

from broker.core import export_log
from broker.core.db.snapshots import read_only_snapshot
from broker.portal import display
from broker.portal.actions import ActionResult, AdminActionClass, FormData, get_permitted_actions
from broker.portal.export_audit import iter_row_ids, record_export
from broker.portal.exports import stream_csv
from broker.portal.filters import ListFilterSet
from broker.portal.pagination import KeysetPaginator, remove_cursor_parameters
from broker.portal.roles import READER_ROLES, Roles, require_role
from broker.portal.site import MenuItem, View, portal, render_page


@dataclass(frozen=True)
class Column:
    """A list column. `value`, a dotted attribute name or a function of the row, is exported."""

    label: str
    value: str | Callable[[Any], object]
    html: Callable[[Any], object] | None = None
    """Renders the row's cell on the page. By default the cell shows `value`."""
    on_page: bool = True
    in_export: bool = True
    is_time: bool = False
    """Marks a `value` that gives a datetime. One that names a `DateTimeField` needs no mark."""
    prefetch_for_export: Callable[[list[Any]], None] | None = None
    """Loads what `value` needs for a chunk of rows, so that the page does not have to."""

    def get_export_header(self, rows: QuerySet[Any]) -> str:
        """Return the label, with the time zone if this column of `rows` holds times."""
        is_time = self.is_time
        if isinstance(self.value, str):
            with suppress(FieldDoesNotExist, NotRelationField):
                is_time |= isinstance(_get_field(rows, self.value), DateTimeField)
        return f"{self.label} (UTC)" if is_time else self.label

    def get_value(self, row: object) -> object:
        return (attrgetter(self.value) if isinstance(self.value, str) else self.value)(row)

    def render_cell(self, row: object) -> str:
        return display.render_value(self.html(row) if self.html else self.get_value(row))


def _get_field(rows: QuerySet[Any], name: str) -> object:
    """Return the field of the annotation, or of the dotted attribute, `name` of `rows`."""
    if name in rows.query.annotations:
        return rows.query.annotations[name].output_field
    return get_fields_from_path(rows.model, name.replace(".", "__"))[-1]


class KeysetListView[M: Model]:
    """A list page with keyset pagination. Register a subclass with `@register_list_view`."""

    name: str
    title: ClassVar[str]
    intro: ClassVar[str] = ""
    empty_text: ClassVar[str]
    """Shown when the list has no rows."""
    roles: ClassVar[Roles] = READER_ROLES
    menu_item: ClassVar[MenuItem | None] = None
    columns: ClassVar[Sequence[Column]]
    filterset_class: ClassVar[type[ListFilterSet]] = ListFilterSet
    ordering: ClassVar[list[str]] = ["-pk"]
    """Fields or annotations that are never null, together unique, and indexed in this order."""
    bulk_actions: ClassVar[Sequence[AdminActionClass]] = ()
    global_actions: ClassVar[Sequence[AdminActionClass]] = ()
    """Actions that take no record, such as adding a row."""
    change_list_template: ClassVar[str] = "portal/list.html"
    list_per_page: ClassVar[int] = 50

    def get_queryset(self, request: HttpRequest) -> QuerySet[M]:
        raise NotImplementedError

    def slice_queryset(
        self, rows: QuerySet[M], count: int, *, filters: Mapping[str, Any]
    ) -> QuerySet[M]:
        """Return the first `count` of `rows`. Override it if no single index gives their order.

        `rows` is filtered and ordered already; `filters` is the filter form's `cleaned_data`.
        """
        return rows[:count]

    def prefetch_rows(self, rows: list[M]) -> None:
        """Load the related data that the columns need for `rows`, in a fixed number of queries."""

    def get_row_url(self, row: M) -> str | None:
        """Return the URL that the first column links to, or None for no link."""
        return None

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        return {}

    def get_list_routes(self) -> list[tuple[str, View, str]]:
        return [
            ("", require_safe(self.changelist_view), self.name),
            ("export.csv", require_safe(self.export_view), f"{self.name}-export"),
            ("do/<slug:name>/", self.bulk_action_view, f"{self.name}-bulk"),
        ]

    def filter_queryset(
        self, request: HttpRequest, query: Mapping[str, str] | None = None
    ) -> tuple[forms.Form, QuerySet[M]]:
        """Return the filter form, bound to `query` or else `request.GET`, and the matching rows.

        The queryset is empty if the form is invalid.
        """
        queryset = self.get_queryset(request)
        filterset = self.filterset_class(query or request.GET, queryset, request=request)
        return filterset.form, filterset.qs if filterset.is_valid() else queryset.none()

    @read_only_snapshot()
    def changelist_view(self, request: HttpRequest, *_: Any, **__: Any) -> HttpResponse:
        opened_at = timezone.now()
        form, rows = self.filter_queryset(request)
        slice_rows = partial(self.slice_queryset, filters=form.cleaned_data)
        page = KeysetPaginator(self.ordering).get_page(
            rows, request.GET, self.list_per_page, slice_rows
        )
        bulk = get_permitted_actions(request, self.bulk_actions)
        return render_page(
            request,
            self.change_list_template,
            title=self.title,
            list_view=self,
            form=form,
            page=page,
            table=self.build_table(page.rows),
            bulk_actions=bulk,
            opened_at=opened_at,
            match_count=display.count_with_limit(rows) if bulk else None,
            buttons=[
                (action, display.get_page_url(f"do-{action.name}"))
                for action in get_permitted_actions(request, self.global_actions)
                if action.is_available(None)
            ],
            query=remove_cursor_parameters(request.GET).urlencode(),
            **self.get_list_context(request),
        )

    def build_table(self, rows: list[M], hidden_columns: Sequence[str] = ()) -> dict[str, object]:
        """Return the `table` context variable of `portal/parts/table.html`."""
        self.prefetch_rows(rows)
        columns = [
            column
            for column in self.columns
            if column.on_page and column.label not in hidden_columns
        ]
        return {
            "title": self.title,
            "labels": [column.label for column in columns],
            "rows": [
                {
                    "pk": row.pk,
                    "url": self.get_row_url(row),
                    "cells": [(column.label, column.render_cell(row)) for column in columns],
                }
                for row in rows
            ],
        }

    def export_view(self, request: HttpRequest) -> HttpResponseBase:
        form, rows = self.filter_queryset(request)
        if not form.is_valid():
            raise BadRequest("A filter in this address is not valid.")
        columns = [column for column in self.columns if column.in_export]
        chunks = KeysetPaginator(self.ordering).iter_chunks(rows)
        name = self.title.lower().replace(" ", "-")
        entry = record_export(
            request, name, form, has_matches=lambda: self.filter_queryset(request)[1].exists()
        )

        def read_next_chunk() -> list[list[object]]:
            with read_only_snapshot():
                chunk = next(chunks, [])
                self.prefetch_rows(chunk)
                for prefetch in filter(None, {column.prefetch_for_export for column in columns}):
                    prefetch(chunk)
                values = [[column.get_value(row) for column in columns] for row in chunk]
            export_log.record_chunk(entry.id, iter_row_ids(chunk))
            return values

        header = [column.get_export_header(rows) for column in columns]
        lines = chain.from_iterable(iter(read_next_chunk, []))
        return stream_csv(name, header, lines)

    def bulk_action_view(self, request: HttpRequest, name: str) -> HttpResponseBase:
        action_classes = [
            action_class for action_class in self.bulk_actions if action_class.name == name
        ]
        if not action_classes:
            raise Http404
        action = action_classes[0](request)
        require_role(request, action.roles)
        return_url = f"{display.get_page_url(self.name)}?{request.GET.urlencode()}".rstrip("?")
        # A GET follows reauthentication. It has no selection, so it redirects to the list.
        ids = self._get_selected_ids(request, action.bulk_limit + 1)
        if not 0 < len(ids) <= action.bulk_limit:
            too_many = f"Choose at most {action.bulk_limit:,} at a time: narrow the filters."
            messages.error(request, too_many if ids else "Select one or more rows first.")
            return HttpResponseRedirect(return_url)
        records = self.get_queryset(request).filter(pk__in=ids).order_by(*self.ordering)

        def perform(data: FormData) -> ActionResult:
            if skipped_ids := set(ids) - set(records.values_list("pk", flat=True)):
                action.report_skipped(records.model, skipped_ids)
            return action.perform_bulk(records, data)

        return action.handle_form(
            perform,
            return_url=return_url,
            is_submitted="confirmed" in request.POST or not action.requires_form,
            selection=records,
            # The form carries the ids, so rows that start to match later are not affected.
            selected=" ".join(map(str, ids)),
            about=f"{display.format_count(len(ids), 'selected row')} of “{self.title}”",
        )

    def _get_selected_ids(self, request: HttpRequest, limit: int) -> list[object]:
        if request.POST.get("all"):
            rows = self.filter_queryset(request)[1].order_by(*self.ordering)
            return list(rows.values_list("pk", flat=True)[:limit])
        raw_ids = " ".join(request.POST.getlist("selected")).split()[:limit]
        try:
            return [parse_pk(self.get_queryset(request).model, text) for text in raw_ids]
        except Http404:
            raise BadRequest("The selection names something that is not a row.") from None


def parse_pk(model: type[Model], text: str) -> object:
    """Convert `text` to a primary key of `model`, or raise `Http404`."""
    try:
        if text.isprintable():
            return model._meta.pk.to_python(text)
    except ValidationError:
        pass
    raise Http404


def register_list_view[L: type[KeysetListView[Any]]](route: str) -> Callable[[L], L]:
    """Return a class decorator that serves a list at /admin/`route`, as `admin:NAME`."""

    def register(view_class: L) -> L:
        for suffix, view, name in view_class().get_list_routes():
            link = None if suffix else view_class.menu_item
            portal.register_page(route + suffix, name=name, roles=view_class.roles, menu_item=link)(
                view
            )
        return view_class

    return register
