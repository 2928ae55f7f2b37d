"""The admin site: URL routing, the menu, and the context of the shared layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, cast

from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, URLResolver, include, path, re_path, reverse
from django.views.generic import RedirectView

from broker.portal import hooks, view_log
from broker.portal.roles import Roles, get_roles, has_role, require_role

MENU_SECTIONS = ("", "Queues", "Ledger", "Compliance", "Operations", "Set-up")

View = Callable[..., HttpResponseBase]


@dataclass(frozen=True)
class MenuItem:
    """An entry in the navigation."""

    section: str
    label: str
    icon: str = "list"
    order: int = 50


class PortalSite(admin.AdminSite):
    site_title = site_header = "Outcome Broker"

    def __init__(self, name: str = "admin") -> None:
        super().__init__(name)
        self._pages: list[URLPattern | URLResolver] = []
        self._menu_items: list[tuple[MenuItem, str, Roles]] = []

    def register_page[AnyView: View](
        self, route: str, *, name: str, roles: Roles, menu_item: MenuItem | None = None
    ) -> Callable[[AnyView], AnyView]:
        """Serve a view at /admin/`route`, as `admin:name`, to staff who have one of `roles`."""

        def register(view: AnyView) -> AnyView:
            self._pages.append(path(route, self.wrap_with_role_check(view, roles), name=name))
            if menu_item:
                self.add_menu_item(menu_item, name=name, roles=roles)
            return view

        return register

    def add_menu_item(self, menu_item: MenuItem, *, name: str, roles: Roles) -> None:
        self._menu_items.append((menu_item, f"admin:{name}", roles))
        self._menu_items.sort(
            key=lambda entry: (MENU_SECTIONS.index(entry[0].section), entry[0].order)
        )

    def wrap_with_role_check(self, view: View, roles: Roles) -> View:
        @wraps(view)
        def wrapper(request: HttpRequest, **arguments: Any) -> Any:
            require_role(request, roles)
            response = view(request, **arguments)
            if not isinstance(response, HttpResponseRedirect):
                view_log.write_queued_views(request)
            return response

        return self.admin_view(wrapper)

    def get_model_admins(self) -> Mapping[type[Model], object]:
        return self._registry

    def get_urls(self) -> list[URLPattern | URLResolver]:
        model_routes = [
            path(f"{model._meta.app_label}/{model._meta.model_name}/", include(model_admin.urls))
            for model, model_admin in self._registry.items()
        ]
        return [
            # The admin needs these two names. allauth's routes match their URLs first.
            path("login/", RedirectView.as_view(), name="login"),
            path("logout/", RedirectView.as_view(), name="logout"),
            *self._pages,
            *model_routes,
            re_path(r"(?P<url>.*)$", self.admin_view(self.catch_all_view)),
        ]

    def get_layout_context(self, request: HttpRequest) -> dict[str, object]:
        """Return the menu, banners and roles that `portal/page.html` renders."""
        links = [
            (link, reverse(name))
            for link, name, roles in self._menu_items
            if has_role(request, roles)
        ]
        if "support" not in get_roles(request):
            # List compliance first: below the queues, it would be outside a laptop's viewport.
            links.sort(key=lambda entry: entry[0].section not in ("", "Compliance"))
        home_url = reverse("admin:index")
        parent_urls = [url for _, url in links if request.path.startswith(url) and url != home_url]
        current = max(parent_urls, key=len, default=request.path)
        return {
            "links": [{"item": link, "url": url, "current": url == current} for link, url in links],
            "banners": hooks.banners.collect(request),
            "roles": sorted(get_roles(request)),
        }


portal = cast(PortalSite, admin.site)


def render_page(
    request: HttpRequest, template: str, *, title: str, **context: object
) -> TemplateResponse:
    """Render `template`, which must extend `portal/page.html`."""
    return TemplateResponse(request, template, {"title": title, **context})
