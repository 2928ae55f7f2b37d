"""`outcome-broker-client import` against the real API."""

import csv
import signal
import threading
from datetime import datetime

import httpx
import pytest

from broker.core.services.partners import add_relationship
from outcome_broker_client import Client, cli
from outcome_broker_client.importing import runner
from outcomes.models import ExecutionOutcome, ExecutionReference
from tests.client.importing.files import HEADER, TIMES, write_csv, write_workbook
from tests.support.client import create_client, create_wsgi_transport
from tests.support.partner import SETUP_ACTOR


@pytest.fixture
def run_import(relationship, monkeypatch, capsys):
    """A function that returns the exit status and the output. `intercept` sees each request."""

    def run_command(partner, path, *options, intercept=lambda request, send: send(request)):
        send = create_wsgi_transport().handle_request
        transport = httpx.MockTransport(lambda request: intercept(request, send))
        client = create_client(partner, transport=transport, max_attempts=2)
        monkeypatch.setattr(Client, "from_environment", lambda: client)
        status = cli.main(["import", str(path), "--relationship", "haulage", *map(str, options)])
        return status, "".join(capsys.readouterr())

    return run_command


@pytest.fixture
def loads(tmp_path):
    lines = [f"007,completed,{TIMES}", f"8,completed,{TIMES}", "9,planned,,"]
    return write_csv(tmp_path / "loads.csv", *lines)


def count_rows():
    return ExecutionReference.objects.count(), ExecutionOutcome.objects.count()


def build_range(end):
    return {"start": "2026-03-02T08:20:00Z", "end": f"2026-03-02T{end}:00Z"}


def is_outcome_write(request):
    return request.url.path == "/execution-outcomes/batch" and not request.url.query


def assert_summary(result, status, summary):
    assert result[0] == status, result[1]
    assert f"{summary}.\n" in result[1]


def test_second_run_adds_nothing_in_any_format(run_import, loads, shipper, tmp_path):
    assert_summary(run_import(shipper, loads, "--dry-run"), 0, "stored. 3 rows: 3 recorded")
    assert count_rows() == (0, 0)
    assert_summary(run_import(shipper, loads), 0, "3 rows: 3 recorded")
    [reference] = shipper.list("/execution-references", exchangeId="007")
    [outcome] = shipper.list(f"/execution-references/{reference['id']}/outcomes")
    assert reference["participatingOrganizationIds"] == ["carrier", "shipper"]
    assert outcome["actualTimeRange"] == dict(zip(["start", "end"], TIMES.split(","), strict=True))
    assert outcome["participantConfirmations"] == [
        {"organizationId": "shipper", "status": "confirmed"}
    ]
    times = [datetime.fromisoformat(text) for text in ("2026-03-02 09:20", "2026-03-02 17:45")]
    rows = [[9, "Planned"], [8, "completed", *times, "x"], ["007", "COMPLETED", *times], ["Total"]]
    sheets = {"Loads": [[*HEADER.split(","), "Driver"], *rows]}
    workbook = write_workbook(tmp_path / "loads.xlsx", sheets)
    for options in (["--dry-run"], []):
        result = run_import(shipper, workbook, "--timezone", "Europe/Berlin", *options)
        assert_summary(result, 0, "3 rows: 3 already recorded")
    assert "match no field (see --map): E 'Driver'" in result[1]
    assert "1 in all: row 5" in result[1]
    assert count_rows() == (3, 3)
    assert not list(tmp_path.glob("*refused*"))


@pytest.mark.parametrize("completion", ["head", "all-confirmed"])
def test_other_party_confirms_the_same_loads_once(run_import, loads, shipper, carrier, completion):
    members = ["shipper", "carrier"]
    add_relationship("lane", organization_ids=members, completion=completion, by=SETUP_ACTOR)
    options = loads, "--relationship", "lane"
    run_import(shipper, *options)
    assert_summary(run_import(carrier, *options, "--dry-run"), 0, "3 rows: 3 confirmed")
    assert count_rows() == (3, 3)
    assert_summary(run_import(carrier, *options), 0, "3 rows: 3 confirmed")
    assert len(shipper.list("/execution-references", status="completed")) == 2
    for partner in (shipper, carrier):
        assert_summary(run_import(partner, *options), 0, "3 rows: 3 already recorded")
    assert count_rows() == (3, 6)


def test_changed_rows_never_add_a_silent_record(run_import, loads, shipper, carrier):
    run_import(shipper, loads)
    later_times = TIMES.replace("16:45", "17:45")
    write_csv(loads, f"7,completed,{TIMES}", f"8,completed,{later_times}", f"9,completed,{TIMES}")
    result = run_import(shipper, loads)
    assert_summary(result, 1, "3 rows: 1 moved to a later status, 2 refused")
    assert "Row 2: This exchangeId was imported before with other" in result[1]
    assert "Row 3: The row has changed in actualTimeRange" in result[1]
    result = run_import(carrier, write_csv(loads, f"8,completed,{later_times}", "9,planned,,"))
    assert_summary(result, 1, "2 rows: 2 refused")
    assert "shipper recorded: actualEnd is 2026-03-02T16:45:00Z" in result[1]
    assert "shipper recorded: status is completed" in result[1]
    assert count_rows() == (3, 4)


