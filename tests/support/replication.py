"""A broker on a PostgreSQL primary of its own, to which a test attaches a standby.

    def test_failover(replicated):
        database = replicated.database
        database.add_standby(synchronous=False)
        server = replicated.installation.serve(BROKER_ACTIONS=path)
        http = create_authenticated_client(server, replicated.credentials)
        database.standby.kill()  # It lacks every later commit.
        ...
        database.fail_over()  # The server reconnects through PgBouncer.

See `tests.support.primary_and_standby.Database` for the other operations.
"""

import contextlib
import json
import shutil
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from broker.core.crypto import compute_hmac
from tests.fault_injection.programs import grant_ownership
from tests.support.database import lock_shared_path
from tests.support.installation import Installation
from tests.support.primary_and_standby import Database

# Derived from the run's secret key, so that every xdist worker has the same values.
_PASSWORDS = {role: compute_hmac("test", role) for role in ("owner", "app")}
_KEYS = {name: compute_hmac("test", name) for name in ("BROKER_SECRET_KEY", "BROKER_SIGNING_KEY")}


class ReplicatedBroker(NamedTuple):
    database: Database
    installation: Installation
    """Connects as `broker_app`, which is not a superuser, through PgBouncer."""
    credentials: dict
    """Those of `shipper`, which has the relationship `haulage` with `carrier`."""

    def get_direct_url(self, role="app"):
        """A DATABASE_URL for the current primary that bypasses PgBouncer."""
        return self.database.get_url(role, self.database.primary.port)


def _create_directory(cleanup):
    """A temporary directory that PostgreSQL's account can enter, unlike pytest's."""
    directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="broker-primary-")))
    grant_ownership(directory)
    return directory


@pytest.fixture(scope="session")
def primary_template():
    """The data directory of a stopped, migrated primary, and the credentials of `shipper`."""
    with lock_shared_path("primary") as template:
        credentials_path = template.with_suffix(".json")
        if not credentials_path.exists():
            template.parent.chmod(0o711)  # PostgreSQL's account copies the template.
            credentials_path.write_text(json.dumps(_build_template(template)))
    return template, json.loads(credentials_path.read_text())


def _build_template(template):
    """Create the data directory `template`, and return the credentials of `shipper`."""
    with contextlib.ExitStack() as cleanup:
        directory = _create_directory(cleanup)
        database = Database(directory, cleanup, passwords=_PASSWORDS)
        url = database.get_url("owner", database.primary.port)
        installation = Installation(directory / "installation", DATABASE_URL=url, **_KEYS)
        credentials = installation.add_shipper()
        database.primary.stop(signal.SIGINT)
        shutil.move(database.primary.data, template)
        return credentials


@contextlib.contextmanager
def start_replicated_broker(primary_template):
    """A `ReplicatedBroker` with a primary and PgBouncer running, and no standby or server."""
    template, credentials = primary_template
    with contextlib.ExitStack() as cleanup:
        directory = _create_directory(cleanup)
        database = Database(directory, cleanup, passwords=_PASSWORDS, template=template)
        database.start_pooler()
        url = database.get_url("app", database.pooler_port)
        installation = Installation(directory / "installation", DATABASE_URL=url, **_KEYS)
        cleanup.callback(installation.remove)
        yield ReplicatedBroker(database, installation, credentials)


@pytest.fixture
def replicated(primary_template):
    with start_replicated_broker(primary_template) as broker:
        yield broker
