"""SQL evidence is exact, unfiltered and dated, and a clock step ends no finality delay."""

import signal
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest
from django.db import connection
from psycopg.conninfo import conninfo_to_dict

from reconciliation import registry
from reconciliation.effects import recover
from reconciliation.plugins import Request
from tests.support.database import get_database_url
from tests.support.effects import SUPPORT_1, VERIFIER, build_cancel_body, get_state, propose_cancel
from tests.support.installation import create_authenticated_client
from tests.support.loopback import respond_with
from tests.support.waiting import wait_until

NOT_FINAL = ("UNKNOWN", "absence-not-final")
STATUS_RULES = {"present": "rows[0].status == 'paid'", "absent": "rows[0].status != 'paid'"}


def install_sql_verifier(billing, sql, *, conninfo=None, **keys):
    options = conninfo_to_dict(conninfo or get_database_url())
    billing.document["connections"]["records"] = {
        "url": f"postgresql://?{urlencode(options, quote_via=quote)}"
    }
    billing.verifier |= {"path": None, "sql": sql, **keys}
    billing.install()


def read_verifier():
    request = Request("effect-1", "shipper", "", {"subscriptionId": "a"})
    return registry.get_catalog().verifiers[VERIFIER].reader.read(request)


@pytest.fixture
def orders(db):
    """A table whose one row is hidden from the role `order_reader`, and an enum type."""
    with connection.cursor() as cursor:
        cursor.execute("""
            CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE orders AS SELECT 'paid' AS status;
            ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
            CREATE ROLE order_reader LOGIN; GRANT SELECT ON orders TO order_reader""")
    yield
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE orders; DROP TYPE mood; DROP ROLE order_reader")


def test_row_level_security_makes_a_read_unavailable_unless_accepted(billing, shipper, orders):
    rules = {"present": "size(rows) == 1", "absent": "size(rows) == 0"}
    conninfo = f"{get_database_url()} user=order_reader"
    install_sql_verifier(billing, "SELECT status FROM orders", conninfo=conninfo, **rules)

    effect = propose_cancel(shipper)

    assert get_state(effect) == ("UNKNOWN", "verifier-unavailable")
    install_sql_verifier(billing, "SELECT status FROM orders", conninfo=conninfo, row_security=True)
    assert recover(effect["id"], by=SUPPORT_1, reason="Accepted").outcome == "DISPROVED"
    assert len(billing.sent) == 1


EXACT_VALUES = [
    ("'paid'::char(10)", "v == 'paid' && size(v) == 4"),
    ("1234567890123456.78", "string(v) == '1234567890123456.78' && v != 1234567890123456.8"),
    ("19.90", "v == 19.9 && minorUnits(v, 'eur') == 1990"),
    ("20.00", "type(v) == int && v == 20"),
    ("94001000000000000017", "v == '94001000000000000017' && v > 9400100000000000001u"),
    ("0.1::float4", "v == 0.1"),
    ("1e300::float8", "v == 1e300"),
    ("'2026-08-02 23:00+02'::timestamptz", "string(v) == '2026-08-02T21:00:00+00:00'"),
    ("'2026-08-02 23:00+02'::timestamptz", "v == '2026-08-02T21:00:00Z'"),
    ("'2026-08-02 23:00'::timestamp", "v == '2026-08-02T23:00:00'"),
    ("'2026-08-02'::date", "v == '2026-08-02'"),
    ("md5('')::uuid", "v == 'D41D8CD9-8F00-B204-E980-0998ECF8427E'"),
    ("'calm'::mood", "v == 'calm'"),
    ("ARRAY[1.5, NULL]", "v[0] == 1.5 && v[1] == null"),
    ("jsonb_build_object('n', 94001000000000000017)", "string(v.n) == '94001000000000000017'"),
]
REFUSED_VALUES = [
    *("'x'::bytea", "'1 month'::interval", "ARRAY['calm'::mood]", "'NaN'::numeric"),
    *("'NaN'::float8", "'infinity'::timestamptz", "1::money"),
]


def test_a_value_is_exact_or_refused_by_its_column_name(billing, orders):
    session = "options='-c TimeZone=Asia/Tokyo -c DateStyle=German -c extra_float_digits=-5'"
    conninfo = f"{get_database_url()} {session}"

    def read_value(value, present, absent="false"):
        rules = {"present": present, "absent": absent}
        rules = {name: f"rows.map(r, r.cell).all(v, {rule})" for name, rule in rules.items()}
        install_sql_verifier(
            billing, f"SELECT {value} AS cell, 'x'::bytea AS unused", conninfo=conninfo, **rules
        )
        return read_verifier()

    for value, rule in EXACT_VALUES:
        reading = read_value(value, rule)
        assert reading.finding == "present", (value, reading.evidence)
    for value in REFUSED_VALUES:
        reading = read_value(value, "v == 'x'", "v != 'x'")
        assert (reading.finding, b"column cell" in reading.evidence) == ("inconclusive", True), (
            value
        )


def test_a_standby_is_dated_by_its_replay_time(billing, shipper, replicated):
    database = replicated.database
    database.add_standby(synchronous=False)
    primary, standby = database.primary, database.standby
    primary.query("CREATE TABLE orders AS SELECT 'open' AS status")
    wait_until(lambda: standby.query("SELECT to_regclass('orders')") == [("orders",)])
    standby.query("SELECT pg_wal_replay_pause()")
    wait_until(lambda: standby.query("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
    install_sql_verifier(billing, "TABLE orders", conninfo=standby.conninfo, **STATUS_RULES)

    def pay_order(_call):
        primary.query("UPDATE orders SET status = 'paid'")
        return respond_with(200)

    billing.provider.script = pay_order
    effect = propose_cancel(shipper)

    def recover_and_get_state():
        return get_state(recover(effect["id"], by=SUPPORT_1, reason="Overdue").effect)

    assert (get_state(effect), recover_and_get_state()) == (NOT_FINAL, NOT_FINAL)
    standby.query("SELECT pg_wal_replay_resume()")
    wait_until(lambda: standby.query("TABLE orders") == [("paid",)])
    wait_until(lambda: recover_and_get_state() == ("COMMITTED", None), timeout=10)
    assert len(billing.sent) == 1


def test_database_clock_step_does_not_end_the_finality_delay(billing, replicated, monkeypatch):
    """The clock was slow at the dispatch, so every wall clock then shows the delay as over."""
    primary = replicated.database.primary
    (offset_path := replicated.database.directory / "clock-offset").write_text("-120")
    primary.stop(signal.SIGINT)
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))))
        patch.setenv("FAKETIME_TIMESTAMP_FILE", str(offset_path))
        patch.setenv("FAKETIME_NO_CACHE", "1")
        patch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        primary.start()
    billing.applies, billing.verifier["final_after"] = False, 100
    billing.install()
    server = replicated.installation.serve(BROKER_ACTIONS=billing.path)
    client = create_authenticated_client(server, replicated.credentials)
    effect_id = client.post("/effects", json=build_cancel_body()).json()["id"]

    def run_recover():
        arguments = "recover", effect_id, "--reason", "Overdue"
        return replicated.installation.run_checked(*arguments, BROKER_ACTIONS=billing.path)

    [(time_before,)] = primary.query("SELECT now()")

    offset_path.write_text("+0")

    assert (primary.query("SELECT now()")[0][0] - time_before).total_seconds() > 119
    assert "absence-not-final" in run_recover()
    billing.cancelled.add("sub-381")
    assert "COMMITTED" in run_recover()
    assert len(billing.sent) == 1
