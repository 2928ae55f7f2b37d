"""The first pass over a table, for facts that depend on all of its rows.

It makes each row's result independent of the row order, and finds a damaged file before any
request is sent.
"""

import hashlib
import sqlite3
from collections.abc import Iterator
from datetime import date

from outcome_broker_client.importing import values
from outcome_broker_client.importing.columns import TIME_FIELDS
from outcome_broker_client.importing.sources import DateCell, UnknownFormatCell
from outcome_broker_client.importing.table import Row, Table
from outcome_broker_client.importing.times import DATE_ORDERS, find_date_orders

_REPEATED_IDS_SQL = """
    CREATE TABLE repeated AS
    SELECT id, min(number) AS first_number, max(number) AS last_number,
           min(digest) != max(digest) AS is_conflicting
    FROM row WHERE id != '' GROUP BY id HAVING count(*) > 1;
    CREATE INDEX repeated_id ON repeated (id);
"""
_REPEATED_ROWS_SQL = """
    SELECT number, first_number, last_number, is_conflicting FROM row JOIN repeated USING (id)
    WHERE is_conflicting OR number != first_number ORDER BY number
"""


class Prescan:
    """Holds the ids in a temporary SQLite file, so that memory does not grow with the table."""

    def __init__(self, table: Table) -> None:
        self.row_count = 0
        self.skipped_row_numbers: list[int] = []
        self.ignored_indexes: set[int] = set()
        """The columns that hold data and match no field."""
        self.ambiguous_id_row: Row | None = None
        """The first row whose id is an `UnknownFormatCell`."""
        self._table = table
        self._date_orders = {field: DATE_ORDERS for field in TIME_FIELDS if field in table.columns}
        self._fields_with_text_dates: set[str] = set()
        self._fields_with_proven_date_cells: set[str] = set()
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE row (number INTEGER PRIMARY KEY, id, digest)")
        self._database.executemany("INSERT INTO row VALUES (?, ?, ?)", self._scan_rows())
        self._database.executescript(_REPEATED_IDS_SQL)

    def close(self) -> None:
        self._database.close()

    def get_date_orders(self, field: str) -> frozenset[str]:
        """Return the orders that fit the whole column; all of them if its dates contradict."""
        return self._date_orders[field] or DATE_ORDERS

    def may_have_swapped_dates(self, field: str) -> bool:
        """Return whether the column looks like text that was opened in the wrong locale.

        A spreadsheet then converts 02/03/2026 to the wrong date, and leaves 13/03/2026 as text.
        """
        return field in self._fields_with_text_dates - self._fields_with_proven_date_cells

    def iter_data_rows(self) -> Iterator[tuple[Row, int | None, bool]]:
        """Yield each data row, another row's number if its id is repeated, and whether they differ.

        The first of several identical rows does not count as repeated.
        """
        repeats = self._database.execute(_REPEATED_ROWS_SQL)
        repeat = repeats.fetchone()
        for row in filter(self._table.is_data_row, self._table.iter_rows()):
            if repeat and repeat[0] == row.number:
                _, first_number, last_number, is_conflicting = repeat
                other_number = last_number if row.number == first_number else first_number
                yield row, other_number, bool(is_conflicting)
                repeat = repeats.fetchone()
            else:
                yield row, None, False

    def _scan_rows(self) -> Iterator[tuple[int, str, bytes]]:
        table, unused_indexes = self._table, self._table.list_unused_indexes()
        for row in table.iter_rows():
            if not table.is_data_row(row):
                self.skipped_row_numbers.append(row.number)
                continue
            self.row_count += 1
            self.ignored_indexes.update(i for i in unused_indexes if row.cells[i].strip())
            texts = {field: table.get_text(row, field) for field in table.columns}
            for field in self._date_orders:
                self._scan_date(field, texts[field], row.cells[table.columns[field][0]])
            if isinstance(row.cells[table.columns["exchangeId"][0]], UnknownFormatCell):
                self.ambiguous_id_row = self.ambiguous_id_row or row
            exchange_id = values.normalize_exchange_id(texts["exchangeId"])
            texts["status"] = values.find_status(texts["status"]) or ""
            digest = hashlib.sha256(repr(texts).encode()).digest()[:16]
            yield row.number, values.fold_exchange_id(exchange_id), digest

    def _scan_date(self, field: str, text: str, cell: str) -> None:
        if isinstance(cell, DateCell):
            if date.fromisoformat(cell[:10]).day > 12:
                self._fields_with_proven_date_cells.add(field)
        elif (orders := find_date_orders(text)) != DATE_ORDERS:
            self._date_orders[field] &= orders
            self._fields_with_text_dates.add(field)
