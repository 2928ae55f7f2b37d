"""Synchronous replication with no standby to confirm a commit."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from broker.core.db.replication import SLOW_STATEMENT_SECONDS, STANDBY_TIMEOUT_SECONDS
from tests.core.replication.support import WAITING_BACKENDS, call_concurrently, get_statuses
from tests.support.effects import build_cancel_body
from tests.support.installation import open_reference
from tests.support.outcomes import generate_key
from tests.support.waiting import wait_until

RESPONSE_TIMEOUT = 15


def test_writes_get_503_and_their_commits_go_on_waiting(broker):
    post = partial(broker.http.post, timeout=RESPONSE_TIMEOUT)
    effect, outcome = build_cancel_body("sub-waiting"), broker.build_submission()
    writes = {
        "effect": partial(post, "/effects", json=effect),
        "outcome": partial(post, "/execution-outcomes", json=outcome),
    }
    broker.stop_standby()

    assert get_statuses(call_concurrently(**writes)) == {"effect": 503, "outcome": 503}
    readiness = broker.http.get("/readyz")
    waiting = set(broker.query(f"SELECT pid {WAITING_BACKENDS}"))
    later_writes = {open_reference(broker.http, generate_key()).status_code for _ in range(20)}

    assert readiness.status_code == 503
    assert "No synchronous standby" in readiness.json()["detail"]
    assert broker.http.get("/healthz").status_code == 200
    assert later_writes == {503}
    assert set(broker.query(f"SELECT pid {WAITING_BACKENDS}")) == waiting
    # A cancelled wait would have made the row visible.
    key = effect["deduplicationKey"]
    assert not broker.query(f"SELECT FROM effect WHERE deduplication_key = '{key}'")
    broker.start_standby()
    assert get_statuses(call_concurrently(**writes)) == {"effect": 200, "outcome": 200}
    assert broker.count_dispatches("sub-waiting") == 0


def test_readiness_fails_without_any_write_until_replication_is_turned_off(broker):
    [(standby_names,)] = broker.query("SHOW synchronous_standby_names")
    broker.stop_standby()

    readiness = broker.http.get("/readyz", timeout=RESPONSE_TIMEOUT)

    assert readiness.status_code == 503
    assert "No synchronous standby" in readiness.json()["detail"]
    broker.database.primary.set_parameter("synchronous_standby_names", "")
    try:
        wait_until(broker.server.is_ready)
        assert count_transactions_used_by_reads(broker) == 0
    finally:
        broker.database.primary.set_parameter("synchronous_standby_names", standby_names)


def count_transactions_used_by_reads(broker):
    """A barrier takes a transaction id, and a read does not. Autovacuum takes one rarely."""

    def count_once():
        [(before,)] = broker.query(next_id := "SELECT txid_snapshot_xmax(txid_current_snapshot())")
        broker.http.get("/effects").raise_for_status()
        return broker.query(next_id)[0][0] - before

    return min(count_once() for _ in range(5))


def test_result_whose_commit_was_cancelled_is_not_acknowledged_by_its_retry(broker):
    propose = partial(broker.http.post, "/effects", json=build_cancel_body("sub-result"))
    replies = broker.billing.replies

    def stop_standby_then_reply(handler):
        broker.stop_standby()
        replies(handler)

    broker.billing.replies = stop_standby_then_reply
    try:
        response = broker.interrupt_commit(
            propose, table="effect_result", interrupt=broker.cancel_backend
        )
    finally:
        broker.billing.replies = replies

    assert response.status_code == 503
    broker.start_standby()
    assert propose().json()["outcome"] == "COMMITTED"
    assert broker.count_dispatches("sub-result") == 1


def test_backup_works_without_a_standby(broker, tmp_path):
    broker.stop_standby()

    broker.installation.run_checked("backup", tmp_path / "backup", **broker.get_direct_variables())

    assert (tmp_path / "backup").stat().st_size > 10_000


def test_migration_outlasts_the_standby_timeout(replicated):
    database, owner_url = replicated.database, replicated.get_direct_url("owner")
    database.add_standby()
    database.standby.kill()
    seconds = SLOW_STATEMENT_SECONDS + STANDBY_TIMEOUT_SECONDS + 1
    overdue = f"SELECT {WAITING_BACKENDS} AND query_start < now() - interval '{seconds} s'"

    with ThreadPoolExecutor() as executor:
        arguments = "migrate", "sessions", "zero"
        migration = executor.submit(replicated.installation.run, *arguments, DATABASE_URL=owner_url)
        wait_until(lambda: database.primary.query(overdue))
        database.standby.start()

    assert (migration.result().returncode, migration.result().stderr) == (0, "")
