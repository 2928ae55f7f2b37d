"""Read-only list and detail pages for a model."""

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, cast

from django.contrib import admin
from django.core.checks import CheckMessage
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path

from broker.core.db.snapshots import read_only_snapshot
from broker.portal import display, hooks
from broker.portal.actions import get_permitted_actions, object_actions
from broker.portal.list_views import Column, KeysetListView, parse_pk
from broker.portal.roles import has_role
from broker.portal.site import View, portal, render_page
from broker.portal.view_log import record_row_view

MAX_RELATED_ROWS = 10


class ReadOnlyModelAdmin[M: Model](KeysetListView[M], admin.ModelAdmin):  # type: ignore[type-arg]
    """Register a subclass with `@admin.register(Model)`. Rows change only through admin actions."""

    detail_fields: ClassVar[Sequence[Column]] = ()
    """The fields of the detail page. Defaults to the visible `columns`."""
    # Redeclared, because `ModelAdmin` has wider types for these two.
    ordering: ClassVar[list[str]]  # type: ignore[assignment]
    change_list_template: ClassVar[str]
    change_form_template: ClassVar[str] = "portal/record.html"
    has_search_hook: ClassVar[bool] = False
    """Whether a `search_results` callback finds its rows, so search by primary key skips them."""
    event_owner_field: ClassVar[str] = ""
    """If inserting a row emits an event, the field that holds the event's `owner_id`."""

    def __init__(self, model: type[M], admin_site: admin.AdminSite) -> None:
        super().__init__(model, admin_site)
        self.url_name_prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        self.name = f"{self.url_name_prefix}_changelist"
        if self.menu_item:
            portal.add_menu_item(self.menu_item, name=self.name, roles=self.roles)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        """Skip admin.E033, which rejects an `ordering` that names an annotation."""
        return [message for message in super().check(**kwargs) if message.id != "admin.E033"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[M]:
        rows: QuerySet[M] = self.model._default_manager.all()
        return rows

    def get_row_url(self, row: M) -> str | None:
        return display.get_detail_url(self.model, row.pk)

    def get_object_title(self, record: M) -> str:
        return str(record)

    def get_object_context(self, request: HttpRequest, record: M) -> dict[str, object]:
        return {}

    def get_object_or_404(self, request: HttpRequest, object_id: str) -> M:
        record = self.get_queryset(request).filter(pk=parse_pk(self.model, object_id)).first()
        if record is None:
            raise Http404
        self.prefetch_rows([record])
        return record

    # Without a snapshot, a concurrent disposal looks like tampering.
    @read_only_snapshot()
    def change_view(self, request: HttpRequest, object_id: str, *_: Any, **__: Any) -> HttpResponse:
        try:
            record = self.get_object_or_404(request, object_id)
        except Http404:
            # A URL in an old ticket may name a record that has been disposed of.
            if urls := hooks.missing_object_redirects.collect(request, object_id):
                return HttpResponseRedirect(urls[0])
            # The stock admin's `add/` has no route of its own, since `add` is a valid id.
            if object_id == "add":
                _deny_write()
            raise
        record_row_view(request, record)
        context = self.get_object_context(request, record)
        url = display.get_detail_url(self.model, record.pk)
        actions = get_permitted_actions(request, list(object_actions[self.model].values()))
        fields = self.detail_fields or [column for column in self.columns if column.on_page]
        return render_page(
            request,
            self.change_form_template,
            title=self.get_object_title(record),
            parent={"title": self.title, "url": display.get_list_url(self.model)},
            record=record,
            facts=[(field.label, field.render_cell(record)) for field in fields],
            buttons=[
                (action, f"{url}do/{action.name}/")
                for action in actions
                if action.is_available(record)
            ],
            notices=hooks.object_banners[self.model].collect(request, record),
            panels=hooks.object_panels[self.model].collect(request, record),
            **context,
        )

    def action_view(self, request: HttpRequest, object_id: str, name: str) -> HttpResponseBase:
        if (action_class := object_actions[self.model].get(name)) is None:
            raise Http404
        try:
            record = self.get_object_or_404(request, object_id)
        except Http404:
            if "opened_at" not in request.POST:
                raise
            pk = parse_pk(self.model, object_id)
            return action_class(request).handle_deleted_object(self.model, pk)
        return_url = display.get_detail_url(self.model, record.pk)
        response = action_class(request).handle_object(
            record, return_url=return_url, about=self.get_object_title(record)
        )
        if isinstance(response, TemplateResponse):
            record_row_view(request, record)
        return response

    def get_urls(self) -> list[URLPattern]:
        routes: list[tuple[str, View, str]] = [
            ("", _require_safe_method(self.changelist_view), self.name),
            *self.get_list_routes()[1:],
            (
                "<object_id>/",
                _require_safe_method(self.change_view),
                f"{self.url_name_prefix}_change",
            ),
            (
                "<object_id>/change/",
                _require_safe_method(_redirect_to_detail),
                f"{self.url_name_prefix}_stock_change",
            ),
            ("<object_id>/delete/", _deny_write, f"{self.url_name_prefix}_delete"),
            ("<object_id>/do/<slug:name>/", self.action_view, f"{self.url_name_prefix}_do"),
        ]
        return [
            path(route, portal.wrap_with_role_check(view, self.roles), name=name)
            for route, view, name in routes
        ]

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return has_role(request, self.roles)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False


def get_model_admin[M: Model](model: type[M]) -> ReadOnlyModelAdmin[M]:
    return cast(ReadOnlyModelAdmin[M], portal.get_model_admin(model))


def get_model_admins() -> list[ReadOnlyModelAdmin[Model]]:
    model_admins = portal.get_model_admins().values()
    return [admin for admin in model_admins if isinstance(admin, ReadOnlyModelAdmin)]


def build_related_panel(
    request: HttpRequest,
    model: type[Model],
    *,
    title: str = "",
    empty_text: str = "None yet.",
    hidden_columns: Sequence[str] = (),
    **filters: str,
) -> hooks.Panel:
    """Return a panel with the first rows of `model` that match `filters`, linked to the list."""
    model_admin = get_model_admin(model)
    rows = list(
        model_admin.filter_queryset(request, filters)[1].order_by(*model_admin.ordering)[
            : MAX_RELATED_ROWS + 1
        ]
    )
    context = {
        "table": model_admin.build_table(rows[:MAX_RELATED_ROWS], hidden_columns),
        "keys": {row.pk for row in rows},
        "empty": empty_text,
        "more": display.get_list_url(model, **filters) if len(rows) > MAX_RELATED_ROWS else None,
    }
    return hooks.Panel(title or model_admin.title, "portal/parts/related.html", context)


def _deny_write(*_: Any, **__: Any) -> NoReturn:
    raise PermissionDenied("Records cannot be added, changed or deleted here, by anyone.")


def _require_safe_method(view: View) -> View:
    def wrapper(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        return (
            view(request, **arguments)
            if request.method in {"GET", "HEAD"}
            else _deny_write(request)
        )

    return wrapper


def _redirect_to_detail(request: HttpRequest, object_id: str) -> HttpResponseBase:
    return HttpResponseRedirect("../")
