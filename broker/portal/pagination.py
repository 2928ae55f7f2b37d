"""Keyset pagination, whose cost does not depend on the position of the page."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from django.core.exceptions import BadRequest, ValidationError
from django.db.models import Model, Q, QuerySet
from django.http import QueryDict

CHUNK_ROW_COUNT = 500


@dataclass(frozen=True)
class Page[M: Model]:
    rows: list[M]
    previous: str | None
    """A query string, as is `next`."""
    next: str | None


@dataclass(frozen=True)
class KeysetPaginator:
    """Paginates by `ordering`, whose fields must be non-null and together unique."""

    ordering: Sequence[str]

    def get_page[M: Model](
        self,
        rows: QuerySet[M],
        query: QueryDict,
        size: int,
        slice_queryset: Callable[[QuerySet[M], int], QuerySet[M]] = lambda rows, count: rows[
            :count
        ],
    ) -> Page[M]:
        """Return `size` of `rows` from the `after` or `before` cursor in `query`, or the first."""
        after, before = query.getlist("after"), query.getlist("before")
        direction = self._reverse_ordering() if before else self
        page = list(slice_queryset(direction.filter_after(rows, before or after), size + 1))
        has_more, page = len(page) > size, page[:size]
        if before:
            page.reverse()
        has_previous, has_next = (has_more, True) if before else (bool(after), has_more)
        return Page(
            page,
            self._build_query_string(query, "before", page[0]) if page and has_previous else None,
            self._build_query_string(query, "after", page[-1]) if page and has_next else None,
        )

    def iter_chunks[M: Model](self, rows: QuerySet[M]) -> Iterator[list[M]]:
        """Yield all of `rows` in chunks, holding no database cursor between them."""
        cursor: list[str] = []
        while chunk := list(self.filter_after(rows, cursor)[:CHUNK_ROW_COUNT]):
            yield chunk
            cursor = self._get_cursor(chunk[-1])

    def filter_after[M: Model](self, rows: QuerySet[M], cursor: Sequence[str]) -> QuerySet[M]:
        """Return the ordered `rows` that follow `cursor`. Raise `BadRequest` if it is malformed."""
        rows = rows.order_by(*self.ordering)
        if not cursor:
            return rows
        try:
            if any("\0" in value for value in cursor):
                raise ValueError
            return rows.filter(
                _build_after_condition(list(zip(self.ordering, cursor, strict=True)))
            )
        except ValueError, ValidationError:
            raise BadRequest("This address does not name a page of the list.") from None

    def _reverse_ordering(self) -> KeysetPaginator:
        return KeysetPaginator(
            [name[1:] if name[0] == "-" else f"-{name}" for name in self.ordering]
        )

    def _get_cursor(self, row: Model) -> list[str]:
        return [str(getattr(row, name.lstrip("-"))) for name in self.ordering]

    def _build_query_string(self, query: QueryDict, direction: str, row: Model) -> str:
        return build_cursor_query(query, direction, self._get_cursor(row))


def build_cursor_query(query: QueryDict, direction: str, cursor: list[str]) -> str:
    """Return `query` as a query string, with `cursor` as its `direction`: `after` or `before`."""
    params = remove_cursor_parameters(query)
    params.setlist(direction, cursor)
    return f"?{params.urlencode()}"


def remove_cursor_parameters(query: QueryDict) -> QueryDict:
    params = query.copy()
    for name in ("after", "before"):
        params.pop(name, None)
    return params


def _build_after_condition(cursor: list[tuple[str, str]]) -> Q:
    (ordering, value), *rest = cursor
    lookup = f"{ordering[1:]}__lt" if ordering[0] == "-" else f"{ordering}__gt"
    if not rest:
        return Q((lookup, value))
    # The first term is redundant, but gives the index scan its start bound.
    return Q((f"{lookup}e", value)) & (Q((lookup, value)) | _build_after_condition(rest))
