import gc

import pytest
from hypothesis import HealthCheck, settings

from broker.site import garbage_collection
from tests.support.machine import lock_shared_path

pytest_plugins = [
    "tests.support.database",
    "tests.support.partner_fixtures",
    "tests.support.processes",
    "tests.support.installation",
    "tests.support.replication",
    "tests.support.loopback",
    "tests.support.webhooks",
    "tests.support.effects",
    "tests.support.plugins",
    "tests.support.staff",
    "tests.support.browser",
]

# These mostly wait in real time. At the end of a run, they would leave the cores idle.
FIRST_TESTS = ("tests/fault_injection/", "tests/crashes/", "tests/concurrency/test_slow_clients.py")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Let one xdist worker collect first. The others then load the bytecode that it cached."""
    gc.disable()  # Until `pytest_collection_finish`: imports create little garbage.
    if hasattr(session.config, "workerinput"):
        with lock_shared_path("collected") as marker:
            if not marker.exists():
                marker.touch()
                return (yield)
    return (yield)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(FIRST_TESTS))


def pytest_collection_finish():
    garbage_collection.tune_garbage_collector()
