import json
import logging

import pytest
from django.db import DatabaseError, OperationalError, connection

from broker.core import feed
from broker.core.log_formatting import JsonFormatter
from broker.core.schemas import Schema
from tests.support.partner import create_http_client

PRIVATE = "-".join(["never", "logged"])


@pytest.fixture
def read_log(caplog):
    caplog.handler.setFormatter(JsonFormatter())
    return lambda: [json.loads(line) for line in caplog.text.splitlines()]


def execute_sql(sql, *params):
    with connection.cursor() as cursor:
        cursor.execute(sql, params)


@pytest.mark.parametrize(
    ("raise_error", "expected_error"),
    [
        (lambda: execute_sql("SELECT %s::uuid", PRIVATE), "InvalidTextRepresentation: 22P02"),
        (
            lambda: execute_sql("INSERT INTO deployment VALUES (2, %s)", PRIVATE),
            "CheckViolation: 23514 deployment_rows deployment_is_single",
        ),
        (lambda: Schema.model_validate({"field": PRIVATE}), "ValidationError"),
        (lambda: {}[PRIVATE], "KeyError"),
    ],
)
def test_failure_is_logged_with_its_request_and_without_its_values(
    shipper, monkeypatch, read_log, raise_error, expected_error
):
    monkeypatch.setattr(feed, "read_events", lambda *_, **__: raise_error())

    response = shipper.get("/events")

    [line] = read_log()
    assert (response.status_code, line["requestId"]) == (500, response.headers["X-Request-Id"])
    assert line["errors"][0]["error"] == expected_error
    assert any("api/events.py" in frame for frame in line["errors"][0]["stack"])
    assert PRIVATE not in json.dumps(line) + response.text


def test_exception_argument_is_logged_without_its_values(db, read_log):
    with pytest.raises(DatabaseError) as exc_info:
        execute_sql("SELECT %s::integer", PRIVATE)

    logging.getLogger("any").warning("It failed: %s", exc_info.value)

    assert read_log()[0]["message"] == "It failed: InvalidTextRepresentation: 22P02"


def test_outage_is_logged_with_its_message(db, read_log):
    with pytest.raises(OperationalError) as exc_info:
        execute_sql("SET LOCAL statement_timeout = 1; SELECT pg_sleep(5)")

    logging.getLogger("any").warning("%s", exc_info.value)

    assert "statement timeout" in read_log()[0]["message"]


@pytest.mark.parametrize(
    ("request_id", "is_kept"), [("from-the-proxy-1", True), ('a "b" <c> d', False)]
)
def test_callers_request_id_is_kept_if_it_is_valid(request_id, is_kept):
    response = create_http_client().get("/healthz", headers={"X-Request-Id": request_id})

    assert (response.headers["X-Request-Id"] == request_id) is is_kept


def test_server_logs_each_request_without_submitted_values(shipper, serve):
    server = serve()
    partner = shipper.connect_to(server)
    rejected = partner.post("/webhooks", {"url": PRIVATE, PRIVATE: PRIVATE})
    partner.get("/events", after=PRIVATE)
    partner.get(f"/{PRIVATE}")
    partner.get(f"/admin/{PRIVATE}/")
    partner.get(f"/static/{PRIVATE}")
    server.stop()

    text = server.log.read_text()
    lines = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
    assert [line["status"] for line in lines] == [200, 422, 422, 404, 302, 404]
    assert (
        lines[1].items()
        >= {
            "requestId": rejected.headers["X-Request-Id"],
            "method": "POST",
            "route": "/webhooks",
            "problem": "validation-failed",
            "organizationId": "shipper",
        }.items()
    )
    assert not [secret for secret in (PRIVATE, partner.token, partner.secret) if secret in text]
