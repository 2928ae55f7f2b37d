"""A restored broker, from `restore` until after `resume`, against the provider's own count."""

from datetime import timedelta

import psycopg
from django.core.management import call_command

from broker.core.services.partners import revoke_client
from broker.site.postgres.cluster import Cluster
from tests.support.effects import (
    ADMINISTRATOR,
    CANCEL,
    EffectFactory,
    build_cancel_body,
    get_state,
    propose_cancel,
)
from tests.support.partner import Partner, create_http_client, get_error_summary
from tests.support.waiting import wait_until
from tests.support.webhooks import LOOPBACK, register_webhook

OUTBOUND_JOBS = "deliver_webhooks", "alert_on_overdue_effects", "recover_under_standing_authorities"


def wait_for_outbound_jobs(installation):
    """Return once each polling job that calls other systems has finished a run."""
    sql = "SELECT count(*) FROM heartbeat WHERE name = ANY(%s)"
    with psycopg.connect(
        Cluster(installation.data_directory).conninfo, autocommit=True
    ) as connection:
        count = len(OUTBOUND_JOBS)
        wait_until(lambda: connection.execute(sql, [list(OUTBOUND_JOBS)]).fetchone() == (count,))


def test_restore_suspends_the_broker_and_resent_effects_are_not_sent_again(
    shipper, billing, receiver, install, tmp_path
):
    billing.document["actions"]["paused-action"] = dict(billing.action)
    billing.install(recovery="automatic")
    call_command("pause", "paused-action")
    revoked, endpoint, chat = Partner("shipper"), receiver(), receiver()
    webhook = register_webhook(shipper, endpoint.url)
    overdue = EffectFactory(age=timedelta(days=1))
    call_command("backup", backup := tmp_path / "broker.backup")
    first = propose_cancel(shipper, key="first")
    assert get_state(propose_cancel(shipper, key="second")) == (
        "NOT_DISPATCHED",
        "already-committed",
    )
    revoke_client(revoked.client, by=ADMINISTRATOR, reason="Its secret leaked.")
    shipper.http.delete(f"/webhooks/{webhook['id']}").raise_for_status()
    billing.reads.clear()
    installation = install(
        BROKER_ACTIONS=billing.path, BROKER_WEBHOOK_ALLOW=LOOPBACK, BROKER_ALERT_WEBHOOK=chat.url
    )

    installation.run_checked("restore", backup)
    http = create_http_client(installation.serve(jobs=True).url)

    wait_for_outbound_jobs(installation)
    http.headers["Authorization"] = f"Bearer {revoked.token}"
    assert get_error_summary(http.get("/effects")) == (503, "unavailable")
    secret, form = (str(revoked.client), revoked.secret), {"grant_type": "client_credentials"}
    assert get_error_summary(http.post("/oauth/token", data=form, auth=secret)) == (
        503,
        "unavailable",
    )
    assert http.get("/readyz").status_code == http.get("/admin/login/").status_code == 200
    assert (endpoint.received, chat.received, billing.reads) == ([], [], [])

    output = installation.run_checked("resume")

    assert "Paused: paused-action." in output
    assert f"{CANCEL}  until" in output
    http.headers["Authorization"] = f"Bearer {shipper.token}"
    found, repeated = (
        http.post("/effects", json=build_cancel_body(key=key)).json() for key in ("first", "second")
    )
    assert (found["id"], get_state(found)) == (first["id"], ("COMMITTED", None))
    assert found["foundWithoutDispatch"]
    assert get_state(repeated) == ("NOT_DISPATCHED", "already-committed")
    paused = http.post("/effects", json=build_cancel_body("sub-2", action="paused-action"))
    assert get_error_summary(paused) == (503, "action-paused")
    wait_until(lambda: endpoint.received)
    wait_until(lambda: http.get(f"/effects/{overdue.id}").json()["outcome"] == "DISPROVED")
    report = installation.run_checked("verify_ledger")
    assert "is intact" in report
    assert "1 effect was found without a dispatch" in report
    assert len(billing.sent) == 1
