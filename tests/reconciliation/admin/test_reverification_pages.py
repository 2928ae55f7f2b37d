"""What staff and operators see of `reverify`: the portal, `check_actions` and the metric."""

from datetime import timedelta

import pytest
from django.core.management import call_command

from broker.core import db
from broker.portal.display import get_detail_url
from reconciliation.models import Effect
from reconciliation.services import controls
from tests.support.effects import ADMINISTRATOR, CANCEL, EffectFactory
from tests.support.reverification import run_reverifications

NO_AUTHORITY = f"COMMITTED effects of {CANCEL} are not being checked again"
LAG_METRIC = f'broker_reverification_lag_seconds{{action="{CANCEL}"}} '


@pytest.fixture
def effect_url(billing, shipper):
    """The page of a COMMITTED effect whose read is an hour late, and would find it absent."""
    billing.install(reverify=[3600])
    effect = EffectFactory(outcome="COMMITTED", age=timedelta(hours=2), subscription="sub-1")
    return get_detail_url(Effect, effect.id)


def grant_authority():
    expires_at = db.get_database_time() + timedelta(hours=1)
    controls.grant_standing_authority(
        CANCEL, expires_at=expires_at, actor=ADMINISTRATOR, reason="Refunds can fail late."
    )


def test_portal_says_when_reverify_has_no_authority(effect_url, support, administrator):
    def read_pages():
        return [support.read("/admin/"), support.read(effect_url), administrator.read("/admin/")]

    assert all(NO_AUTHORITY in page for page in read_pages())
    grant_authority()
    assert not any(NO_AUTHORITY in page for page in read_pages())
    assert "The next check that it still holds is due at" in support.read(effect_url)


def test_check_actions_says_when_reverify_has_no_authority(billing, effect_url, capsys):
    def has_note():
        call_command("check_actions")
        return f"actions.{CANCEL}.reverify reads nothing" in capsys.readouterr().out

    assert has_note()
    billing.install(recovery="automatic")
    assert not has_note()
    run_reverifications()  # This stores the declared authority, which the next file would end.
    billing.install(recovery=None)
    assert has_note()
    grant_authority()
    assert not has_note()


def test_contradicted_effect_is_queued_and_its_claim_is_not_copyable(effect_url, support):
    assert "data-copies" in support.read(effect_url)
    grant_authority()

    run_reverifications()

    queue, page = support.read("/admin/queues/contradictions/"), support.read(effect_url)
    assert effect_url in queue
    assert "Another read found that the change is not there" in queue
    assert "Later evidence goes against this result" in page
    assert "as a scheduled check that it still holds" in page
    assert "Contradicted" in support.read("/admin/reconciliation/effect/")
    support.submit(f"{effect_url}do/review/", reason="The bank returned it.")
    assert effect_url not in support.read("/admin/queues/contradictions/")
    assert "data-copies" not in support.read(effect_url)


def test_metric_reports_how_long_a_due_read_has_waited(effect_url, shipper):
    def read_lag_hours():
        return float(shipper.get("/metrics").text.partition(LAG_METRIC)[2].split()[0]) // 3600

    assert read_lag_hours() == 1
    grant_authority()
    run_reverifications()
    assert read_lag_hours() == 0
