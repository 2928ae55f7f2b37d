from typing import Any

from broker.core.commands import BrokerCommand
from broker.core.processes import exit_with_parent
from broker.core.startup import prepare_database, service_starting
from broker.site.job_runner import run_jobs


class Command(BrokerCommand):
    help = "Run only the background jobs."
    needs_database = False  # It reports nothing at exit, so it need not wait for the standby.

    def handle(self, **_: Any) -> None:
        prepare_database()
        exit_with_parent()
        service_starting.send(None)
        run_jobs()
