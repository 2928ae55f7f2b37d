"""Finds the header in a file, and separates data rows from titles, totals and empty rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from outcome_broker_client.importing import values
from outcome_broker_client.importing.columns import (
    REASON_HEADING,
    ColumnMap,
    Columns,
    format_column_name,
)
from outcome_broker_client.importing.errors import InputError
from outcome_broker_client.importing.refused_rows import unescape_formula
from outcome_broker_client.importing.sources import Source, open_sources

MAX_HEADER_ROW = 100
_TOTAL_LABEL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totaal|totale|sum|summe|gesamt|razem|合計|合计)\b", re.IGNORECASE
)
_MIDNIGHT_SUFFIX = re.compile(r"(?<=\d)[T ](0?0:00(:00(\.0+)?)?|12:00(:00)? ?AM)$", re.IGNORECASE)


class Row(NamedTuple):
    number: int
    """From 1, as a spreadsheet shows it."""
    cells: list[str]


@dataclass
class Table:
    source: Source
    header: Row
    columns: Columns
    other_sheet_names: list[str]

    def iter_rows(self) -> Iterator[Row]:
        """Yield the non-empty rows below the header, padded to its width."""
        width, is_escaped = len(self.header.cells), REASON_HEADING in self.header.cells
        rows = enumerate(self.source.iter_rows(), 1)
        for number, cells in islice(rows, self.header.number, None):
            if any(map(str.isalnum, "".join(cells))):
                unescaped = list(map(unescape_formula, cells)) if is_escaped else cells
                yield Row(number, unescaped + [""] * (width - len(cells)))

    def is_data_row(self, row: Row) -> bool:
        """Return False for a totals row or a repeated header. A row with a valid status is data."""
        if values.find_status(row.cells[self.columns["status"][0]]):
            return True
        first_cell = next(cell.strip() for cell in row.cells if cell.strip())
        # An id such as SUM-17 starts like a label.
        is_total = _TOTAL_LABEL.match(first_cell) and not re.match(r"\w+[-/.]\w", first_cell)
        return not is_total and row.cells != self.header.cells

    def get_text(self, row: Row, field: str) -> str:
        """Return the trimmed text of `field` in `row`, joining a date and a time column."""
        indexes = self.columns[field]
        if len(indexes) == 1:
            return values.clean_text(row.cells[indexes[0]])
        texts = (values.clean_text(row.cells[index]) for index in indexes)
        # Exports pad a date with 00:00, which is not the time of day if another column has that.
        return " ".join(_MIDNIGHT_SUFFIX.sub("", text) for text in texts).strip()

    def get_previous_reason(self, row: Row) -> str:
        """Return why an earlier run refused `row`, or "" unless this is a refused-rows file."""
        headings = self.header.cells
        return row.cells[headings.index(REASON_HEADING)] if REASON_HEADING in headings else ""

    def describe_cell(self, row: Row, field: str) -> str:
        """Return a name such as `C7 (actualStart)`."""
        names = [f"{format_column_name(index)}{row.number}" for index in self.columns[field]]
        return f"{'+'.join(names)} ({field})"

    def list_unused_indexes(self) -> list[int]:
        used_indexes = {index for indexes in self.columns.values() for index in indexes}
        return [
            index
            for index, heading in enumerate(self.header.cells)
            if index not in used_indexes and heading != REASON_HEADING
        ]


class _HeaderCandidate(NamedTuple):
    source: Source
    row: Row
    missing_headings: list[str]
    error: InputError | None = None
    """Set if reading `source` failed before a complete header was found."""


def open_table(
    path: Path, column_map: ColumnMap, *, sheet_name: str | None, encoding: str | None
) -> Table:
    """Return the one table in `path` that has the required headings, or raise an `InputError`."""
    sources = open_sources(path, sheet_name=sheet_name, encoding=encoding)
    candidates = [_find_header(source, column_map) for source in sources]
    complete = [candidate for candidate in candidates if not candidate.missing_headings]
    if not complete:
        raise _make_missing_header_error(path, candidates)
    source, header, *_ = complete[0]
    if source.sheet_name and len(complete) > 1:
        names = [candidate.source.sheet_name for candidate in complete]
        raise InputError(f"The sheets {names} all have the headings. Import each with --sheet.")
    columns = column_map.match_columns(header.cells)
    column_map.check_duplicates(columns)
    other_names = [each.sheet_name for each in sources if each.sheet_name and each is not source]
    return Table(source, header, columns, other_names)


def _find_header(source: Source, column_map: ColumnMap) -> _HeaderCandidate:
    """Return the first row of `source` with all headings, or else the closest match."""
    best = _HeaderCandidate(source, Row(0, []), column_map.list_missing_headings([]))
    try:
        for number, cells in enumerate(islice(source.iter_rows(), MAX_HEADER_ROW), 1):
            missing_headings = column_map.list_missing_headings(cells)
            candidate = _HeaderCandidate(source, Row(number, cells), missing_headings)
            if not missing_headings:
                return candidate
            best = max(best, candidate, key=_score_candidate)
    except InputError as error:
        return best._replace(error=error)
    return best


def _score_candidate(candidate: _HeaderCandidate) -> tuple[int, int]:
    return -len(candidate.missing_headings), sum(map(bool, candidate.row.cells))


def _make_missing_header_error(path: Path, candidates: list[_HeaderCandidate]) -> InputError:
    best = max(candidates, key=_score_candidate, default=None)
    if best is None or not best.row.cells:
        return (best and best.error) or InputError(f"{path} is empty.")
    sheet = f" of sheet {best.source.sheet_name!r}" if best.source.sheet_name else ""
    headings = [cell[:40] for cell in best.row.cells if cell][:40]
    return InputError(
        f"{path} has no column for {', '.join(best.missing_headings)}. "
        f"Row {best.row.number}{sheet} has {headings}. Name a column with --map FIELD=HEADING."
    )
