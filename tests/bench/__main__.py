"""Benchmark the broker against its peers. docs/performance.md describes the method."""

import argparse
import math
import os
import platform
import re
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.bench import report, scenarios
from tests.bench.harness import Harness

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def build_positive_parser(number_type):
    def parse_positive(text):
        if not 0 < (value := number_type(text)) < math.inf:
            raise ValueError
        return value

    return parse_positive


def parse_options():
    scenario_help = "\n".join(
        f"  {name:15}{scenario.__doc__}" for name, scenario in scenarios.SCENARIOS.items()
    )
    parser = argparse.ArgumentParser(
        prog="python -m tests.bench",
        description=__doc__,
        epilog=f"scenarios:\n{scenario_help}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="SCENARIO", help="default: all")
    add(
        "--seconds",
        type=build_positive_parser(float),
        default=2,
        help="of one timed run (default 2)",
    )
    add("--rounds", type=build_positive_parser(int), default=3, help="runs per target (default 3)")
    add(
        "--scale",
        type=build_positive_parser(float),
        default=1,
        help="1 is a million outcomes (the default)",
    )
    add("--keep", type=Path, metavar="DIR", help="keep the cluster and logs here, and reuse them")
    add("--into", type=Path, metavar="FILE", help="replace its tables that have the same titles")
    add("--hold", action="store_true", help="afterwards, keep serving until Ctrl-C")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in scenarios.SCENARIOS]:
        parser.error(f"no such scenario: {', '.join(unknown)}; --help lists them")
    if options.scale < 0.001:
        parser.error("--scale must be 0.001 or more")
    if options.into and not options.into.is_file():
        parser.error(f"--into must name an existing file, and {options.into} is not one")
    return options


def describe_machine(harness):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    version = harness.postgres.control.fetch_value("SHOW server_version").split()[0]
    options = harness.options
    facts = {
        "cores": f"{len(os.sched_getaffinity(0))} ({model[1] if model else platform.machine()})",
        "memory": f"{memory / 2**30:.0f} GiB",
        "load before": f"{os.getloadavg()[0]:.1f}",
        "Python": platform.python_version(),
        "PostgreSQL": version,
        "rounds": f"{options.rounds} of {options.seconds:g} s",
        "outcomes in the large ledger": f"{harness.sizes['large']:,}",
    }
    report.print_table("Hardware", facts, [facts.values()])


def run_scenario(harness, name):
    """Run the scenario `name`, and return whether it completed. A failure does not stop the run."""
    started_at = time.monotonic()
    try:
        scenarios.SCENARIOS[name](harness)
    except Exception as error:
        traceback.print_exc()
        print(f"\n**{name} failed**: {error}", flush=True)
        return False
    finally:
        if harness.options.into:
            report.replace_tables(harness.options.into)
    report.log_progress(f"{name} took {time.monotonic() - started_at:.0f} s.")
    return True


def report_memory(harness):
    harness.record_peak_memory(*harness.brokers.values())
    limit = report.MEMORY_LIMIT
    rows = [
        (
            name,
            report.format_megabytes(peak),
            f"< {report.format_megabytes(limit)}",
            report.format_verdict(peak < limit),
        )
        for name, peak in sorted(harness.peaks.items())
    ]
    if rows:
        report.print_table("Memory", ("process", "peak resident", "target", "result"), rows)


def serve_until_interrupted(harness):
    with ExitStack() as exit_stack, suppress(KeyboardInterrupt):
        for broker in list(harness.brokers.values()) or [harness.get_broker()]:
            exit_stack.enter_context(broker.keep_running())
            report.log_progress(f"\nhttp://127.0.0.1:{broker.port} {broker.get_pids()}")
            for name, value in (broker.environment | {"TOKEN": next(broker.tokens)}).items():
                report.log_progress(f"export {name}='{value}'")
        report.log_progress("\nServing until Ctrl-C.")
        signal.pause()


def handle_stop_signal(*_):
    """Raise KeyboardInterrupt once: a second would abort cleanup, and leave stopped servers."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main():
    options = parse_options()
    # Measure the default settings, and never use the developer's own database.
    for name in [name for name in os.environ if name.startswith(("BROKER_", "DATABASE_URL", "PG"))]:
        del os.environ[name]
    # Otherwise every startup time would include compiling Django.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for number in STOP_SIGNALS:
        signal.signal(number, handle_stop_signal)
    started_at = time.monotonic()
    with ExitStack() as stack:
        directory = options.keep or stack.enter_context(
            tempfile.TemporaryDirectory(prefix="bench-")
        )
        harness = Harness(options, Path(directory).resolve(), stack)
        describe_machine(harness)
        successes = [run_scenario(harness, name) for name in options.names or scenarios.SCENARIOS]
        report_memory(harness)
        if options.into and not options.names:  # A partial run understates the memory peaks.
            report.replace_tables(options.into)
        report.log_progress(f"The run took {time.monotonic() - started_at:.0f} s.")
        if options.hold:
            serve_until_interrupted(harness)
    return 0 if all(successes) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
