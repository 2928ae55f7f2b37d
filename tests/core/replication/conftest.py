import contextlib

import pytest

from tests.core.replication.support import ServedBroker


@pytest.fixture(scope="package")
def shared_broker(primary_template):
    with contextlib.ExitStack() as cleanup:
        yield ServedBroker(primary_template, cleanup)


@pytest.fixture
def broker(shared_broker):
    """The package's one `ServedBroker`, with its standby streaming and its server ready."""
    shared_broker.start_standby()
    return shared_broker
