"""One drill: inject faults under load, drain the traffic, and check."""

import random
import time
import traceback

from tests.fault_injection.checker import Ledger, check_invariants
from tests.fault_injection.faults import FAULTS
from tests.fault_injection.report import Report
from tests.fault_injection.traffic import Traffic, WritesNotResumedError

RESUME_TIMEOUT = 120
# The violations that are valid even while requests are unanswered and events are unread.
_UNDRAINED_VIOLATIONS = {"lost write", "second dispatch", "false outcome", "server error"}


def run_drill(deployment, schedule, *, requests, seed, log, resume_timeout=RESUME_TIMEOUT):
    """Inject the faults named in `schedule`, and return a `Report`.

    At least `requests` requests are sent, in bursts before each fault and after the last.
    """
    traffic, rng = Traffic(deployment, seed, resume_timeout), random.Random(seed)
    report = Report(traffic.history, deployment.provider)
    burst_size = requests // (len(schedule) + 1) + 1
    for number, name in enumerate(schedule, start=1):
        try:
            outage = _inject_fault(FAULTS[name], deployment, traffic, rng, burst_size)
        except WritesNotResumedError as error:
            report.violations["writes did not resume"] = [f"fault {number}, {name}: {error}"]
            report.violations |= _check_undrained(deployment, traffic)
            return report
        except AssertionError:  # A `wait_until` timed out, for example on a node's rejoining.
            report.violations["no recovery"] = [f"fault {number}, {name}: {traceback.format_exc()}"]
            return report
        report.outages[name].append(outage)
        log(f"{time.strftime('%T')}  fault {number}/{len(schedule)}: {name}, outage {outage:.1f} s")
    traffic.send_burst(burst_size)
    report.promotion_count = deployment.cluster.count_promotions()
    report.rewind_count = deployment.cluster.count_rewinds()
    traffic.drain()
    report.ledger = Ledger.read(traffic.query)
    report.violations = (
        check_invariants(traffic.history, deployment.provider.received, report.ledger)
        | _verify_ledger(deployment, traffic.history.checkpoints)
        | _find_logged_errors(deployment)
    )
    return report


def _inject_fault(fault, deployment, traffic, rng, burst_size):
    """Inject and repair `fault`, and return the outage in seconds."""
    if fault.needs_healthy_cluster:
        deployment.cluster.wait_until_healthy()
        deployment.wait_until_ready(deployment.servers)
    traffic.send_burst(burst_size)
    started_at = time.monotonic()
    with fault.inject(deployment, rng):
        traffic.wait_until_writes_resume()
        return traffic.measure_outage(since=started_at)


def _check_undrained(deployment, traffic):
    """Check without a drain. A lost commit pauses dispatch, so it can be why writes stopped."""
    traffic.abort()
    if not (leader := deployment.cluster.find_leader()):
        return {}
    received = list(deployment.provider.received)
    ledger = Ledger.read(lambda sql: leader.query(sql, "broker"))
    violations = check_invariants(traffic.history, received, ledger)
    return {kind: cases for kind, cases in violations.items() if kind in _UNDRAINED_VIOLATIONS}


def _verify_ledger(deployment, checkpoints):
    options = []
    for number, checkpoint in enumerate(checkpoints):
        (file := deployment.directory / f"checkpoint-{number}").write_text(checkpoint)
        options += ["--checkpoint", file]
    result = deployment.run("verify_ledger", *options)
    if result.returncode == 0 and "The ledger is intact." in result.stdout:
        return {}
    return {"verify_ledger": (result.stdout + result.stderr).splitlines()}


def _find_logged_errors(deployment):
    """An outage is logged as a warning, so any error is a bug, even if no client saw it."""
    errors = [
        f"{program.name}: {line}"
        for program in deployment.servers + deployment.runners
        for line in program.log.read_text().splitlines()
        if '"level":"error"' in line or line.startswith("Traceback")
    ]
    return {"error logged": errors} if errors else {}
