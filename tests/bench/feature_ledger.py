"""A running broker whose chains, catalog, queue and inputs all have one scale, with its clients."""

import html
import re
from contextlib import contextmanager
from pathlib import Path

from outcome_broker_client import Client
from tests.bench import billing, payloads
from tests.bench.measurement import require
from tests.bench.payloads import generate_key
from tests.bench.processes import run_command
from tests.support.machine import MANAGE
from tests.support.mcp import build_message

USUAL_ITEM_COUNT = 100
USUAL_ACTION_COUNT = 20
USUAL_INPUT_BYTES = 2000
HELD_ACTION = "held-0"

_HELD_ACTION_TOML = """
[actions.held-{number}]
organizations = ["shipper"]
subject = "subscription:{{subscriptionId}}"
input = {{ type = "object", properties = {{ subscriptionId = {{ type = "string" }} }}, \
required = ["subscriptionId"], additionalProperties = true }}
provider = {{ connection = "billing", method = "DELETE", path = "/s/{{subscriptionId}}" }}
verifier = "subscription-cancelled@1"
approval = {{ when = "input.subscriptionId != ''" }}
claims.committed = "Subscription {{subscriptionId}} is cancelled."
claims.disproved = "Subscription {{subscriptionId}} is still active."
"""
_HIDDEN_INPUT = re.compile(r'<input type="hidden" name="([^"]+)" value="([^"]*)"')


@contextmanager
def start_feature_ledger(harness, scale):
    path = harness.directory / f"actions-{scale}.toml"
    actions = (_HELD_ACTION_TOML.format(number=n) for n in range(USUAL_ACTION_COUNT * scale))
    path.write_text(Path(__file__).with_name("actions.toml").read_text() + "".join(actions))
    with harness.start_temporary_broker(BROKER_ACTIONS=str(path)) as broker, broker.keep_running():
        client_id, secret = broker.call("calls:add_client", payloads.SHIPPER)
        url = f"http://127.0.0.1:{broker.port}"
        with Client(url, client_id=client_id, client_secret=secret) as client:
            yield FeatureLedger(broker, client, scale)


class FeatureLedger:
    """`client` proposes, and `broker.http` is the second client, which may approve."""

    def __init__(self, broker, client, scale):
        self.broker, self.client, self.scale = broker, client, scale
        self.item_count = USUAL_ITEM_COUNT * scale
        self.chain_id, _ = self.add_chain()
        for _ in range(self.item_count):
            self.add_held_proposal()
        broker.call("seeding:finish_seeding")

    def add_chain(self):
        """Return the id and the head of a new chain of `item_count` records."""
        [id] = self.broker.call("seeding:add_chains", 1, self.item_count)
        return id, next(self.client.list_outcomes(executionReferenceId=id, head=True))

    def build_held_proposal(self):
        key = generate_key(billing.COMMITTED)
        lines = [f"line {n:5}" * 10 for n in range(USUAL_INPUT_BYTES * self.scale // 100)]
        return {
            "action": HELD_ACTION,
            "input": {"subscriptionId": key, "lines": lines},
            "deduplicationKey": key,
            "externalRefs": [{"namespace": "helpdesk", "id": "T-1"}],
        }

    def add_held_proposal(self):
        effect = self.client.propose_effect(self.build_held_proposal())
        require(effect["reason"] == "approval-required", f"A proposal is {effect['reason']}")
        return effect["id"]

    def send(self, path, body=None):
        """GET `path`, or POST `body` to it, and require a 2xx."""
        response = self.broker.http.request("POST" if body else "GET", path, json=body)
        require(response.is_success, f"{path} returned {response.status_code}")

    def send_mcp(self, method, **params):
        headers, body = build_message(method, **params)
        result = self.broker.http.post("/mcp", json=body, headers=headers).json()["result"]
        require(not result.get("isError"), f"{method} returned {result}")

    def read_page(self, path):
        return self.broker.staff.get(path, follow_redirects=True).raise_for_status().text

    def submit_form(self, path):
        """Open the admin action at `path`, and submit it with its hidden fields and a reason."""
        fields = {"reason": ["Timing."]}
        for name, value in _HIDDEN_INPUT.findall(self.read_page(path)):
            fields.setdefault(name, []).append(html.unescape(value))
        response = self.broker.staff.post(path, data=fields)
        require(response.is_redirect, f"{path} returned {response.status_code}")

    def run_command(self, *arguments):
        run_command([*MANAGE, *arguments], self.broker.environment)
