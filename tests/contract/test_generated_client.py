"""A client that openapi-python-client generates, with a token from requests-oauthlib."""

import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from oauthlib.oauth2 import BackendApplicationClient
from requests_oauthlib import OAuth2Session

from tests.support.machine import ROOT

GENERATOR = ROOT / ".venv/generator/bin/openapi-python-client"


@pytest.fixture
def generated_client(portal_url, tmp_path, monkeypatch):
    assert GENERATOR.exists(), "Run: make .venv/generator/requirements.txt"
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = ["--meta=none", "--fail-on-warning", "--config=config.json", "--output-path=sdk"]
    process = subprocess.run(
        [GENERATOR, "generate", f"--url={portal_url}/openapi.json", *options],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "*"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "sdk"]:
        del sys.modules[name]


def test_generated_client_submits_corrects_and_proposes(
    shipper, relationship, billing, generated_client, portal_url, monkeypatch
):
    from sdk import AuthenticatedClient, models
    from sdk.api.effects import propose_effect
    from sdk.api.events import list_events
    from sdk.api.outcomes import correct_outcome, submit_outcome
    from sdk.api.references import create_reference

    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")  # Loopback has no TLS.
    monkeypatch.setenv("NO_PROXY", "*")
    with OAuth2Session(client=BackendApplicationClient(str(shipper.client))) as oauth:
        token = oauth.fetch_token(f"{portal_url}/oauth/token", client_secret=shipper.secret)
    start, end = datetime(2026, 3, 2, 8, tzinfo=UTC), datetime(2026, 3, 2, 16, tzinfo=UTC)

    with AuthenticatedClient(portal_url, token["access_token"]) as client:
        reference = create_reference.sync(
            client=client, body=models.NewReference("haulage", ["shipper", "carrier"], "load-1")
        )
        submitted = submit_outcome.sync(
            client=client,
            body=models.Submission(
                execution_reference_id=reference.id,
                resource_version=reference.resource_version,
                status=models.SubmissionStatus.COMPLETED,
                deduplication_key="delivered",
                actual_time_range=models.TimeRange(start, end),
                participant_confirmations=[
                    models.Confirmation("shipper", models.ConfirmationStatus.CONFIRMED)
                ],
            ),
        )
        correction = models.Correction(
            status=models.CorrectionStatus.CANCELLED,
            deduplication_key="never-delivered",
            correction_reason="Reported for the wrong load.",
            observed_outcome_version=submitted.resource_version,
        )
        corrected = correct_outcome.sync(submitted.id, client=client, body=correction)
        correction.deduplication_key = "too-late"
        conflict = correct_outcome.sync(submitted.id, client=client, body=correction)
        effect = propose_effect.sync(
            client=client,
            body=models.Proposal("cancel-subscription", {"subscriptionId": "sub-381"}, "ticket-1"),
        )
        events = list_events.sync(client=client).items

    assert submitted.actual_time_range.end == end
    assert (corrected.supersedes, corrected.previous_digest) == (submitted.id, submitted.digest)
    assert (conflict.code, conflict.head_outcome_id) == ("stale-resource-version", corrected.id)
    assert effect.outcome is models.Outcome.COMMITTED
    assert [type(event).__name__ for event in events] == [
        *("ReferenceCreated", "OutcomeRecorded", "ReferenceStatusChanged"),
        *("OutcomeCorrected", "ReferenceStatusChanged", "EffectResultRecorded"),
    ]
