"""Pagination of outcomes by an actual time, which is the order of that time's index."""

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from django.db.models import BooleanField, Func, IntegerField, QuerySet
from django.db.models.expressions import RawSQL
from rest_framework.request import Request

from broker.api.pagination import MAX_PAGE_BYTES, KeysetPagination, SerializedRow, merge_audiences
from broker.core.ids import parse_id
from broker.core.timestamps import format_time, parse_time
from outcomes.selectors import read_outcomes

_COLUMNS_BY_PARAMETER = {
    "actualStartAfter": "actual_start",
    "actualStartBefore": "actual_start",
    "actualEndAfter": "actual_end",
    "actualEndBefore": "actual_end",
}


def find_time_column(query: dict[str, str]) -> str | None:
    """Return the column by which `query` is sorted, or None if it has no filter on one."""
    return next((column for name, column in _COLUMNS_BY_PARAMETER.items() if name in query), None)


class ActualTimePagination(KeysetPagination):
    """Pages by (`column`, id). In id order, each page would read the whole range."""

    def __init__(self, column: str) -> None:
        self.column = column

    def parse_key(self, text: str) -> str | None:
        """A key is `column time id`, so that a cursor of another order is rejected."""
        try:
            column, time, id = text.split(" ")
            parse_time(time)
        except ValueError:
            return None
        return text if column == self.column and parse_id(id) else None

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        """Return the page as `SerializedRow`s, and one more if there is a next page."""
        self.start_page(view.query)
        organization_id = view.caller.organization_id
        size = Func("document", function="octet_length", output_field=IntegerField())
        ordered = self._skip_earlier_pages(queryset).order_by("audience_id", self.column, "id")
        rows = merge_audiences(
            ordered.values_list(self.column, "id", size),
            organization_id,
            order="1, 2",
            limit=self.limit + 1,
        )
        fitting_count = sum(total <= MAX_PAGE_BYTES for total in accumulate(row[2] for row in rows))
        self.limit = max(1, min(self.limit, fitting_count))
        return self._read_records(rows[: self.limit + 1], organization_id)

    def _skip_earlier_pages(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not self.after:
            return queryset
        _, time_text, id = self.after.split(" ")
        time = parse_time(time_text)
        is_later = RawSQL(f"({self.column}, id) > (%s, %s::uuid)", [time, id], BooleanField())
        return queryset.filter(is_later, **{f"{self.column}__gte": time})

    def _read_records(self, rows: Sequence[Any], organization_id: str) -> list[SerializedRow]:
        keys = {str(id): f"{self.column} {format_time(time)} {id}" for time, id, _ in rows}
        self._keys = [*keys.values()]
        texts = dict(read_outcomes([*keys], organization_id, max_bytes=sys.maxsize))
        return [(key, texts[id]) for id, key in keys.items() if id in texts]
