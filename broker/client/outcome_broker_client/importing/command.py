"""The options and exit statuses of `outcome-broker-client import`."""

import argparse
import io
import sys
from contextlib import closing
from datetime import time, tzinfo
from pathlib import Path
from typing import Any

from outcome_broker_client import Client
from outcome_broker_client.errors import BrokerError, ConfigurationError
from outcome_broker_client.importing.columns import FIELD_POINTERS, ColumnMap
from outcome_broker_client.importing.errors import InputError

EXIT_ROWS_REFUSED = 1
EXIT_INVALID_INPUT = 2
EXIT_STOPPED = 3
EXIT_INTERRUPTED = 130
_RESUME_HINT = "Run the same command again to continue; stored rows are not added twice."


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "import",
        help="record the rows of a CSV or XLSX file as outcomes",
        description="Record one outcome for each row. A second run adds nothing.",
        epilog=f"Fields, of which the first four are required: {', '.join(FIELD_POINTERS)}. "
        "Exit status: 0 done, 1 rows refused, 2 unusable file or option, 3 stopped early.",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    add("--relationship", required=True, metavar="ID")
    add("--dry-run", action="store_true", help="run every check, and store nothing")
    add(
        "--map",
        action="append",
        default=[],
        metavar="FIELD=HEADING",
        help="read FIELD from the column HEADING; twice for a time's date and time of day",
    )
    add("--timezone", type=_parse_timezone, metavar="ZONE", help="of times without an offset")
    add("--date-order", type=str.lower, choices=["dmy", "mdy", "ymd"], help="of 01/02/2026")
    add("--default-time", type=_parse_clock, metavar="HH:MM", help="of dates without a time")
    add("--sheet", metavar="NAME", help="default: the one visible sheet that has the headings")
    add("--encoding", type=_parse_encoding, help="default: UTF-8, UTF-16 or Windows-1252")
    add(
        "--verbatim-ids",
        action="store_true",
        help="accept ids such as 1.2E+11, or numbers in XLS, as stored",
    )
    add("--refused", type=Path, metavar="PATH", help="default: FILE's name with .refused.csv")
    parser.set_defaults(run=run_import)


def _parse_timezone(text: str) -> tzinfo:
    from outcome_broker_client.importing.times import parse_timezone

    try:
        return parse_timezone(text.strip())
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"unknown zone {text!r}. {error}") from None


def _parse_clock(text: str) -> time:
    try:
        return time.fromisoformat(text.zfill(5))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 12:00") from None


def _parse_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown text encoding {name!r}") from None
    return name


def run_import(arguments: argparse.Namespace) -> int:
    """Import `arguments.file`, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Messages quote cells, in any script.
    try:
        with Client.from_environment() as client:
            return _import_file(client, arguments)
    except (InputError, ConfigurationError) as error:
        status, message = EXIT_INVALID_INPUT, str(error)
    except (BrokerError, OSError) as error:
        status, message = EXIT_STOPPED, f"{error}\n{_RESUME_HINT}"
    except KeyboardInterrupt:
        status, message = EXIT_INTERRUPTED, f"Interrupted. {_RESUME_HINT}"
    print(f"outcome-broker-client: {message}", file=sys.stderr)
    return status


def _import_file(client: Client, arguments: argparse.Namespace) -> int:
    # Imported here, so that the other commands start without the spreadsheet libraries.
    from outcome_broker_client.importing.refused_rows import choose_output_path
    from outcome_broker_client.importing.rows import ParseOptions
    from outcome_broker_client.importing.runner import ImportRun
    from outcome_broker_client.importing.table import open_table
    from outcome_broker_client.importing.upload import Result, Uploader

    path, dry_run = arguments.file, arguments.dry_run
    column_map = ColumnMap(arguments.map)
    table = open_table(path, column_map, sheet_name=arguments.sheet, encoding=arguments.encoding)
    refused_path = choose_output_path(path, arguments.refused)
    options = ParseOptions(
        arguments.timezone, arguments.date_order, arguments.default_time, arguments.verbatim_ids
    )
    uploader = Uploader(client, arguments.relationship, dry_run=dry_run)
    with closing(ImportRun(table, options, refused_path, dry_run=dry_run)) as run:
        run.upload_rows(uploader)
    failures = Result.REFUSED, Result.CONFLICTING, Result.DIFFERENT
    return EXIT_ROWS_REFUSED if any(run.counts[result] for result in failures) else 0
