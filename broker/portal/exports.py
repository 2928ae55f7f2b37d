"""Streaming CSV export, encoded for Excel and escaped against formula injection."""

import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from defusedcsv import csv
from django import forms
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone

from broker.portal.export_audit import record_export

_CHUNK_CHARACTERS = 64 * 1024


def build_csv_response(
    request: HttpRequest,
    name: str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    form: forms.Form | None = None,
    *,
    has_matches: bool = True,
) -> StreamingHttpResponse:
    """Audit an export, with the values of its valid filter `form`, and stream it.

    `has_matches` is whether the filters matched anything: if not, typed values are not stored.
    """
    record_export(request, name, form, has_matches=lambda: has_matches)
    return stream_csv(name, header, rows)


def stream_csv(
    name: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> StreamingHttpResponse:
    """Stream an export that is audited already. `rows` must hold no cursor open."""
    filename = f"{name}-{timezone.now():%Y%m%d-%H%M%S}-utc.csv"
    return StreamingHttpResponse(
        _iter_chunks(header, rows),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{filename}"'},
    )


def _iter_chunks(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    buffer = io.StringIO()
    buffer.write("\ufeff")  # Without the BOM, Excel reads UTF-8 as the local code page.
    writer = csv.writer(buffer)
    writer.writerow(header)
    for row in rows:
        writer.writerow(map(_format_cell, row))
        if buffer.tell() >= _CHUNK_CHARACTERS:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _format_cell(value: object) -> object:
    match value:
        case datetime():
            return value.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "seconds")
        case bool():
            return "yes" if value else "no"
        case list() | tuple():
            return _format_cell(", ".join(map(str, value)))
        case str() if value[:1].isspace():
            return f"'{value}"  # Spreadsheets may skip whitespace before a formula.
        case _:
            return value
