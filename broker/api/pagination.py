"""Keyset pagination: a page's cost depends neither on its number nor on the table's size."""

import base64
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from django.db import connection
from django.db.models import Func, QuerySet
from django.db.models.expressions import Combinable, RawSQL
from django.http import HttpResponse
from rest_framework.pagination import BasePagination
from rest_framework.request import Request

from broker.api.responses import build_list_response
from broker.core import ids
from broker.core.admission_control import PAGE_COST, SMALL_WORK, get_ticket
from broker.core.db import build_any_filter
from broker.core.problems import make_validation_error

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000
MAX_PAGE_BYTES = 2 * 1024 * 1024
PAGE_PARAMETERS = {"limit", "after"}

_RowsAndKeys = tuple[list[Any], list[Any]]
SerializedRow = tuple[object, str]
"""A row's cursor key, and its JSON text."""


class KeysetPagination(BasePagination):
    """Pages by the unique field `ordering`. The cursor in `after` is the last row's key."""

    ordering = "id"
    limit: int
    after: str | None
    _keys: Sequence[object] = ()

    def parse_key(self, text: str) -> str | None:
        """Return the key that a decoded cursor holds, or None if `text` is not a valid key."""
        return ids.parse_id(text)

    def start_page(self, query: dict[str, str]) -> None:
        """Set `after` and `limit` from `query`, and wait for admission control."""
        self.after = self.parse_key(_decode_cursor(query["after"])) if "after" in query else None
        if "after" in query and not self.after:
            raise make_validation_error("/after", "Use the `next` of an earlier page of this list.")
        self.limit = admit_page_request(query)

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        """Return up to `limit + 1` rows. The extra row shows that there is a next page."""
        self.start_page(view.query)
        if self.after:
            queryset = queryset.filter(**{f"{self.ordering}__gt": self.after})
        rows, self._keys = self.select_rows(queryset, view.caller.organization_id)
        return rows

    def select_rows(self, queryset: QuerySet[Any], organization_id: str) -> _RowsAndKeys:
        """Return the first `limit + 1` rows of `queryset`, and their keys."""
        rows = list(queryset.order_by(self.ordering)[: self.limit + 1])
        return rows, [getattr(row, self.ordering) for row in rows]

    def get_paginated_response(self, data: Sequence[SerializedRow]) -> HttpResponse:  # type: ignore[override]
        """Return the rows of `data` that fit `limit` and `MAX_PAGE_BYTES`; at least one.

        Rows that were disposed of after `paginate_queryset` shorten the page, and its cursor
        still leads to the next one.
        """
        sizes = accumulate(len(text.encode()) for _, text in data[: self.limit])
        rows = data[: max(1, sum(size <= MAX_PAGE_BYTES for size in sizes))]
        cursor = encode_cursor(rows[-1][0]) if len(data) > len(rows) else None
        if cursor is None and len(self._keys) > self.limit:
            cursor = encode_cursor(self._keys[-1])
        return build_list_response((text for _, text in rows), next_cursor=cursor)


class AudiencePagination(KeysetPagination):
    """Pages through the ids of the rows whose audience includes the caller's organization."""

    def select_rows(self, queryset: QuerySet[Any], organization_id: str) -> _RowsAndKeys:
        """A filter that has a better index than (audience, id) orders `queryset` as it does."""
        if not queryset.ordered:
            queryset = queryset.order_by("audience_id", "id")
        rows = merge_audiences(
            queryset.values("id"), organization_id, order="1", limit=self.limit + 1
        )
        row_ids = [str(row[0]) for row in rows]
        return row_ids, row_ids


def merge_audiences(
    queryset: QuerySet[Any, Any], organization_id: str, *, order: str, limit: int
) -> list[tuple[Any, ...]]:
    """Return the first `limit` rows of `queryset`, in the SQL `order`, that an organization sees.

    It merges one index scan for each audience of `organization_id`, so its cost is independent of
    other organizations' rows. `queryset` must be ordered as that index is.
    """
    in_audience = queryset.filter(build_audience_filter(RawSQL("own_audience.id", [])))
    sql, params = in_audience[:limit].query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT page.* FROM audience own_audience, LATERAL ({sql}) page"
            f" WHERE own_audience.organization_ids @> ARRAY[%s::text] ORDER BY {order} LIMIT %s",
            [*params, organization_id, limit],
        )
        return list(cursor.fetchall())


def admit_page_request(query: dict[str, str]) -> int:
    """Wait until admission control lets the request build a page, and return its `limit`."""
    text = query.get("limit", str(DEFAULT_LIMIT))
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= MAX_LIMIT):
        raise make_validation_error("/limit", f"Use a whole number from 1 to {MAX_LIMIT}.")
    get_ticket().acquire(SMALL_WORK, PAGE_COST)
    return int(text)


def build_audience_filter(audience_id: Combinable) -> Func:
    """Return a filter on `audience_id`, for rows that are then ordered by audience and id.

    With a plain `=`, the planner would drop the audience from the order, and may scan by id.
    """
    return build_any_filter("audience_id", Func(audience_id, template="ARRAY[%(expressions)s]"))


def encode_cursor(key: object) -> str:
    return base64.urlsafe_b64encode(f"k{key}".encode()).decode().rstrip("=")


def _decode_cursor(cursor: str) -> str:
    try:
        key = base64.urlsafe_b64decode(cursor + "==").decode()[1:]
    except ValueError:
        return ""
    return key if encode_cursor(key) == cursor else ""
