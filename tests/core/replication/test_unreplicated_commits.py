"""A commit that is visible on the primary, and that the synchronous standby does not have."""

from functools import partial

import pytest

from tests.core.replication.support import call_concurrently, get_statuses
from tests.support.effects import CANCEL, build_cancel_body
from tests.support.installation import get_error_line, open_reference
from tests.support.loopback import respond_with
from tests.support.outcomes import generate_key
from tests.support.partner import create_http_client
from tests.support.waiting import wait_until

PROPOSE = f"""
from reconciliation.effects import Caller, propose
propose(
    Caller("shipper", "script"),
    action="{CANCEL}",
    input={{"subscriptionId": "sub-python"}},
    deduplication_key="python",
)
"""
PRINT_SESSION = """
from tests.support.staff import StaffClient
print(StaffClient("support-1", "support").cookies["sessionid"].value)
"""
DELIVER_AFTER_INPUT = """
import asyncio
from broker.webhooks import delivery_state, delivery_workers
from tests.support.waiting import wait_until
[lease] = wait_until(delivery_state.acquire_leases)
input("leased\\n")
asyncio.run(delivery_workers._run_worker(lease))
"""
SIGN_TWICE_AFTER_INPUT = """
import contextlib, sys
from django.db import OperationalError
from broker.checkpoints.jobs import CheckpointSigner
signer = CheckpointSigner()
input("ready\\n")
for _ in range(2):
    with contextlib.suppress(OperationalError):
        signer.sign_checkpoints()
print("Remembered:", signer.last, file=sys.stderr)
"""
READ_ACROSS_FAILOVER = """
from broker.core import db
from broker.core.db import replication
with replication.require_replication():
    print(db.execute_sql("SELECT count(*) FROM effect"), flush=True)
    input()
"""


def test_cancelled_commits_are_not_acknowledged_and_a_failover_dispatches_once(broker):
    effect, outcome = build_cancel_body("sub-failover"), broker.build_submission()
    propose = partial(broker.http.post, "/effects", json=effect)
    submit = partial(broker.http.post, "/execution-outcomes", json=outcome)
    cancel_commit = partial(broker.interrupt_commit, interrupt=broker.cancel_backend)
    broker.stop_standby()

    assert cancel_commit(propose, table="effect").status_code == 503
    assert cancel_commit(submit, table="execution_outcome").status_code == 503
    replays = call_concurrently(effect=propose, outcome=submit)

    assert get_statuses(replays) == {"effect": 503, "outcome": 503}
    assert broker.count_dispatches("sub-failover") == 0
    broker.database.fail_over()
    broker.database.add_standby()
    wait_until(broker.server.is_ready)
    created = wait_until(lambda: (response := propose()).status_code != 503 and response)
    assert (created.status_code, created.json()["outcome"]) == (201, "COMMITTED")
    assert submit().status_code == 201
    assert broker.count_dispatches("sub-failover") == 1


@pytest.mark.parametrize("interruption", ["terminate_backend", "restart_primary"])
def test_replay_of_an_interrupted_commit_waits_for_the_standby(broker, interruption):
    key = generate_key()
    write = partial(open_reference, broker.http, key)
    broker.stop_standby()

    original = broker.interrupt_commit(
        write, table="execution_reference", interrupt=getattr(broker, interruption)
    )
    visible = f"SELECT id::text FROM execution_reference WHERE deduplication_key = '{key}'"
    [(reference_id,)] = wait_until(lambda: broker.query(visible))
    # More than one, since the first may fail only for its dead connection.
    replays = [write().status_code for _ in range(4)]

    assert [original.status_code, *replays] == [503] * 5
    broker.start_standby()
    assert (replay := write()).status_code == 200
    assert replay.json()["id"] == reference_id


