"""Data stored by each released version must migrate, verify and remain recoverable."""

from pathlib import Path

import pytest
from django.core.management import call_command

from broker.site.demo.billing import PLANS_URL_VARIABLE, URL_VARIABLE, BillingServer, BillingSystem

RELEASED_DIRECTORY = Path(__file__).with_name("released")
VERSION_0_1_COUNTS = "78 references, 221 outcomes, 137 effects, 558 events", "399 checkpoints"
VERSION_0_2_COUNTS = "83 references, 235 outcomes, 152 effects, 692 events", "469 checkpoints"
# By release: its backup's row counts, and the id of its UNKNOWN cancellation of sub-381.
RELEASES = {
    "0.1.0": (VERSION_0_1_COUNTS, "148822f2-8e0f-8877-ac60-5414ca7fbbd1"),
    "67919e3": (VERSION_0_1_COUNTS, "4a07eb78-0108-8a94-8265-a5f68a6b9c12"),
    "0.2.0": (VERSION_0_2_COUNTS, "836dff78-2f61-803f-a223-52ea4f773f94"),
}

REDACTION_SCRIPT = """
from broker.core.actors import Actor
from outcomes.models import ExecutionOutcome
from outcomes.services import redactions

record = ExecutionOutcome.objects.exclude(correction_reason=None).latest("id")
request = redactions.request_redaction(
    record.id, ["/correctionReason"], actor=Actor("staff", "compliance-1"), reason="Personal."
)
redactions.approve_redaction(request.id, actor=Actor("staff", "compliance-2"))
record.refresh_from_db()
print(record.as_json()["correctionReason"])
"""
BUNDLE_SCRIPT = """
from reconciliation import evidence
from reconciliation.models import Effect

for effect in Effect.objects.distinct("outcome", "reason", "version", "erased_at", "released_at"):
    evidence.export_bundle(effect.id, actor=Actor("staff", "compliance-1"))
"""


@pytest.fixture
def billing_url():
    """The URL of a billing system in which subscription sub-381 is cancelled."""
    billing = BillingSystem()
    billing.subscriptions["sub-381"]["status"] = "canceled"
    with BillingServer(billing) as server:
        server.start()
        yield server.url
        server.shutdown()


def test_every_model_change_has_a_migration(db):
    call_command("makemigrations", "--check", "--dry-run")


@pytest.mark.parametrize("release", RELEASES)
def test_released_backup_restores_verifies_recovers_and_redacts(release, install, billing_url):
    (ledger_counts, checkpoint_count), effect_id = RELEASES[release]
    installation = install(
        BROKER_ACTIONS=RELEASED_DIRECTORY / "actions.toml",
        **{URL_VARIABLE: billing_url, PLANS_URL_VARIABLE: billing_url},
    )
    installation.run_checked("restore", RELEASED_DIRECTORY / f"{release}.backup")

    report = installation.run_checked("verify_ledger")
    assert ledger_counts in report
    assert f"{checkpoint_count}, 5 certificates" in report
    assert report.endswith("The ledger is intact.\n")

    installation.run_checked("resume")
    recovered = installation.run_checked("recover", effect_id, "--reason", "Upgrade test.")
    assert recovered.split() == [effect_id, "COMMITTED"]
    script = REDACTION_SCRIPT + BUNDLE_SCRIPT
    assert installation.run_checked("shell", "-v0", "-c", script) == "[redacted]\n"
    assert installation.run_checked("verify_ledger").endswith("The ledger is intact.\n")
