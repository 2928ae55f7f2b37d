"""The CSV file of refused rows, which can be fixed and imported again."""

import csv
import itertools
import os
import re
from pathlib import Path
from typing import TextIO

from outcome_broker_client.importing.columns import REASON_HEADING
from outcome_broker_client.importing.errors import InputError

# Includes leading apostrophes, so that escaping is reversible, which defusedcsv's is not.
_FORMULA_START = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r\n])")


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet could evaluate it."""
    return f"'{cell}" if _FORMULA_START.match(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell) else cell


def choose_output_path(input_path: Path, requested_path: Path | None) -> Path:
    """Return a writable path that does not exist: a user may be editing an earlier run's file."""
    if requested_path and os.path.lexists(requested_path):
        raise InputError(f"--refused {requested_path} already exists. Name a new file.")
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    stem = re.sub(r"\.refused(-\d+)?$", "", input_path.stem)
    defaults = (input_path.with_name(f"{stem}.refused{suffix}.csv") for suffix in suffixes)
    path = requested_path or next(path for path in defaults if not os.path.lexists(path))
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"Refused rows cannot be written to {path}. Pass --refused PATH.")
    return path


class RefusedRowsWriter:
    """Creates `path` at the first row, for its owner only: a row may hold personal data."""

    def __init__(self, path: Path, headings: list[str], delimiter: str) -> None:
        self.path = path
        self._headings, self._delimiter = headings, delimiter
        self._file: TextIO | None = None

    def write_row(self, cells: list[str], reason: str) -> None:
        if self._file is None:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            # Excel needs the byte order mark to read UTF-8.
            self._file = os.fdopen(descriptor, "w", encoding="utf-8-sig", newline="")
            self._write_cells(self._file, self._headings, REASON_HEADING)
        self._write_cells(self._file, cells, reason)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _write_cells(self, file: TextIO, cells: list[str], reason: str) -> None:
        """Write `reason` first, so that a row with surplus cells is still too wide on import."""
        if REASON_HEADING in self._headings:
            index = self._headings.index(REASON_HEADING)
            cells = cells[:index] + cells[index + 1 :]
        writer = csv.writer(file, delimiter=self._delimiter, quoting=csv.QUOTE_ALL)
        writer.writerow(map(escape_formula, [reason, *cells]))
