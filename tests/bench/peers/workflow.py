"""One guarded effect as a DBOS Transact workflow with two steps."""

import os

from dbos import DBOS, SetWorkflowID

from tests.bench.measurement import time_calls


@DBOS.step()
def dispatch_request(request):
    return "ACKNOWLEDGED"


@DBOS.step()
def read_verifier(request):
    return "PRESENT"


@DBOS.workflow()
def run_guarded_effect(request):
    dispatch_request(request)
    return {"PRESENT": "COMMITTED", "ABSENT_FINAL": "DISPROVED"}.get(
        read_verifier(request), "UNKNOWN"
    )


def start_engine():
    url = "postgresql://{PGUSER}@/{PGDATABASE}?host={PGHOST}".format_map(os.environ)
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()


def stop_engine():
    DBOS.destroy()


def time_effects(prefix, threads, seconds):
    def run_effect(key):
        with SetWorkflowID(key):
            assert run_guarded_effect({"action": "no-op", "subscriptionId": key}) == "COMMITTED"

    return time_calls(run_effect, prefix, threads, seconds)


def count_committed(prefix):
    return len(DBOS.list_workflows(workflow_id_prefix=prefix, status="SUCCESS", load_input=False))
