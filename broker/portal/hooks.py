"""Hooks: extension points through which any app adds content to shared pages."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from django.db.models import Model
from django.http import HttpRequest
from django.template.loader import render_to_string

from broker.portal.roles import ALL_ROLES, Roles, has_role

MAX_SEARCH_RESULTS = 25
"""Per result kind. A callback may return one extra result to signal truncation."""

Tone = Literal["neutral", "good", "warning", "bad", "info"]


@dataclass(frozen=True)
class Tile:
    """A count on the home page, linked to the list that it counts."""

    label: str
    count: int | str
    url: str
    detail: str = ""
    tone: Tone = "warning"
    """Applied only while `count` is not zero."""
    icon: str = "alert"


@dataclass(frozen=True)
class Banner:
    text: str
    tone: Tone = "warning"
    button: str = ""
    url: str = ""
    is_post: bool = False
    """Whether the button posts to `url`, rather than linking to it."""


@dataclass(frozen=True)
class Panel:
    """A card with a heading, whose body is a template."""

    title: str
    template: str
    context: Mapping[str, object] = field(default_factory=dict)
    is_aside: bool = False
    """Whether it goes in the narrow column."""

    def render(self, request: HttpRequest) -> str:
        return render_to_string(self.template, self.context, request)


@dataclass(frozen=True)
class SearchResult:
    """A row of the search page."""

    kind: str
    title: str
    url: str
    state: str = ""
    detail: str = ""
    at: datetime | None = None
    button: tuple[object, str] | None = None
    """An admin action to offer beside the result, and the action's URL."""
    match: str = ""
    """The identifier that contains the query, if `title` is another."""


class Hook[Item]:
    """A registry of callbacks, each of which returns an item, a list of items, or None."""

    def __init__(self) -> None:
        self._callbacks: list[tuple[int, Roles, Callable[..., object]]] = []

    def register[Callback: Callable[..., object]](
        self, *, roles: Roles = ALL_ROLES, order: int = 50
    ) -> Callable[[Callback], Callback]:
        """Return a decorator that registers a callback for `roles`. Lower `order` runs first."""

        def register(callback: Callback) -> Callback:
            self._callbacks.append((order, roles, callback))
            self._callbacks.sort(key=lambda entry: entry[0])
            return callback

        return register

    def collect(self, request: HttpRequest, *arguments: object) -> list[Item]:
        """Call the callbacks that the user's roles allow, and return their items as one list."""
        items: list[Item] = []
        for _, roles, callback in self._callbacks:
            if has_role(request, roles) and (value := callback(request, *arguments)):
                items += value if isinstance(value, list) else [value]  # type: ignore[list-item]
        return items


banners = Hook[Banner]()
"""On every page. Called with the request."""
home_banners = Hook[Banner]()
home_tiles = Hook[Tile]()
home_panels = Hook[Panel]()
search_results = Hook[SearchResult]()
"""Called with the request and the query, which is stripped and not empty. Matches it whole."""
missing_object_redirects = Hook[str]()
"""Called with the request and the id of a missing record. A callback returns a URL."""
object_banners: defaultdict[type[Model], Hook[Banner]] = defaultdict(Hook)
"""On a model's detail page. Called with the request and the record."""
object_panels: defaultdict[type[Model], Hook[Panel]] = defaultdict(Hook)