def test_reads_and_refusals_do_not_show_an_unreplicated_commit(broker):
    session = broker.run_python(PRINT_SESSION).stdout.strip()
    portal = create_http_client(broker.server.url)
    portal.cookies["sessionid"] = session
    outcome = broker.build_submission()
    reference_path = f"/execution-references/{outcome['executionReferenceId']}"
    submit = partial(broker.http.post, "/execution-outcomes")
    post_batch = partial(broker.http.post, "/execution-outcomes/batch", json={"items": [outcome]})
    reads = {
        "batch_replay": post_batch,
        "conflict": partial(submit, json=outcome | {"status": "planned"}),
        "reference": partial(broker.http.get, reference_path),
        "history": partial(broker.http.get, f"{reference_path}/outcomes"),
        "feed": partial(broker.http.get, "/events?after=start"),
        "portal": partial(portal.get, "/admin/queues/unknown/"),
    }
    broker.stop_standby()
    cancel_commit = partial(broker.interrupt_commit, interrupt=broker.cancel_backend)

    assert cancel_commit(post_batch, table="execution_outcome").status_code == 503
    cancel_commit(lambda: None, table="event")  # The commit that adds its event to the feed.

    assert get_statuses(call_concurrently(**reads)) == dict.fromkeys(reads, 503)
    broker.start_standby()
    expected = dict.fromkeys(reads, 200) | {"conflict": 409}
    assert get_statuses(call_concurrently(**reads)) == expected


def test_commands_and_the_python_api_fail_until_the_standby_has_the_commit(broker):
    add_relationship = partial(
        broker.installation.run,
        *("add_relationship", "express", "--organizations", "shipper", "carrier"),
        **broker.get_direct_variables(),
    )
    propose = partial(broker.run_python, PROPOSE)
    cancel_commit = partial(broker.interrupt_commit, interrupt=broker.cancel_backend)
    broker.stop_standby()

    command = cancel_commit(add_relationship, table="partner_relationship")
    script = cancel_commit(propose, table="effect")
    replays = call_concurrently(command=add_relationship, script=propose)

    assert "wait for the synchronous standby was cancelled" in get_error_line(command)
    assert "wait for the synchronous standby was cancelled" in script.stderr
    assert "No synchronous standby has confirmed" in get_error_line(replays["command"])
    assert "No synchronous standby has confirmed" in replays["script"].stderr
    assert broker.count_dispatches("sub-python") == 0


def test_webhook_is_not_sent_an_unreplicated_event(broker, loopback):
    receiver = loopback(lambda _call: respond_with(204))
    broker.http.post("/webhooks", json={"url": receiver.url}).raise_for_status()
    submit = partial(broker.http.post, "/execution-outcomes")
    first, second = broker.build_submission(), broker.build_submission()
    submit(json=first).raise_for_status()
    cancel_commit = partial(broker.interrupt_commit, interrupt=broker.cancel_backend)

    with broker.start_paused_python(DELIVER_AFTER_INPUT) as deliver:
        broker.stop_standby()
        cancel_commit(partial(submit, json=second), table="execution_outcome")
        cancel_commit(lambda: None, table="event")
        errors = deliver()

    assert not receiver.calls
    assert "resumes when its lease expires" in errors


def test_jobs_do_not_remember_an_unreplicated_checkpoint(broker):
    """They would report its loss in a failover as tampering."""
    with broker.start_paused_python(SIGN_TWICE_AFTER_INPUT) as sign_twice:
        broker.stop_standby()
        errors = broker.interrupt_commit(
            sign_twice, table="checkpoint", interrupt=broker.cancel_backend
        )

    assert broker.query("SELECT FROM checkpoint")
    assert "Remembered: None" in errors


def test_promoted_standby_does_not_confirm_a_read_from_the_old_primary(broker):
    with broker.start_paused_python(READ_ACROSS_FAILOVER) as finish:
        broker.database.fail_over()
        broker.database.add_standby()
        wait_until(broker.server.is_ready)

        assert "The primary restarted or failed over" in finish()


def test_demoted_primary_does_not_serve_its_unreplicated_commit(broker):
    key, primary = generate_key(), broker.database.primary
    broker.stop_standby()
    broker.interrupt_commit(
        partial(open_reference, broker.http, key),
        table="execution_reference",
        interrupt=broker.cancel_backend,
    )
    [(reference_id,)] = broker.query(
        f"SELECT id::text FROM execution_reference WHERE deduplication_key = '{key}'"
    )
    read = partial(broker.http.get, f"/execution-references/{reference_id}")

    primary.restart_as_standby()
    try:
        wait_until(lambda: "read-only standby" in broker.http.get("/readyz").text)
        assert [read().status_code for _ in range(4)] == [503] * 4
    finally:
        primary.promote()

    broker.start_standby()
    assert read().status_code == 200
