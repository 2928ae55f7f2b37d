"""The importable fields, and how headings and `--map` select their columns."""

import unicodedata
from collections.abc import Sequence

from outcome_broker_client.importing.errors import InputError

# Each field, with the JSON pointer that the broker's errors use for it.
FIELD_POINTERS = {
    "exchangeId": "/exchangeId",
    "status": "/status",
    "actualStart": "/actualTimeRange/start",
    "actualEnd": "/actualTimeRange/end",
    "plannedStart": "/plannedTimeRange/start",
    "plannedEnd": "/plannedTimeRange/end",
    "confirmedAt": "/participantConfirmations/0/confirmedAt",
    "participants": "/participatingOrganizationIds",
    "externalExecutionRefs": "/externalExecutionRefs",
    "deviationCode": "/operationalDeviations/0/code",
    "deviationDescription": "/operationalDeviations/0/description",
    "deviationOccurredAt": "/operationalDeviations/0/occurredAt",
    "operationalDeviations": "/operationalDeviations",
    "capacityUtilizationObservations": "/capacityUtilizationObservations",
    "routeObservations": "/routeObservations",
    "extensions": "/extensions",
    "timezone": None,
}
REQUIRED_FIELDS = ("exchangeId", "status", "actualStart", "actualEnd")
TIME_FIELDS = (
    "actualStart",
    "actualEnd",
    "plannedStart",
    "plannedEnd",
    "confirmedAt",
    "deviationOccurredAt",
)
REASON_HEADING = "importError"
"""The column that the refused-rows file adds."""

Columns = dict[str, list[int]]
"""The column indexes of each field. Only a time can have two: its date and its time of day."""


def normalize_label(text: str) -> str:
    """Return the case-folded letters and digits of `text`, without accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


_FIELDS_BY_LABEL = {normalize_label(field): field for field in FIELD_POINTERS} | {
    "participatingorganizationids": "participants"
}


def format_column_name(index: int) -> str:
    """Return the spreadsheet name of the column at `index`: A for 0, AA for 26."""
    quotient, remainder = divmod(index, 26)
    return (format_column_name(quotient - 1) if quotient else "") + chr(ord("A") + remainder)


class ColumnMap:
    """Resolves headings to fields: by `--map`, or else by the field's own name."""

    def __init__(self, arguments: Sequence[str]) -> None:
        """`arguments` are the values of `--map`, each as FIELD=HEADING."""
        self._headings: dict[str, list[str]] = {}
        for argument in arguments:
            name, _, heading = argument.partition("=")
            field = _FIELDS_BY_LABEL.get(normalize_label(name))
            if not field or not heading.strip():
                raise InputError(
                    f"--map {argument!r} must be FIELD=HEADING, where FIELD is one of: "
                    f"{', '.join(FIELD_POINTERS)}."
                )
            self._headings.setdefault(field, []).append(heading)
            if len(self._headings[field]) > (2 if field in TIME_FIELDS else 1):
                raise InputError(f"--map names too many columns for {field}.")

    def match_columns(self, cells: Sequence[str]) -> Columns:
        """Return the columns that `cells` would give as a header, including duplicates."""
        columns: Columns = {}
        for field, headings in self._headings.items():
            if indexes := [index for heading in headings for index in _find_cells(cells, heading)]:
                columns[field] = indexes
        mapped_indexes = {index for indexes in columns.values() for index in indexes}
        for index, cell in enumerate(cells):
            named_field = _FIELDS_BY_LABEL.get(normalize_label(cell))
            if named_field and named_field not in self._headings and index not in mapped_indexes:
                columns.setdefault(named_field, []).append(index)
        return columns

    def list_missing_headings(self, cells: Sequence[str]) -> list[str]:
        """Return the required and mapped headings that `cells` lack."""
        present = self.match_columns(cells).keys() | self._headings.keys()
        return [field for field in REQUIRED_FIELDS if field not in present] + [
            heading
            for headings in self._headings.values()
            for heading in headings
            if not _find_cells(cells, heading)
        ]

    def check_duplicates(self, columns: Columns) -> None:
        """Raise an `InputError` if a field matched more columns than it has headings."""
        for field, indexes in columns.items():
            if len(indexes) > len(self._headings.get(field, [field])):
                names = " and ".join(map(format_column_name, indexes))
                raise InputError(f"Columns {names} both match {field}. Rename one.")


def _find_cells(cells: Sequence[str], heading: str) -> list[int]:
    """Return the indexes of `heading`. An exact match wins, so `Load #` can differ from `Load`."""
    if indexes := [index for index, cell in enumerate(cells) if cell.strip() == heading.strip()]:
        return indexes
    label = normalize_label(heading)
    return [index for index, cell in enumerate(cells) if label and normalize_label(cell) == label]
