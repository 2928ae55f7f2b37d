"""SIGTERM ends the job worker even if the database does not answer its last statements."""

import signal
import subprocess
import sys

import psycopg

from broker.core.db import execute_sql
from tests.support.database import get_database_url
from tests.support.processes import build_environment
from tests.support.waiting import wait_until

RUN_JOBS = """
import django
django.setup()
from broker.site import job_runner
job_runner.STOP_SECONDS, job_runner.POLLING_JOBS = 0.1, []
job_runner.run_jobs()
"""


def test_sigterm_ends_a_worker_that_cannot_unregister(db):
    variables = build_environment(DJANGO_SETTINGS_MODULE="broker.site.settings")
    with (
        subprocess.Popen([sys.executable, "-c", RUN_JOBS], env=variables) as jobs,
        psycopg.connect(get_database_url()) as blocker,
    ):
        try:
            wait_until(
                lambda: execute_sql("SELECT true FROM procrastinate_periodic_defers"), timeout=120
            )
            blocker.execute("SELECT FROM procrastinate_workers FOR KEY SHARE")

            jobs.send_signal(signal.SIGTERM)

            assert jobs.wait(25) == 0
        finally:
            jobs.kill()
