"""`outcome-broker-client import`, beside a script that sends the same batches in sequence."""

import statistics
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.bench import payloads
from tests.bench.measurement import require
from tests.bench.processes import run_command
from tests.bench.report import (
    format_duration,
    format_megabytes,
    format_ratio,
    format_verdict,
    print_table,
)
from tests.support.machine import ROOT

FULL_ROW_COUNT = 20_000
IMPORTER = ["-m", "outcome_broker_client", "import", "--relationship", payloads.LOAD]
SCRIPT = [Path(__file__).parents[1] / "peers/import_script.py", payloads.LOAD, payloads.SHIPPER]


def measure_import(harness):
    """importing 20,000 and 200,000 rows of CSV, each into an empty ledger"""
    row_count = round(FULL_ROW_COUNT * harness.options.scale)
    programs = IMPORTER, SCRIPT, [*SCRIPT, "--skip-dry-run"]
    rounds = [
        [_time_import(harness, program, row_count) for program in programs]
        for _ in range(harness.options.rounds)
    ]
    ours, script, unchecked = (
        statistics.median(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True)
    )
    large, large_peak = _time_import(harness, IMPORTER, 10 * row_count)
    small_peak = rounds[0][0][1]
    comparisons = [
        (row_count, ours, small_peak, "a script with the same batches", script, 1),
        (row_count, ours, small_peak, "that script without the dry runs", unchecked, None),
        (10 * row_count, large, large_peak, f"{row_count:,} rows", ours, 11),
    ]
    rows = [
        (
            f"{count:,}",
            format_duration(seconds),
            format_megabytes(peak),
            f"{peer_name}: {format_duration(peer_seconds)}",
            format_ratio(seconds / peer_seconds),
            f"≤ {target}×" if target else "",
            format_verdict(seconds <= target * peer_seconds) if target else "",
        )
        for count, seconds, peak, peer_name, peer_seconds, target in comparisons
    ]
    header = "rows", "time", "peak resident", "beside", "ratio", "target", "result"
    print_table("Import", header, rows)


def _time_import(harness, program, row_count):
    """Return the duration and the peak memory of `program`, including its start-up."""
    with (
        harness.start_temporary_broker() as broker,
        broker.keep_running(),
        tempfile.TemporaryDirectory() as directory,
    ):
        _write_rows(path := Path(directory, "loads.csv"), row_count)
        client_id, secret = broker.call("calls:add_client", payloads.SHIPPER)
        environment = {
            "BROKER_URL": f"http://127.0.0.1:{broker.port}",
            "CLIENT_ID": client_id,
            "CLIENT_SECRET": secret,
            "PYTHONPATH": str(ROOT / "broker/client"),
        }
        result = run_command([sys.executable, *program, path], environment)
        stored_count = broker.database.fetch_value("SELECT count(*) FROM execution_outcome")
        require(stored_count == row_count, f"{stored_count} of {row_count} rows were stored")
        return result


def _write_rows(path, row_count):
    with path.open("w") as file:
        file.write("exchangeId,status,actualStart,actualEnd\n")
        for number in range(row_count):
            start = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=number)
            end = start + timedelta(hours=8)
            file.write(f"load-{number},completed,{start.isoformat()},{end.isoformat()}\n")
