"""Reads CSV files and workbooks as rows of text, so that both formats share one parser."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import chardet
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from outcome_broker_client.importing.errors import InputError
from outcome_broker_client.importing.number_formats import (
    CellFormats,
    apply_padding_format,
    read_padding_formats,
)

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
DELIMITERS = ",;\t|"
# Single-byte code pages cannot be told apart reliably, so any other needs `--encoding`.
DETECTED_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
ENCODING_SAMPLE_BYTES = 4 * 1024 * 1024
MAX_CELL_CHARACTERS = 1024 * 1024
MAX_EXACT_NUMBER = 1e15  # Spreadsheets keep 15 significant digits.


class DateCell(str):
    """The ISO 8601 text of a cell that a workbook stores as a date."""


class UnknownFormatCell(str):
    """The text of a number whose format cannot be read, so that its cell may show other digits."""


class Source(NamedTuple):
    """One sheet of a workbook, or a text file under one delimiter."""

    iter_rows: Callable[[], Iterator[list[str]]]
    """Starts at row 1 and column A on each call."""
    sheet_name: str | None = None
    delimiter: str = ","
    encoding: str = "utf-8"


def open_sources(path: Path, *, sheet_name: str | None, encoding: str | None) -> list[Source]:
    """Return the candidates for the table in `path`. The caller picks the one with a header."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise InputError(f"{path} does not exist, or is not a readable regular file.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _open_sheets(path, sheet_name)
    if sheet_name:
        raise InputError(f"--sheet needs a workbook, and {path} is read as CSV.")
    encoding = encoding or _detect_encoding(path)
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    return [
        Source(partial(_iter_csv_rows, path, delimiter, encoding), None, delimiter, encoding)
        for delimiter in DELIMITERS
    ]


def _detect_encoding(path: Path) -> str:
    """Detect from the first block that is not plain ASCII, which would fit any encoding."""
    with path.open("rb") as file:
        blocks = iter(partial(file.read, ENCODING_SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or 0 in block), None)
        if sample is None:
            return "utf-8"
        sample += file.read(ENCODING_SAMPLE_BYTES)  # The block may end inside its first character.
    result = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=DETECTED_ENCODINGS)
    return result["encoding"] or "utf-8"


def _iter_csv_rows(path: Path, delimiter: str, encoding: str) -> Iterator[list[str]]:
    with path.open(encoding=encoding, newline="") as file:
        # Without `strict`, an unclosed quote would silently consume the rows after it.
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        first_line = 1
        try:
            for cells in reader:
                yield cells
                first_line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"Line {first_line} of {path} is not valid CSV ({error}). Check its quotes."
            ) from None
        except UnicodeError:
            raise InputError(
                f"{path} is not {encoding} text. Save it as CSV UTF-8, or pass --encoding."
            ) from None


def _open_sheets(path: Path, sheet_name: str | None) -> list[Source]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in _select_sheet_names(workbook, sheet_name)
            ]
        return [
            Source(
                partial(_iter_sheet_rows, sheet, read_padding_formats(path, sheet.name)), sheet.name
            )
            for sheet in sheets
        ]
    except (CalamineError, BadZipFile, ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None


def _select_sheet_names(workbook: CalamineWorkbook, requested_name: str | None) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if requested_name is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    for name in names:
        if name.strip().casefold() == requested_name.strip().casefold():
            return [name]
    raise InputError(f"There is no sheet {requested_name!r}. The sheets are {names}.")


def _iter_sheet_rows(sheet: CalamineSheet, formats: CellFormats | None) -> Iterator[list[str]]:
    if sheet.start is None:
        return
    leading_cells = [""] * sheet.start[1]  # calamine omits empty columns on the left.
    # calamine returns midnight as a `date`, so only the rest of the column shows that it is a time.
    time_columns = {
        index
        for row in sheet.iter_rows()
        for index, value in enumerate(row)
        if isinstance(value, datetime)
    }
    rows: Iterable[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for row_index, row in enumerate(rows):
        yield leading_cells + [
            _format_cell(
                value,
                has_time=index in time_columns,
                padding_format=(
                    None
                    if formats is None
                    else formats.get((row_index, len(leading_cells) + index), "")
                ),
            )
            for index, value in enumerate(row)
        ]


def _format_cell(value: object, *, has_time: bool, padding_format: str | None) -> str:
    """`padding_format` is empty if the cell has none, and None if it cannot be read."""
    if type(value) is int:
        value = float(value)
    match value:
        case str():
            return value
        case float() if abs(value) >= MAX_EXACT_NUMBER:
            return f"{value:.14E}"
        case float() if padding_format is None:
            return UnknownFormatCell(f"{value:.15g}")
        case float() if padding_format and value.is_integer() and value >= 0:
            return apply_padding_format(padding_format, f"{value:.0f}")
        case float():
            return f"{value:.15g}"
        case datetime():
            return DateCell(_round_serial_error(value).isoformat(" "))
        case date():
            return DateCell(f"{value} 00:00:00" if has_time else value)
        case CellError():
            return value.value
    return str(value)


def _round_serial_error(value: datetime) -> datetime:
    """Round `value` if it is within 1 ms of a whole second: a workbook stores days as a float."""
    shifted = value + timedelta(milliseconds=1)
    return shifted.replace(microsecond=0) if shifted.microsecond <= 2000 else value
