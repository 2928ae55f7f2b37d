"""The released commit as a benchmark target, extracted from the repository's history."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import django

import tests.bench
from tests.bench.broker_target import Broker
from tests.bench.processes import Worker
from tests.bench.released_filter import RELEASED_COMMIT
from tests.support.machine import ROOT

# The released benchmark's names for the worker tasks that `Broker` calls.
_TASK_NAMES = {
    "calls:set_up_ledger": "calls:set_up",
    "calls:add_client": "calls:add_client",
    "calls:finish_deferred_work": "calls:catch_up",
    "seeding:add_chains": "seeding:add_chains",
    "seeding:finish_seeding": "seeding:finish",
    "pages:create_session": "pages:new_session",
}


class ReleasedBroker(Broker):
    """It runs with its own actions file, on this environment's libraries."""

    name = RELEASED_COMMIT

    def __init__(self, database, environment, directory, stack):
        self.source_directory = directory / RELEASED_COMMIT
        archive = subprocess.check_output(["git", "archive", RELEASED_COMMIT], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(self.source_directory)
        environment = environment | {
            "BROKER_ACTIONS": str(self.source_directory / "tests/bench/actions.toml"),
            "BROKER_DATA_DIR": str(self.source_directory / "data"),
            "DJANGO_SETTINGS_MODULE": "broker.site.settings",
            "PYTHONPATH": str(self.source_directory),
        }
        super().__init__(database, environment, directory, stack)

    def _create_worker(self):
        return Worker(self.environment, initializer=f"{__name__}:set_up_released_django")

    def call(self, function, *arguments):
        return self.worker.call(f"tests.bench.inside.{_TASK_NAMES[function]}", *arguments)


def set_up_released_django():
    """Make this worker import the released packages, and the released benchmark's tasks."""
    source_directory = os.environ["PYTHONPATH"]
    assert "broker" not in sys.modules, "This worker has imported the working tree's packages."
    # `billing` has imported the working tree's `reconciliation.plugins`.
    for name in [*sys.modules]:
        if name.partition(".")[0] == "reconciliation":
            del sys.modules[name]
    sys.path.insert(0, source_directory)
    tests.bench.__path__.append(str(Path(source_directory, "tests/bench")))
    django.setup()
