"""`make drill`: the long drill, then one run for each injected bug, which must be detected."""

import argparse
import os
import random
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.support.settings"
django.setup()

# These need Django to be set up.
from tests.fault_injection.cluster import install_binaries  # noqa: E402
from tests.fault_injection.deployment import Deployment  # noqa: E402
from tests.fault_injection.drill import run_drill  # noqa: E402
from tests.fault_injection.faults import FAULTS, build_schedule  # noqa: E402
from tests.fault_injection.injected_bugs import BUGS  # noqa: E402
from tests.fault_injection.network import can_create_namespaces, run_in_sandbox  # noqa: E402

REQUESTS_PER_FAULT = 60
REQUESTS_PER_BUG = 1000
# Several bugs pause dispatch, and their runs end only at this timeout.
BUG_RESUME_TIMEOUT = 30

print_line = partial(print, flush=True)


def check_product(options):
    schedule = options.schedule or build_schedule(options.faults, random.Random(options.seed))
    requests = options.requests or REQUESTS_PER_FAULT * len(schedule)
    deployment = Deployment(options.logs, seed=options.seed)
    report = run_drill(deployment, schedule, requests=requests, seed=options.seed, log=print_line)
    print_line(report)
    return not report.violations


def check_injected_bug(name, options):
    bug = BUGS[name]
    (log_directory := options.logs / name).mkdir(exist_ok=True)
    deployment = Deployment(log_directory, seed=options.seed, bug=bug)
    report = run_drill(
        deployment,
        [bug.fault],
        requests=REQUESTS_PER_BUG,
        seed=options.seed,
        log=print_line,
        resume_timeout=BUG_RESUME_TIMEOUT,
    )
    found = ", ".join(f"{kind} ({len(cases)})" for kind, cases in report.violations.items())
    is_caught = bug.violation in report.violations
    print_line(
        f"With {name} injected: {'caught' if is_caught else 'MISSED'}. Found: {found or 'nothing'}"
    )
    return is_caught


def parse_options():
    parser = argparse.ArgumentParser(prog="make drill ARGS=", description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument(
        "--schedule",
        nargs="+",
        choices=FAULTS,
        metavar="FAULT",
        help="these, in order: %(choices)s",
    )
    parser.add_argument("--requests", type=int, help=f"default: {REQUESTS_PER_FAULT} per fault")
    parser.add_argument("--seed", type=int, default=1)
    runs = ["product", "bugs"]
    parser.add_argument("--only", nargs="+", choices=[*runs, *BUGS], default=runs)
    parser.add_argument("--logs", type=Path, help="default: a new temporary directory")
    return parser.parse_args()


def main():
    options = parse_options()
    if not can_create_namespaces():
        sys.exit(
            "The drill needs Linux, and the privilege to create network, mount and PID namespaces. "
            "Run it as root; in a container, with CAP_SYS_ADMIN and CAP_NET_ADMIN."
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that cleanup runs on SIGTERM.
    install_binaries()  # The sandbox has no route to a registry.
    options.logs = (options.logs or Path(tempfile.mkdtemp(prefix="broker-drill-"))).resolve()
    options.logs.mkdir(parents=True, exist_ok=True)
    print_line(f"Every program's log is in {options.logs}.")
    checks = [partial(check_product, options)] if "product" in options.only else []
    checks += [
        partial(check_injected_bug, name, options)
        for name in BUGS
        if {name, "bugs"} & set(options.only)
    ]
    results = [run_in_sandbox(check) for check in checks]
    sys.exit(0 if all(results) else 1)


main()
