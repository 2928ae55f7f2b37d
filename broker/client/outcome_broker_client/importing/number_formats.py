"""The number formats of a workbook that pad a whole number, as `00000` shows 42 as 00042.

calamine returns only the number, which would be a different id from the one that its cell shows.
"""

import re
from collections.abc import Iterator
from itertools import product, repeat
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

# A digit placeholder, quoted text, an escaped character, or a separator.
_TOKEN = re.compile(r'(0)|"([^"]*)"|\\(.)|([- ])')
_PADDING_FORMAT = re.compile(f"(?:{_TOKEN.pattern})+")
_STYLES_PART = "xl/styles.xml"
_XLSX_WORKBOOK_PART = "xl/workbook.xml"
_ODS_CONTENT_PART = "content.xml"
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
# A number that is shown with no padding or label. It may be grouped, or have an exponent.
_UNPADDED_NUMBER = re.compile(r"(0|[1-9][\d.,'’\u00a0\u202f]*)([.,]\d+)?(E[+-]?\d+)?")

CellFormats = dict[tuple[int, int], str]
"""Format codes by zero-based row and column."""


def read_padding_formats(path: Path, sheet_name: str) -> CellFormats | None:
    """Return the cells of `sheet_name` that have a padding format, or None for XLS and XLSB.

    An XLSX sheet is parsed only if the workbook defines such a format.
    """
    if not is_zipfile(path):
        return None
    with ZipFile(path) as archive:
        if _ODS_CONTENT_PART in archive.namelist():
            return dict(_iter_ods_formats(archive, sheet_name))
        if _XLSX_WORKBOOK_PART not in archive.namelist():
            return None
        if not (codes_by_style := _read_styles(archive)):
            return {}
        cells = _iter_cell_styles(archive, _find_sheet_part(archive, sheet_name))
        return {cell: codes_by_style[style] for cell, style in cells if style in codes_by_style}


def apply_padding_format(code: str, digits: str) -> str:
    """Return `digits` as the format `code` shows them. The first placeholder takes any excess."""
    tokens = _TOKEN.findall(code)
    width = sum(bool(placeholder) for placeholder, *_ in tokens)
    padded = digits.zfill(width)
    split_index = len(padded) - width + 1
    parts = iter([padded[:split_index], *padded[split_index:]])
    return "".join(next(parts) if placeholder else "".join(text) for placeholder, *text in tokens)


def _is_padding_format(code: str) -> bool:
    is_literal_or_digits = code != "0" and _PADDING_FORMAT.fullmatch(code)
    return bool(is_literal_or_digits) and any(token[0] for token in _TOKEN.findall(code))


def _read_styles(archive: ZipFile) -> dict[str, str]:
    """Return the padding format of each cell style that has one, by the style's index."""
    if _STYLES_PART not in archive.namelist():
        return {}
    root = ElementTree.fromstring(archive.read(_STYLES_PART))
    codes = {
        element.get("numFmtId"): element.get("formatCode", "")
        for element in root.iterfind("{*}numFmts/{*}numFmt")
    }
    styles = (codes.get(style.get("numFmtId"), "") for style in root.iterfind("{*}cellXfs/{*}xf"))
    return {str(index): code for index, code in enumerate(styles) if _is_padding_format(code)}


def _find_sheet_part(archive: ZipFile, sheet_name: str) -> str:
    workbook = ElementTree.fromstring(archive.read(_XLSX_WORKBOOK_PART))
    sheets = {sheet.get("name"): sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet")}
    attributes = {name.rpartition("}")[2]: value for name, value in sheets[sheet_name].items()}
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {each.get("Id"): each.get("Target", "") for each in relationships}[attributes["id"]]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _iter_cell_styles(archive: ZipFile, part: str) -> Iterator[tuple[tuple[int, int], str]]:
    """Yield each cell's position and style index. One with no `r` follows its predecessor."""
    row_number = 0
    with archive.open(part) as file:
        for _, element in ElementTree.iterparse(file):
            if not element.tag.endswith("}row"):
                continue
            row_number, column_number = int(element.get("r", row_number + 1)), 0
            for cell in element:
                column_number = _parse_column_number(cell.get("r", "")) or column_number + 1
                yield (row_number - 1, column_number - 1), cell.get("s", "0")
            element.clear()


def _iter_ods_formats(archive: ZipFile, sheet_name: str) -> Iterator[tuple[tuple[int, int], str]]:
    """Yield each padded cell's position, and a format that is its displayed text as a literal."""
    is_selected, first_row = False, 0
    with archive.open(_ODS_CONTENT_PART) as file:
        for event, element in ElementTree.iterparse(file, ("start", "end")):
            if event == "start" and element.tag == f"{_ODS_TABLE}table":
                is_selected, first_row = element.get(f"{_ODS_TABLE}name") == sheet_name, 0
            elif event == "end" and element.tag == f"{_ODS_TABLE}table-row":
                end_row = first_row + int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
                for columns, code in _iter_ods_row_formats(element) if is_selected else ():
                    yield from zip(product(range(first_row, end_row), columns), repeat(code))
                first_row = end_row
                element.clear()


def _iter_ods_row_formats(row: ElementTree.Element) -> Iterator[tuple[range, str]]:
    first_column = 0
    for cell in row:
        end_column = first_column + int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
        if cell.get(f"{_ODS_OFFICE}value-type") == "float":
            text = "".join(part for child in cell.iterfind("{*}p") for part in child.itertext())
            if text and not _UNPADDED_NUMBER.fullmatch(text):
                yield range(first_column, end_column), re.sub(".", r"\\\g<0>", text)
        first_column = end_column


def _parse_column_number(address: str) -> int:
    """Return 1 for `A7` and 27 for `AA7`, or 0 for an empty `address`."""
    number = 0
    for letter in filter(str.isalpha, address.upper()):
        number = number * 26 + ord(letter) - ord("A") + 1
    return number
