"""Runs the code samples of partners.md, sync.md, events.md and client.md in docs verbatim."""

import re
import subprocess

import pytest

from broker.core.problems import PROBLEM_TYPES
from tests.support.machine import ROOT
from tests.support.openapi import list_operations
from tests.support.webhooks import deliver_due_events

GUIDE = "".join((ROOT / "docs" / name).read_text() for name in ("partners.md", "sync.md"))
EVENTS = (ROOT / "docs/events.md").read_text()


def extract_samples(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE))


@pytest.fixture
def endpoint(shipper, relationship, billing, receiver, portal_url, monkeypatch):
    endpoint = receiver()
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("BROKER_URL", portal_url)
    monkeypatch.setenv("CLIENT_ID", str(shipper.client))
    monkeypatch.setenv("CLIENT_SECRET", shipper.secret)
    monkeypatch.setenv("WEBHOOK_URL", endpoint.url)
    return endpoint


@pytest.fixture
def guide(endpoint):
    namespace = {}
    exec(extract_samples(GUIDE, "python"), namespace)
    yield namespace
    namespace["broker"].close()


def test_shell_sample_lists_relationships(endpoint):
    output = subprocess.check_output(["sh", "-ec", extract_samples(GUIDE, "sh")], text=True)

    assert '"id":"haulage"' in output


def test_python_samples_work_as_documented_and_are_idempotent(guide, shipper, billing):
    guide["broker"].close()
    exec(extract_samples(GUIDE, "python"), guide)

    assert [record["sequence"] for record in guide["history"]] == [1, 2, 3]
    assert len(shipper.list("/execution-references", status="completed", limit=1000)) == 301
    assert (guide["effect"]["outcome"], len(billing.sent)) == ("COMMITTED", 1)


def test_fake_broker_sample_passes():
    exec(extract_samples((ROOT / "docs/client.md").read_text(), "python"), {})


def test_event_samples_read_the_feed_and_verify_webhooks(guide, endpoint, shipper):
    exec(extract_samples(EVENTS, "python"), guide)
    head = guide["history"][-1]["id"]
    for key in ("second", "third"):
        body = guide["correction"] | {"deduplicationKey": key}
        head = shipper.post(f"/execution-outcomes/{head}/corrections", body).json()["id"]
    deliver_due_events()

    newest_first = sorted(endpoint.received, key=lambda request: -request.event["data"]["sequence"])
    assert len({event["id"] for event in guide["events"]}) == 7 + 300 * 5
    assert [guide["receive"](request.body, request.headers) for request in newest_first] == [
        204,
        204,
    ]
    assert guide["heads"] == {guide["reference"]["id"]: (5, head)}
    assert guide["receive"](newest_first[0].body + b" ", newest_first[0].headers) == 401


def test_guide_explains_every_documented_409():
    conflicts = [operation["responses"].get("409") for *_, operation in list_operations()]
    contents = [
        conflict["content"]["application/problem+json"] for conflict in conflicts if conflict
    ]
    section = GUIDE.partition("## What to do on each 409")[2].partition("\n## ")[0]

    explained = PROBLEM_TYPES.keys() & set(re.findall("`([a-z-]+)`", section))

    assert explained == {code for content in contents for code in content["examples"]}