def test_refused_rows_leave_no_reference_and_can_be_fixed(run_import, shipper, tmp_path):
    path = write_csv(
        tmp_path / "loads.csv",
        f"ok,completed,{TIMES},,",
        f"ok,Completed,{TIMES},,",
        f"twice,completed,{TIMES},,",
        "twice,planned,,,,",
        f"=1+1,completed,{TIMES},late,mail jo@example.com",
        "open,completed,2026-03-02T08:20:00Z,,,",
        "nul,planned,,,late,a\0b",
        header=f"{HEADER},deviationCode,deviationDescription",
    )
    summary = "7 rows: 1 recorded, 1 identical to an earlier row, 5 refused"
    assert_summary(run_import(shipper, path), 1, summary)
    assert count_rows() == (1, 1)
    refused_path = tmp_path / "loads.refused.csv"
    text = refused_path.read_text(encoding="utf-8-sig")
    _, *rows = csv.reader(text.splitlines())
    assert [row[1] for row in rows] == ["twice", "twice", "'=1+1", "open", "nul"]
    assert rows[0][0].startswith("Row 4: A4 (exchangeId): Row 5 repeats this id")
    assert rows[2][0].startswith("Row 6: F6 (deviationDescription):")
    assert rows[2][0].endswith("[sensitive-data]")
    assert "D7 (actualEnd): Status `completed` requires" in rows[3][0]

    fixed_text = text.replace("mail jo@example.com", "fog").replace('"twice"', '"once"', 1)
    refused_path.write_text(fixed_text, encoding="utf-8")
    assert_summary(run_import(shipper, refused_path), 1, "5 rows: 3 recorded, 2 refused")
    assert len(shipper.list("/execution-references", exchangeId="=1+1")) == 1
    assert refused_path.read_text(encoding="utf-8") == fixed_text
    assert (tmp_path / "loads.refused-2.csv").read_text("utf-8").count("importError") == 1
    assert count_rows() == (4, 4)


def test_unusable_option_stores_nothing(run_import, loads, shipper):
    for options, message in [
        (["--refused", loads], "already exists"),
        (["--relationship", "other"], "'other' is not one of yours: ['haulage']"),
        (["--map", "Load=exchangeId"], "must be FIELD=HEADING"),
        (["--map", "plannedStart=ETA"], "no column for ETA"),
    ]:
        status, output = run_import(shipper, loads, *options)
        assert status == 2
        assert message in output
    assert count_rows() == (0, 0)


def test_run_resumes_after_an_outage_and_retries_lost_responses(run_import, loads, shipper):
    def fail_writes(request, send):
        if is_outcome_write(request):
            raise httpx.ConnectError("Connection refused")
        return send(request)

    assert_summary(run_import(shipper, loads, intercept=fail_writes), 3, "3 rows: 3 unfinished")
    assert count_rows() == (3, 0)
    failed_paths = set()

    def fail_once(request, send):
        if request.url in failed_paths or request.url.path == "/oauth/token":
            return send(request)
        failed_paths.add(request.url)
        if is_outcome_write(request):
            send(request).read()
            raise httpx.ReadError("Connection reset")
        problem = {"code": "rate-limited", "status": 429}
        return httpx.Response(429, json=problem, headers={"Retry-After": "0"})

    assert_summary(run_import(shipper, loads, intercept=fail_once), 0, "3 rows: 3 recorded")
    assert count_rows() == (3, 3)


def test_interrupt_finishes_the_batches_in_flight(run_import, loads, shipper, monkeypatch):
    monkeypatch.setattr(runner, "BATCH_ROWS", 1)
    monkeypatch.setattr(runner, "BATCHES_IN_FLIGHT", 1)

    def interrupt_before_write(request, send):
        if is_outcome_write(request):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return send(request)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = run_import(shipper, loads, intercept=interrupt_before_write)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert result[0] == 130
    assert count_rows() == (1, 1)
    assert_summary(run_import(shipper, loads), 0, "3 rows: 2 recorded, 1 already recorded")


