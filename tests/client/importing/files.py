"""Builders of import files, and a parser of them that needs no broker."""

from contextlib import closing
from datetime import date

import xlsxwriter

from outcome_broker_client.importing.columns import ColumnMap
from outcome_broker_client.importing.errors import RowError
from outcome_broker_client.importing.prescan import Prescan
from outcome_broker_client.importing.rows import ParseOptions, RowParser
from outcome_broker_client.importing.table import open_table

HEADER = "exchangeId,status,actualStart,actualEnd"
TIMES = "2026-03-02T08:20:00Z,2026-03-02T16:45:00Z"


def write_csv(path, *lines, header=HEADER):
    path.write_text("\n".join([header, *lines]) + "\n", encoding="utf-8")
    return path


def write_workbook(path, sheets, *, origin=(0, 0)):
    """Write `sheets`, a dict of rows by sheet name, from the (row, column) `origin`."""
    with xlsxwriter.Workbook(path) as workbook:
        date_format = workbook.add_format({"num_format": "dd/mm/yyyy hh:mm"})
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows, origin[0]):
                for column_index, value in enumerate(row, origin[1]):
                    cell_format = date_format if isinstance(value, date) else None
                    sheet.write(row_index, column_index, value, cell_format)
    return path


def parse_file(path, *, mappings=(), sheet_name=None, **options):
    """Return a `ParsedRow` or an error message for each data row of `path`."""
    table = open_table(path, ColumnMap(mappings), sheet_name=sheet_name, encoding=None)
    results = []
    with closing(Prescan(table)) as prescan:
        parser = RowParser(table, prescan, ParseOptions(**options))
        for row, *_ in prescan.iter_data_rows():
            try:
                results.append(parser.parse_row(row))
            except RowError as error:
                results.append(str(error))
    return results
