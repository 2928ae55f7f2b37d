import socket
import subprocess
import sys
from urllib.parse import urlencode

import httpx
import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.reconciliation.recipes import manual
from tests.reconciliation.recipes.lossy_proxy import LossyProxy
from tests.reconciliation.recipes.servers import run_moto
from tests.support.database import get_database_url
from tests.support.loopback import respond_with
from tests.support.machine import ROOT
from tests.support.partner import Partner

pytest.register_assert_rewrite("tests.reconciliation.recipes.scenarios")


def read_code_blocks(language):
    return manual.read_code_blocks("recipes.md", language)


@pytest.fixture(scope="session")
def stripe():
    """A client that reaches localstripe directly."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [
            sys.executable,
            "-m",
            "tests.reconciliation.recipes.stripe_server",
            str(descriptor),
        ]
        server = subprocess.Popen(command, cwd=ROOT, pass_fds=[descriptor])
    headers = {"Authorization": "Bearer sk_test_direct"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as client:
        yield client
    server.kill()
    server.wait()


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with run_moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture
def proxy(stripe, loopback):
    return LossyProxy(stripe, loopback)


@pytest.fixture
def accounts(loopback):
    return loopback(lambda _call: respond_with(200))


@pytest.fixture
def load_page(db, settings, monkeypatch, tmp_path):
    """A function that sets the environment `variables`, and returns a page's `manual.Installer`."""

    def load_page(name, **variables):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, str(value))
        return manual.Installer(name, settings, tmp_path)

    return load_page


@pytest.fixture
def install(load_page, proxy, accounts):
    reader = conninfo_to_dict(get_database_url()) | {"user": "broker_reader"}
    return load_page(
        "recipes.md",
        STRIPE_URL=proxy.server.url,
        STRIPE_KEY="sk_test_write",
        STRIPE_READ_KEY="sk_test_read",
        ACCOUNTS_URL=accounts.url,
        ACCOUNTS_DATABASE_URL=f"postgresql://?{urlencode(reader)}",
    )


class Acme(Partner):
    key_count = 0

    def propose(self, action, input, **fields):
        self.key_count += 1
        body = {"action": action, "input": input, "deduplicationKey": f"ticket-{self.key_count}"}
        return self.post("/effects", body | fields).raise_for_status().json()

    def recover(self, effect):
        response = self.post(f"/effects/{effect['id']}/recoveries", {"reason": "It is overdue."})
        return response.raise_for_status().json()


@pytest.fixture
def acme(db):
    return Acme("acme")