@pytest.mark.parametrize(
    ("status", "end", "exit_status", "summary"),
    [
        ("cancelled", "16:45", 1, "stored as conflicting"),
        ("completed", "17:45", 1, "stored beside a different record"),
        ("completed", "16:45", 0, "recorded"),
    ],
)
def test_row_that_loses_a_race_is_stored_beside_the_head(
    run_import, shipper, carrier, tmp_path, status, end, exit_status, summary
):
    def submit_first(request, send):
        if is_outcome_write(request):
            [reference] = carrier.list("/execution-references")
            confirmation = {"organizationId": "carrier", "status": "confirmed"}
            body = {"status": status, "deduplicationKey": "k", "resourceVersion": 1}
            body |= {"executionReferenceId": reference["id"], "actualTimeRange": build_range(end)}
            carrier.submit(body | {"participantConfirmations": [confirmation]}).raise_for_status()
        return send(request)

    path = write_csv(tmp_path / "a.csv", f"1,completed,{TIMES}")
    result = run_import(shipper, path, intercept=submit_first)
    assert_summary(result, exit_status, f"1 row: 1 {summary}")


def test_import_confirms_each_correction_that_its_row_agrees_with(
    run_import, shipper, carrier, tmp_path
):
    members = ["shipper", "carrier"]
    add_relationship("lane", organization_ids=members, completion="all-confirmed", by=SETUP_ACTOR)
    client = create_client(shipper)

    def import_row(end):
        path = write_csv(tmp_path / "a.csv", f"1,completed,{TIMES.replace('16:45', end)}")
        return run_import(carrier, path, "--relationship", "lane")

    def supersede_head(send, key, **body):
        [head] = client.list_outcomes(head=True)
        body |= {"observedOutcomeVersion": head["resourceVersion"], "deduplicationKey": key}
        send(head["id"], body)

    import_row("16:45")
    for end in ("17:45", "18:45"):
        supersede_head(
            client.correct_outcome,
            f"correct-{end}",
            status="completed",
            actualTimeRange=build_range(end),
            correctionReason="The end was wrong.",
            participantConfirmations=[
                {"organizationId": member, "status": "confirmed"} for member in members
            ],
        )
        # The head now has a copy of the entry that the shipper listed for the carrier.
        supersede_head(client.confirm_outcome, f"confirm-{end}", status="confirmed")
        assert not shipper.list("/execution-references", status="completed")
        assert_summary(import_row(end), 0, "1 row: 1 confirmed")
        assert shipper.list("/execution-references", status="completed")
        assert_summary(import_row(end), 0, "1 row: 1 already recorded")
    assert count_rows() == (1, 7)


def test_cells_that_a_workbook_converted_stay_refused_until_fixed(run_import, shipper, tmp_path):
    converted = datetime.fromisoformat("2026-02-03 08:00")
    rows = [
        [converted, "planned"],
        ["a", "planned", converted],
        ["b", "planned", "13/03/2026 8:00"],
    ]
    workbook = write_workbook(tmp_path / "a.xlsx", {"Loads": [HEADER.split(","), *rows]})
    options = "--timezone", "UTC"
    assert_summary(run_import(shipper, workbook, *options), 1, "1 recorded, 2 refused")
    path = tmp_path / "a.refused.csv"
    assert_summary(run_import(shipper, path, *options), 1, "2 rows: 2 refused")
    text = path.read_text("utf-8").replace('"2026-02-03 08:00:00"', '"2-3"', 1)
    path.write_text(text.replace('"2026-02-03', '"2026-03-02'), "utf-8")
    assert_summary(run_import(shipper, path, *options), 0, "2 rows: 2 recorded")


def test_corrected_record_accepts_the_old_and_the_new_row(run_import, shipper, tmp_path):
    path = write_csv(tmp_path / "a.csv", f"1,completed,{TIMES}")
    run_import(shipper, path)
    [head] = shipper.list("/execution-outcomes")
    correction = {
        "status": "completed",
        "actualTimeRange": head["actualTimeRange"] | {"end": "2026-03-02T17:45:00Z"},
        "correctionReason": "The end was wrong.",
        "observedOutcomeVersion": 1,
        "deduplicationKey": "k",
    }
    shipper.correct(head["id"], correction).raise_for_status()
    for times in (TIMES, TIMES.replace("16:45", "17:45")):
        write_csv(path, f"1,completed,{times}")
        assert_summary(run_import(shipper, path), 0, "1 row: 1 already recorded")
    assert count_rows() == (1, 2)


def test_deeply_nested_json_is_refused_alone_and_decimals_replay(run_import, shipper, tmp_path):
    path = write_csv(
        tmp_path / "a.csv",
        "1,planned,,,",
        f"2,planned,,,{'[' * 200}{']' * 200}",
        '3,planned,,,"{""tms"": {""km"": 1.50}}"',
        header=f"{HEADER},extensions",
    )
    assert_summary(run_import(shipper, path), 1, "3 rows: 2 recorded, 1 refused")
    assert_summary(run_import(shipper, path), 1, "3 rows: 2 already recorded, 1 refused")
    assert count_rows() == (2, 2)
