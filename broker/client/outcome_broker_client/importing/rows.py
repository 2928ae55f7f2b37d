"""Converts a row's cells into the content of an outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, time, tzinfo
from typing import Any, NamedTuple

from outcome_broker_client.importing import values
from outcome_broker_client.importing.columns import TIME_FIELDS, format_column_name
from outcome_broker_client.importing.errors import InputError, RowError
from outcome_broker_client.importing.prescan import Prescan
from outcome_broker_client.importing.sources import DateCell
from outcome_broker_client.importing.table import Row, Table
from outcome_broker_client.importing.times import TimeParser, parse_timezone

_JSON_FIELDS = (
    "operationalDeviations",
    "capacityUtilizationObservations",
    "routeObservations",
    "extensions",
)
_DEVIATION_KEYS = {
    "deviationCode": "code",
    "deviationDescription": "description",
    "deviationOccurredAt": "occurredAt",
}
_CONVERTED_ID = "A spreadsheet has converted this id to a date. Enter it as text."
_AMBIGUOUS_ID = (
    "is a number, and the number formats of an XLS or XLSB file cannot be read: a cell that shows "
    "007 would be imported as 7. Save the file as XLSX, or pass --verbatim-ids if no format adds "
    "zeros or text to the ids."
)
_SWAPPED_DATE = (
    "The spreadsheet may have swapped this day and month, because it left other dates "
    "in the column as text. Import the original CSV, or pass --date-order to accept it."
)
_VALUE_PARSERS: dict[str, Callable[[str], Any]] = {
    "exchangeId": values.parse_exchange_id,
    "status": values.parse_status,
    "participants": values.parse_participants,
    "externalExecutionRefs": values.parse_external_refs,
    "timezone": parse_timezone,
    **dict.fromkeys(_JSON_FIELDS, values.parse_json),
}


@dataclass(frozen=True)
class ParseOptions:
    timezone: tzinfo | None = None
    date_order: str | None = None
    default_time: time | None = None
    verbatim_ids: bool = False


class ParsedRow(NamedTuple):
    exchange_id: str
    participant_ids: list[str] | None
    confirmed_at: str | None
    content: dict[str, Any]
    """The outcome's fields, in the API's names, except for its key and confirmations."""


class RowParser:
    def __init__(self, table: Table, prescan: Prescan, options: ParseOptions) -> None:
        """Raises `InputError` if the file does not determine its ids."""
        if prescan.ambiguous_id_row and not options.verbatim_ids:
            cell = table.describe_cell(prescan.ambiguous_id_row, "exchangeId")
            raise InputError(f"{cell} {_AMBIGUOUS_ID}")
        self._table, self._prescan, self._options = table, prescan, options
        stated_orders = frozenset({options.date_order}) if options.date_order else None
        self._time_parsers = {
            field: TimeParser(stated_orders or prescan.get_date_orders(field), options.default_time)
            for field in TIME_FIELDS
            if field in table.columns
        }
        # The times need the row's zone.
        self._fields = sorted(table.columns, key=lambda field: field != "timezone")

    def parse_row(self, row: Row) -> ParsedRow:
        """Return the content of `row`, or raise a `RowError` that lists each invalid cell."""
        self._check_width(row)
        fields: dict[str, Any] = {}
        errors = []
        for field in self._fields:
            text = self._table.get_text(row, field)
            try:
                value = self._parse_cell(row, field, text, fields.get("timezone"))
            except ValueError as error:
                cell = self._table.describe_cell(row, field)
                errors.append(f"{cell} {_describe_error(text, error)}")
            else:
                if value is not None:
                    fields[field] = value
        if errors:
            raise RowError(" ".join(errors))
        content = self._build_content(row, fields)
        return ParsedRow(
            fields["exchangeId"], fields.get("participants"), fields.get("confirmedAt"), content
        )

    def _check_width(self, row: Row) -> None:
        for index in range(len(self._table.header.cells), len(row.cells)):
            if row.cells[index].strip():
                raise RowError(
                    f"{format_column_name(index)}{row.number} is beyond the last heading. "
                    "An unquoted delimiter may have shifted this row's cells."
                )

    def _parse_cell(self, row: Row, field: str, text: str, zone: tzinfo | None) -> Any:
        """Return the value of `field`, or None if its cell is empty."""
        if text.lower() in values.NULL_MARKERS:
            if field in ("exchangeId", "status"):
                raise ValueError("A value is required.")
            return None
        if text[0] == "#" and values.FORMULA_ERROR.fullmatch(text):
            raise ValueError("The cell holds a spreadsheet error.")
        if time_parser := self._time_parsers.get(field):
            if not self._options.date_order and self._may_be_swapped(row, field, text):
                raise ValueError(_SWAPPED_DATE)
            return time_parser.parse_time(text, zone or self._options.timezone)
        if field == "exchangeId":
            if self._is_converted_id(row, text):
                raise ValueError(_CONVERTED_ID)
            if self._options.verbatim_ids:
                return text
        return _VALUE_PARSERS.get(field, str)(text)

    def _is_converted_id(self, row: Row, text: str) -> bool:
        if isinstance(row.cells[self._table.columns["exchangeId"][0]], DateCell):
            return True
        is_unfixed = self._was_refused(row, "exchangeId", text, _CONVERTED_ID)
        return is_unfixed and not self._options.verbatim_ids

    def _may_be_swapped(self, row: Row, field: str, text: str) -> bool:
        cell = row.cells[self._table.columns[field][0]]
        if not isinstance(cell, DateCell):
            return self._was_refused(row, field, text, _SWAPPED_DATE)
        day = date.fromisoformat(cell[:10])
        return day.day != day.month and self._prescan.may_have_swapped_dates(field)

    def _was_refused(self, row: Row, field: str, text: str, cause: str) -> bool:
        """Return whether an earlier run refused the same `text` in `field` for `cause`.

        A refused-rows file is CSV, so only its reason shows that a cell was a `DateCell`.
        """
        reason = self._table.get_previous_reason(row)
        return bool(reason) and f"({field}) {_describe_error(text, cause)}" in reason

    def _build_content(self, row: Row, fields: dict[str, Any]) -> dict[str, Any]:
        copied_fields = ("status", "externalExecutionRefs", *_JSON_FIELDS)
        content = {field: fields[field] for field in copied_fields if field in fields}
        for kind in ("actual", "planned"):
            start, end = fields.get(f"{kind}Start"), fields.get(f"{kind}End")
            if end and not start:
                cell = self._table.describe_cell(row, f"{kind}End")
                raise RowError(f"{cell}: An end requires a value in {kind}Start.")
            if start:
                content[f"{kind}TimeRange"] = {"start": start} | ({"end": end} if end else {})
        deviation = {key: fields[name] for name, key in _DEVIATION_KEYS.items() if name in fields}
        if deviation:
            if "operationalDeviations" in content:
                cell = self._table.describe_cell(row, "operationalDeviations")
                raise RowError(f"{cell}: Use either this column or the deviation columns in a row.")
            content["operationalDeviations"] = [deviation]
        return content


def _describe_error(text: str, cause: object) -> str:
    return f"{text[:60]!r}: {cause}"
