"""A fork server: it loads the broker once, and forks a target process for each line on stdin.

A target calls the public Python API, and has no knowledge of where it will be stopped.
"""

import gc
import json
import math
import os
import sys
import traceback
from pathlib import Path

import django

START_MARKER_SQL = "SELECT 'starting'"


def run_job(job, name, socket_directory):
    from django.db import connection

    from broker.core import db
    from broker.core.actors import Actor
    from broker.core.db import replication
    from reconciliation import effects
    from reconciliation.dispatch import admission

    def propose():
        return effects.propose(
            effects.Caller("shipper", "target"),
            action="cancel-subscription",
            input={"subscriptionId": name},
            deduplication_key=name,
        )

    connection.settings_dict["HOST"] = socket_directory
    # A second connection would be opened in the background, among the steps that are counted.
    connection.settings_dict["OPTIONS"]["pool"]["max_size"] = 1
    # These add statements only when a run is slow, which would shift the steps.
    replication.SERVER_STATE_TTL_SECONDS = replication.SLOW_STATEMENT_SECONDS = math.inf
    admission.MAX_FACTS_AGE_SECONDS = math.inf
    earlier = None if job == "attempt" else propose()
    db.execute_sql(START_MARKER_SQL)
    match job:
        case "attempt":
            return propose().effect
        case "approval":
            approver = Actor("staff", "target")
            return effects.approve(earlier.id, by=approver, reason="Drill.").effect
        case "durable":
            return effects.recover(
                earlier.id, by=Actor("command", "target"), reason="Drill."
            ).effect
        case "live":
            return effects.reconcile(earlier.authority)


def run_and_report(report, **options):
    try:
        result = {"outcome": run_job(**options)["outcome"]}
    except Exception as error:
        result = {"error": type(error).__name__, "trace": traceback.format_exc()}
    temporary_file = Path(f"{report}.draft")
    temporary_file.write_text(json.dumps(result))
    temporary_file.rename(report)


def main():
    django.setup()
    from reconciliation import effects, startup  # noqa: F401

    startup.load_actions()
    gc.freeze()
    # Targets are never reaped, so that a pid cannot be reused while a test holds it.
    for line in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
            continue
        try:
            run_and_report(**json.loads(line))
        finally:
            os._exit(0)


if __name__ == "__main__":
    main()
