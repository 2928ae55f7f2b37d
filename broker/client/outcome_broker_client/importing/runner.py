"""Runs an import: parses the next batch while others are in flight, and reports in row order."""

import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from outcome_broker_client.importing.columns import (
    FIELD_POINTERS,
    TIME_FIELDS,
    format_column_name,
)
from outcome_broker_client.importing.errors import RowError
from outcome_broker_client.importing.prescan import Prescan
from outcome_broker_client.importing.refused_rows import RefusedRowsWriter
from outcome_broker_client.importing.rows import ParseOptions, RowParser
from outcome_broker_client.importing.table import Row, Table
from outcome_broker_client.importing.upload import Entry, Result, Uploader

BATCH_ROWS = 1000
BATCH_CHARACTERS = 1_000_000
BATCHES_IN_FLIGHT = 4
MAX_PRINTED_REFUSALS = 10
MAX_PRINTED_ROW_NUMBERS = 20
LOG_PROGRESS_SECONDS = 10


class ImportRun:
    """One import of `table`. Close it to print the summary, which is true after an error too."""

    def __init__(
        self, table: Table, options: ParseOptions, refused_path: Path, *, dry_run: bool
    ) -> None:
        self.counts: Counter[Result] = Counter()
        self._table, self._options, self._dry_run = table, options, dry_run
        self._prescan = Prescan(table)
        self._parser = RowParser(table, self._prescan, options)
        self._writer = RefusedRowsWriter(refused_path, table.header.cells, table.source.delimiter)

    def upload_rows(self, uploader: Uploader) -> None:
        """Send all rows. Batches in flight finish even after Ctrl-C, leaving no empty reference."""
        for notice in self._iter_notices():
            print(notice)
        futures: deque[Future[list[Entry]]] = deque()
        interval = 0.1 if sys.stderr.isatty() else LOG_PROGRESS_SECONDS
        progress = tqdm(total=self._prescan.row_count, unit=" rows", mininterval=interval)
        with closing(progress), ThreadPoolExecutor(BATCHES_IN_FLIGHT) as executor:
            try:
                for batch in _split_batches(self._iter_entries(uploader)):
                    if len(futures) == BATCHES_IN_FLIGHT:
                        progress.update(self._report_first_batch(futures))
                    futures.append(executor.submit(uploader.upload_batch, batch))
                while futures:
                    progress.update(self._report_first_batch(futures))
            finally:
                if futures:
                    tqdm.write("Stopping after the batches in flight.", file=sys.stderr)
                for future in futures:
                    if not future.exception():
                        progress.update(self._report_entries(future.result()))

    def close(self) -> None:
        self._prescan.close()
        self._writer.close()
        total = self._prescan.row_count
        parts = [f"{self.counts[each]:,} {each.value}" for each in Result if self.counts[each]]
        if unfinished_count := total - self.counts.total():
            parts.append(f"{unfinished_count:,} unfinished")
        prefix = "Dry run, nothing was stored. " if self._dry_run else ""
        print(f"{prefix}{total:,} {'row' if total == 1 else 'rows'}: {', '.join(parts) or 'none'}.")
        if self.counts[Result.REFUSED]:
            print(f"Fix the refused rows in {self._writer.path}, and import that file.")

    def _iter_notices(self) -> Iterator[str]:
        """Describe what was inferred from the file, and each part of it that is not imported."""
        table, prescan = self._table, self._prescan
        if table.other_sheet_names:
            yield f"Reading sheet {table.source.sheet_name!r}, not {table.other_sheet_names}."
        if not table.source.encoding.lower().startswith("utf"):
            yield f"Reading the text as {table.source.encoding}; --encoding sets another."
        if names := [
            f"{format_column_name(index)} {table.header.cells[index]!r}"
            for index in sorted(prescan.ignored_indexes)
        ]:
            yield f"Ignoring columns that match no field (see --map): {', '.join(names)}."
        if numbers := prescan.skipped_row_numbers:
            listed = ", ".join(map(str, numbers[:MAX_PRINTED_ROW_NUMBERS]))
            yield f"Skipping totals and repeated headers, {len(numbers):,} in all: row {listed}."
        for field in TIME_FIELDS:
            if field in table.columns and not self._options.date_order:
                order, *other_orders = prescan.get_date_orders(field)
                if not other_orders:
                    yield f"The dates in {field} prove --date-order {order}."

    def _iter_entries(self, uploader: Uploader) -> Iterator[Entry]:
        for row, other_number, is_conflicting in self._prescan.iter_data_rows():
            try:
                parsed = self._parser.parse_row(row)
            except RowError as error:
                yield Entry(row, Result.REFUSED, str(error))
                continue
            if is_conflicting:
                cell = self._table.describe_cell(row, "exchangeId")
                reason = f"{cell}: Row {other_number} repeats this id, and the rows differ."
                yield Entry(row, Result.REFUSED, f"{reason} Keep one row for each exchange.")
            elif other_number:
                yield Entry(row, Result.DUPLICATE)
            else:
                yield uploader.build_entry(row, parsed)

    def _report_first_batch(self, futures: deque[Future[list[Entry]]]) -> int:
        entries = futures[0].result()  # It stays queued if Ctrl-C interrupts the wait.
        futures.popleft()
        return self._report_entries(entries)

    def _report_entries(self, entries: list[Entry]) -> int:
        for entry in entries:
            assert entry.result is not None
            self.counts[entry.result] += 1
            if entry.result is Result.CONFLICTING:
                tqdm.write(f"Row {entry.row.number}: another party just reported another status.")
            if entry.result is Result.DIFFERENT:
                tqdm.write(f"Row {entry.row.number}: {entry.reason}")
            if entry.result is Result.REFUSED:
                reason = entry.reason or self._describe_problem(entry.row, entry.problem or {})
                message = f"Row {entry.row.number}: {reason}"
                self._writer.write_row(entry.row.cells, message)
                if self.counts[Result.REFUSED] <= MAX_PRINTED_REFUSALS:
                    tqdm.write(message)
        return len(entries)

    def _describe_problem(self, row: Row, problem: Mapping[str, Any]) -> str:
        errors = [
            f"{self._describe_pointer(row, error['pointer'])}: {error['detail']}"
            for error in problem["errors"]
        ]
        return f"{' '.join(errors) or problem['detail']} [{problem['code']}]"

    def _describe_pointer(self, row: Row, pointer: str) -> str:
        """Name the cells that hold the field at `pointer`, or a part or the whole of it."""
        fields = [
            field
            for field in self._table.columns
            if (own := FIELD_POINTERS[field])
            and (f"{pointer}/".startswith(f"{own}/") or own.startswith(f"{pointer}/"))
        ]
        fields = [field for field in fields if self._table.get_text(row, field)] or fields
        if pointer == "/actualTimeRange":  # The missing bound is the cause.
            fields = ["actualStart", "actualEnd"]
        cells = ", ".join(self._table.describe_cell(row, field) for field in fields)
        is_inside_cell = any(pointer.startswith(f"{FIELD_POINTERS[field]}/") for field in fields)
        return f"{cells} at {pointer!r}" if is_inside_cell else cells or pointer


def _split_batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    character_count = 0
    for entry in entries:
        batch.append(entry)
        character_count += sum(map(len, entry.row.cells))
        if len(batch) == BATCH_ROWS or character_count >= BATCH_CHARACTERS:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch
