"""Files as people save them give the clean result, or a message that names the cell."""

from datetime import UTC, datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from outcome_broker_client.importing import sources
from outcome_broker_client.importing.errors import InputError
from outcome_broker_client.importing.refused_rows import escape_formula, unescape_formula
from outcome_broker_client.importing.times import DATE_ORDERS, TimeParser
from tests.client.importing.files import HEADER, TIMES, parse_file, write_csv, write_workbook

BERLIN = ZoneInfo("Europe/Berlin")
DATA_DIRECTORY = Path(__file__).parent / "data"
PARSER = TimeParser(DATE_ORDERS, None)
CLEAN = f"{HEADER}\nMüller-1,completed,{TIMES}\n7731,inProgress,2026-03-13T00:00:00Z,\n"
EXPECTED = [
    (
        "Müller-1",
        "completed",
        {"start": "2026-03-02T08:20:00Z", "end": "2026-03-02T16:45:00Z"},
    ),
    ("7731", "inProgress", {"start": "2026-03-13T00:00:00Z"}),
]
SAVED_FILES = {
    "clean": CLEAN.encode(),
    "semicolons": f"sep=;\n{CLEAN}".replace(",", ";").encode("cp1252"),
    "tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "title": f'Loads; 2026, "all"\n\n{CLEAN},,,\n \nTotal,2,,\n{HEADER}\n'.encode("utf-8-sig"),
    "case": CLEAN.replace(HEADER, "Exchange ID, STATUS ,actual_start,Actual End")
    .replace("inProgress", "In progress")
    .encode(),
    "exported": CLEAN.replace("7731", "7731.0").replace("Z,\n", "Z,NULL\n").encode(),
    "no-break-spaces": CLEAN.replace("T0", "\u00a00").replace("7731", "\u200b7731\u00a0").encode(),
    "decomposed": CLEAN.replace("ü", "u\u0308").replace("7731", '="7731"').encode(),
}


def summarize_rows(rows):
    return [(r.exchange_id, r.content["status"], r.content["actualTimeRange"]) for r in rows]


def parse_starts(tmp_path, *texts, **options):
    path = write_csv(tmp_path / "a.csv", *(f"{i},planned,{t}," for i, t in enumerate(texts)))
    return [
        row if isinstance(row, str) else row.content["actualTimeRange"]["start"]
        for row in parse_file(path, timezone=UTC, **options)
    ]


@pytest.mark.parametrize("name", SAVED_FILES)
def test_saved_file_parses_as_the_clean_one(tmp_path, name):
    (path := tmp_path / "loads.csv").write_bytes(SAVED_FILES[name])
    assert summarize_rows(parse_file(path)) == EXPECTED


def test_workbook_parses_as_the_csv_and_names_its_own_cells(tmp_path):
    at = datetime.fromisoformat
    rows = [
        HEADER.split(","),
        ["Müller-1", "completed", at("2026-03-02 08:20"), at("2026-03-02 16:45")],
        [7731, "inProgress", at("2026-03-13 00:00")],
        [12345678901234567, "planned"],
        [at("2026-03-01"), "planned"],
    ]
    sheets = {"Notes": [["Read me"]], "Loads": rows}
    path = write_workbook(tmp_path / "loads.XLSX", sheets, origin=(2, 1))
    *parsed, rounded, converted = parse_file(path, timezone=UTC)
    assert summarize_rows(parsed) == EXPECTED
    assert rounded.startswith("B6 (exchangeId) '1.23456789012346E+16': A spreadsheet has formatted")
    assert "converted this id to a date" in converted


def test_workbook_id_is_read_as_its_number_format_shows_it(tmp_path):
    cells = [(7, "000"), (1234, "000"), (42, '"L-"0000'), (12345, r"000\-000"), (7731, "#,##0")]
    with xlsxwriter.Workbook(path := tmp_path / "loads.xlsx") as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = workbook.add_worksheet("Loads")
        sheet.write_row(2, 27, HEADER.split(","))
        for row_index, (number, code) in enumerate(cells, 3):
            sheet.write(row_index, 27, number, workbook.add_format({"num_format": code}))
            sheet.write(row_index, 28, "planned")

    ids = [row.exchange_id for row in parse_file(path)]

    assert ids == ["007", "1234", "L-0042", "012-345", "7731"]


def test_ods_id_is_read_as_its_cell_shows_it():
    ids = [row.exchange_id for row in parse_file(DATA_DIRECTORY / "padded_ids.ods")]

    assert ids == ["007", "L-0042", "7731"]


def test_xls_numeric_id_is_refused_unless_ids_are_verbatim():
    path = DATA_DIRECTORY / "padded_ids.xls"

    with pytest.raises(InputError, match=r"A3 \(exchangeId\) is a number.*Save the file as XLSX"):
        parse_file(path)
    assert [row.exchange_id for row in parse_file(path, verbatim_ids=True)] == ["L-1", "7"]


def test_several_matching_sheets_need_the_sheet_option(tmp_path):
    sheets = {name: [HEADER.split(","), [name, "planned"]] for name in ("March", "April")}
    path = write_workbook(tmp_path / "loads.xlsx", sheets)
    with pytest.raises(InputError, match=r"\['March', 'April'\].*--sheet"):
        parse_file(path)
    assert [row.exchange_id for row in parse_file(path, sheet_name="april")] == ["April"]


def test_date_that_a_spreadsheet_may_have_swapped_is_refused(tmp_path):
    rows = [
        HEADER.split(","),
        ["a", "planned", datetime.fromisoformat("2026-02-03 08:00")],
        ["b", "planned", "13/03/2026 08:00"],
    ]
    swapped, text = parse_file(write_workbook(tmp_path / "a.xlsx", {"S": rows}), timezone=UTC)
    assert "may have swapped" in swapped
    assert text.content["actualTimeRange"] == {"start": "2026-03-13T08:00:00Z"}


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-13 16:45",
        "2026-03-13t15:45:00.000z",
        "2026-03-13T21:15:00+0530",
        "2026/3/13 4:45 p.m.",
        "13.03.2026, 16.45",
        "13.3.2026 16.45.00",
        "3/13/26 4:45 PM",
        "16:45 13-03-2026",
        "Fri 13/03/2026 16:45 CET",
        "13-Mar-26 16:45",
        "March 13th, 2026 at 4:45pm",
        "Fri, 13 Mar 2026 15:45:00 GMT",
        "2026-03-13 17:45 GMT+2",
        "2026-03-13 15:45 UTC",
        "2026-03-13 10:45 -05:00",
        "2026-03-13 10:45:00-05",
        "2026-03-13T10:45-05:00",
        "20260313T154500Z",
        "２０２６年3月13日 16:45",
        "1773416700",
        "1773416700000",
    ],
)
def test_time_spellings_give_one_instant(text):
    assert PARSER.parse_time(text, BERLIN) == "2026-03-13T15:45:00Z"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("02/03/2026 08:00", r"ambiguous: 2026-03-02 \(dmy\) or 2026-02-03 \(mdy\)"),
        ("25/03/26 08:00", r"ambiguous: 2026-03-25 \(dmy\) or 2025-03-26 \(ymd\)"),
        ("2026-03-29 02:30", "does not exist in Europe/Berlin"),
        ("2026-10-25 02:30", r"occurs twice.*\+0200.*\+0100"),
        ("2026-03-02", "no time of day"),
        ("2 March 2026", "no time of day"),
        ("2 March 08:00", "needs a day, a month and a year"),
        ("March 2026 08:00", "needs a day, a month and a year"),
        ("2026-02-30 08:00", "no such date"),
        ("2026-13-02 08:00", "no such date"),
        ("2026-03-02 08:00 EST", "not on EST"),
        ("2026-03-02 08:20-16:45", "not a valid"),
        ("13.03.2026 08:00-10:00", "may be a time window"),
        ("2026-03-02 22:00-06:00", "may be a time window"),
        ("3/13/2026 8:00-10:00 AM", "may be a time window"),
        ("2 Mar 2026 8:00-10", "may be a time window"),
        ("13.03.2026 08:00/10:00", "more than one time"),
        ("2 Mar 2026 8am 10:00", "more than one time"),
        ("13.03.2026 06:00 +1", "days or hours"),
        ("2 Mar 2026 8h20", "not a valid"),
        ("2-3 Mar 2026 08:20", "not a valid"),
        ("13.03.2026 0.25", "not a valid"),
        ("2026-03-02+01:00", "not a valid"),
        ("2026-03-02 16:4", "not a valid"),
        ("02 03 2026 08:00", "not a valid"),
        ("08:20", "not a valid"),
        ("46083.35", "serial number"),
        ("1899-12-30 00:00", "year must be"),
    ],
)
def test_time_without_one_meaning_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        PARSER.parse_time(text, BERLIN)


def test_offset_of_the_stated_zone_is_not_a_time_window():
    zone = ZoneInfo("America/New_York")
    assert PARSER.parse_time("2026-03-02 08:00-05:00", zone) == "2026-03-02T13:00:00Z"


def test_midnight_in_a_date_column_is_not_the_time_of_day(tmp_path):
    lines = [f"a,planned,2026-03-02 00:00:00,,{clock}" for clock in ("08:20", "00:00", "")]
    path = write_csv(tmp_path / "a.csv", *lines, header=f"{HEADER},Time")
    mappings = ["actualStart=actualStart", "actualStart=Time"]
    *rows, error = parse_file(path, mappings=mappings, timezone=UTC)
    starts = [row.content["actualTimeRange"]["start"] for row in rows]
    assert starts == ["2026-03-02T08:20:00Z", "2026-03-02T00:00:00Z"]
    assert "no time of day" in error


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_after_a_long_ascii_prefix(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(sources, "ENCODING_SAMPLE_BYTES", len(HEADER))
    (path := tmp_path / "a.csv").write_text(CLEAN, encoding=encoding)
    assert summarize_rows(parse_file(path)) == EXPECTED


def test_abbreviation_selects_one_of_two_repeated_times():
    assert PARSER.parse_time("2026-10-25 02:30 CEST", BERLIN) == "2026-10-25T00:30:00Z"
    assert PARSER.parse_time("2026-10-25 02:30 CET", BERLIN) == "2026-10-25T01:30:00Z"


def test_date_order_is_proven_by_the_column_or_stated(tmp_path):
    ambiguous, day_first, month_first = "02/03/2026 8:00", "13/03/2026 8:00", "03/13/2026 8:00"
    assert parse_starts(tmp_path, ambiguous, day_first)[0] == "2026-03-02T08:00:00Z"
    assert parse_starts(tmp_path, ambiguous, month_first)[0] == "2026-02-03T08:00:00Z"
    for others in ([], [day_first, month_first]):
        message = parse_starts(tmp_path, ambiguous, *others)[0]
        assert message.startswith("C2 (actualStart) '02/03/2026 8:00': The date is ambiguous")
    stated, contradicting = parse_starts(tmp_path, ambiguous, month_first, date_order="dmy")
    assert stated == "2026-03-02T08:00:00Z"
    assert "no such date in the order dmy" in contradicting
    assert parse_starts(tmp_path, "2026-03-02", default_time=time(12)) == ["2026-03-02T12:00:00Z"]


def test_mapped_and_optional_columns_fill_their_fields(tmp_path):
    path = write_csv(
        tmp_path / "a.csv",
        'L1|planned|2026-03-02|08:20||europe/berlin|tms:1; edi:a:b|late|{"km": 1}|Shipper, carrier',
        "L2|planned|2026-03-02|08:20||",
        header="Load #|status|Day|Time|actualEnd|Time zone|externalExecutionRefs|deviationCode"
        "|routeObservations|participants",
    )
    mappings = ["exchangeId=Load #", "actualStart=day", "actualStart=time"]
    row, without_zone = parse_file(path, mappings=mappings)
    assert row.participant_ids == ["carrier", "shipper"]
    assert row.content == {
        "status": "planned",
        "actualTimeRange": {"start": "2026-03-02T07:20:00Z"},
        "externalExecutionRefs": [
            {"namespace": "tms", "id": "1"},
            {"namespace": "edi", "id": "a:b"},
        ],
        "operationalDeviations": [{"code": "late"}],
        "routeObservations": {"km": 1},
    }
    assert without_zone.startswith("C3+D3 (actualStart) '2026-03-02 08:20': The zone is missing")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1.2E+11,planned", "A2 (exchangeId) '1.2E+11': A spreadsheet has formatted"),
        ('"7,731",planned', "A2 (exchangeId) '7,731': A spreadsheet has formatted"),
        ("#REF!,planned", "A2 (exchangeId) '#REF!': The cell holds a spreadsheet error"),
        (",planned", "A2 (exchangeId) '': A value is required"),
        ("SUM-17,done", "B2 (status) 'done': The status must be one of"),
        ("a,planned,,2026-03-02T08:00Z", "D2 (actualEnd): An end requires"),
        ("a,planned,,,surplus", "E2 is beyond the last heading"),
    ],
)
def test_invalid_cell_is_named(tmp_path, line, message):
    [error] = parse_file(write_csv(tmp_path / "a.csv", line))
    assert error.startswith(message)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "Load;status;actualStart;actualEnd", r"no column for exchangeId.*'Load'.*--map"),
        ("a.csv", f"{HEADER},Status", "Columns B and E both match status"),
        ("a.csv", f'{HEADER}\n"a,planned\nb,planned', "Line 2 .* not valid CSV"),
        ("a.xlsx", HEADER, "cannot be read as a workbook"),
    ],
)
def test_unusable_file_is_rejected(tmp_path, name, text, message):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        parse_file(path)


@given(st.text("'=+-@ \ta1", max_size=5))
def test_formula_escaping_is_reversible(cell):
    assert not escape_formula(cell).lstrip().startswith(tuple("=+-@"))
    assert unescape_formula(escape_formula(cell)) == cell
