"""End-to-end test of the demo, using only its printed output, from startup to Ctrl-C."""

import html
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import psycopg
import pytest
from django.utils.html import strip_tags

from broker.site.postgres.cluster import Cluster
from outcome_broker_client import Client
from tests.reconciliation.reports.support import assert_report_matches_sql
from tests.support.machine import MANAGE, ROOT, find_free_port
from tests.support.processes import build_environment, run_command
from tests.support.waiting import wait_until


class Demo:
    def __init__(self, directory, log):
        self.directory, self.log, port = directory, log, find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        # Operator settings that the demo must ignore. No database listens at this URL.
        operator_settings = {
            "BROKER_DATA_DIR": directory / "real",
            "DATABASE_URL": f"postgresql://?host={directory}",
        }
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*MANAGE, "demo", "--port", str(port)],
                env=build_environment(TMPDIR=directory, **operator_settings),
                stdout=output,
                stderr=output,
            )

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        return "Ctrl-C" in self.log.read_text()

    def search_output(self, pattern):
        return re.search(pattern, self.log.read_text(), re.MULTILINE)[1]

    def fetch_outcomes_with_curl(self):
        line, environment = self.search_output(r"^(curl .*)"), {"PATH": os.environ["PATH"]}
        result = subprocess.run(line, shell=True, env=environment, capture_output=True, check=True)
        return {effect["outcome"] for effect in json.loads(result.stdout)["items"]}

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(120)


class PortalClient(httpx.Client):
    def __init__(self, demo, name):
        super().__init__(base_url=demo.url, follow_redirects=True, trust_env=False, timeout=120)
        login_page = self.get(demo.search_output(r"(http\S+/admin/)"))
        password = demo.search_output(rf"^ +{name} +(\S+)$")
        self.home = self.submit_form(login_page, "Sign in", login=name, password=password)
        assert "Demo:" in self.home.text

    def submit_form(self, page, button, **fields):
        forms = re.findall(r'<form[^>]* action="([^"]+)"(.*?)</form>', page.text, re.DOTALL)
        (url,) = (html.unescape(url) for url, content in forms if button in content)
        fields["csrfmiddlewaretoken"] = self.cookies["csrftoken"]
        return self.post(url, data=fields).raise_for_status()

    def get_menu_urls(self):
        return re.findall(r'href="(/[^"]+)"', self.home.text.split("<nav")[1].split("</nav>")[0])


@pytest.fixture
def demo(tmp_path):
    with tempfile.TemporaryDirectory() as directory:
        demo = Demo(Path(directory), tmp_path / "demo.log")
        try:
            wait_until(demo.is_ready, timeout=600)
            yield demo
        finally:
            demo.stop()


def assert_no_page_is_empty(staff):
    clients_by_url = {url: member for member in staff for url in member.get_menu_urls()}
    assert len(clients_by_url) > 25
    pages = {url: member.get(url).raise_for_status().text for url, member in clients_by_url.items()}
    assert not [url for url, page in pages.items() if 'class="card empty"' in page]


def end_outage(support):
    run = support.submit_form(support.home, "End the outage")

    def get_finished_page():
        time.sleep(0.5)  # Polling faster would take CPU time from the run.
        page = strip_tags(support.get(run.url).text)
        return "Finished" in page and page

    return wait_until(get_finished_page, timeout=240)


def run_readme_commands(demo):
    """Run the README's `curl` commands after the demo's `export` line; return the responses."""
    lines = re.findall(r"^```sh\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M)[1]
    script = demo.search_output(r"^(export .*)") + "\n" + lines
    output = subprocess.check_output(["sh", "-ec", script], env={"PATH": os.environ["PATH"]})
    return [json.loads(line) for line in output.splitlines()]


def assert_report_matches_database(demo):
    """Compare every figure that the operator's client reads with a count in the demo's database."""
    (directory,) = demo.directory.glob("outcome-broker-demo-*")
    command = "add_partner", "reporting", "--scopes", "reports:read", "--json"
    added = json.loads(run_command(*command, BROKER_DATA_DIR=directory, DATABASE_URL=None).stdout)
    with Client(demo.url, client_id=added["clientId"], client_secret=added["clientSecret"]) as api:
        report = json.loads(json.dumps(api.get_effect_report(timeZone="Asia/Tokyo"), default=float))
    with psycopg.connect(Cluster(directory).conninfo) as connection:
        assert_report_matches_sql(report, connection.cursor())
    assert {name for name, value in report["total"].items() if value == 0} <= {"inFlight"}
    assert sum(group["becameUnknown"] > 0 for group in report["byPartner"]) > 1


def test_demo_end_to_end(demo):
    correction, effect, retry = run_readme_commands(demo)
    assert (correction["sequence"], correction["status"]) == (2, "inProgress")
    assert (effect["outcome"], retry["reason"]) == ("COMMITTED", "already-committed")
    assert run_readme_commands(demo) == [correction, effect, retry]
    assert demo.fetch_outcomes_with_curl() == {
        "NOT_DISPATCHED",
        "DISPROVED",
        "COMMITTED",
        "UNKNOWN",
    }
    support = PortalClient(demo, "support-1")
    others = [PortalClient(demo, name) for name in ("compliance-1", "administrator-1")]
    assert_no_page_is_empty([support, *others])
    assert_report_matches_database(demo)

    administrator = others[1]
    assert "Locked" in administrator.get("/admin/auth/user/").text
    tested = administrator.submit_form(administrator.get("/admin/alerts/"), "Send a test")
    assert "Slack: the test was accepted" in tested.text

    verified = support.submit_form(support.get("/admin/search/?q=sub-381"), "Verify now")
    assert "Subscription sub-381 is cancelled." in verified.text
    assert "UNKNOWN" not in demo.fetch_outcomes_with_curl()
    run_page = end_outage(support)
    assert "23 happened" in run_page
    assert "1 did not happen" in run_page

    assert "It happened" in support.submit_form(verified, "Printable report").text
    assert "Compared with the exported checkpoint" in others[0].get("/admin/verification/").text

    approver = PortalClient(demo, "approver-1")
    assert "charge:ch-503" in approver.get("/admin/queues/approvals/").text

    (data_directory,) = demo.directory.glob("outcome-broker-demo-*")
    result = run_command("verify_ledger", BROKER_DATA_DIR=data_directory, DATABASE_URL=None)
    assert result.stdout.endswith("The ledger is intact.\n"), result.stdout + result.stderr
    assert "waited" not in result.stdout, "the history was signed late"

    assert demo.stop() == 0
    assert demo.log.read_text().endswith("removes its data.\n"), "it logged an error"
    assert not list(demo.directory.iterdir())
    with pytest.raises(httpx.ConnectError):
        httpx.get(demo.url, trust_env=False)
