from contextlib import closing

import pytest

from tests.crashes.database_proxy import DatabaseProxy
from tests.crashes.target_processes import TargetProcessPool


@pytest.fixture
def billing(billing):
    """Use short timeouts, because these tests wait for them in real time."""
    billing.action["provider"]["timeout"] = 2
    billing.verifier |= {"timeout": 2, "final_after_uncertain": 2}
    billing.install(recheck=None)  # The default, which must not start a recovery after a restart.
    return billing


@pytest.fixture
def targets(billing, shipper, tmp_path):
    # The matrix waits 20 s for stalled transactions in any case, so longer timeouts cost nothing.
    billing.action["provider"]["timeout"] = billing.verifier["timeout"] = 6
    billing.verifier["final_after_uncertain"] = 6
    billing.install()
    with closing(TargetProcessPool(billing, tmp_path)) as targets:
        yield targets


@pytest.fixture
def proxy(db):
    with closing(DatabaseProxy()) as proxy:
        yield proxy
