"""An effect's evidence bundle and printable report: "Prove that we cancelled it."."""

import copy
import hashlib
import json
from datetime import timedelta

import pytest
import rfc8785
from django.db.models.functions import Now
from playwright.sync_api import expect

from broker.checkpoints import services, signing
from broker.core.canonical import compute_sha256
from broker.core.models import AuditEntry
from reconciliation import effects, evidence
from reconciliation.models import Effect, Reverification
from reconciliation.recovery.durable import recover
from reconciliation.services import controls
from reconciliation.support.services import add_note
from tests.support.approvals import APPROVER, create_pending_proposal
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.effects import ADMINISTRATOR, CANCEL, SUPPORT_1, EffectFactory, propose_cancel
from tests.support.evidence import tamper_with_rows
from tests.support.keyboard import activate_by_keyboard, tab_to
from tests.support.loopback import respond_with
from tests.support.processes import run_command
from tests.support.retention import COMPLIANCE_1, dispose_of_targets, erase_subject
from tests.support.reverification import run_reverifications
from tests.verification.test_bundles import Auditor, decode_payload

REFUSAL = "does not pass its checks"
SECRET = "sk-live-8f3a91c2d7"


def get_effect_url(effect_id):
    return f"/admin/reconciliation/effect/{effect_id}/"


def get_report_url(effect_id):
    return f"/admin/evidence/effects/{effect_id}/"


def post_export(staff, effect_id):
    return staff.post(f"{get_effect_url(effect_id)}do/bundle/", follow=True)


def read_payload(effect_id):
    return decode_payload(evidence.export_bundle(effect_id, actor=COMPLIANCE_1))


def reverify_now():
    Reverification.objects.update(due_at=Now(), scheduled_at=Now())
    run_reverifications()


@pytest.fixture
def check_bundle(db, tmp_path, capsys, monkeypatch):
    """Return the line that `verify_bundle` prints for a token."""
    auditor = Auditor(tmp_path, "", capsys, monkeypatch)

    def run_verify_bundle(token):
        auditor.save(token.encode())
        return auditor.run_command()

    return run_verify_bundle


@pytest.fixture
def cancellation(billing, shipper):
    """An effect that was approved, UNKNOWN, recovered as COMMITTED, and reverified once."""
    billing.document["connections"]["billing"]["headers"] = {"Authorization": "Bearer ${TEST_KEY}"}
    billing.replies = respond_with(200, {"echo": SECRET})
    billing.disable_records()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_KEY", SECRET)
        billing.install(reverify=[3600, 7200, 10800])
        proposal = create_pending_proposal(billing, "sub-381", on_behalf_of="Zoë <b>")
        effect_id = effects.approve(proposal.id, by=APPROVER, reason="approval-words").id
        add_note(effect_id, "note-words", actor=SUPPORT_1)
        billing.enable_records()
        recover(effect_id, by=SUPPORT_1, reason="recovery-words")
        expires_at = proposal.submitted_at + timedelta(days=1)
        controls.grant_standing_authority(
            CANCEL, expires_at=expires_at, actor=ADMINISTRATOR, reason="Reverification."
        )
        reverify_now()
        services.create_checkpoint()
        yield Effect.objects.get(id=effect_id)


def test_bundle_holds_the_whole_history_and_verifies_offline(
    cancellation, billing, compliance, administrator, tmp_path, capsys, monkeypatch
):
    token = post_export(compliance, cancellation.id).text
    bundle = decode_payload(token)

    assert bundle["conclusion"]["claim"] == "Subscription sub-381 is cancelled."
    assert (bundle["conclusion"]["status"], bundle["conclusion"]["caveats"]) == ("COMMITTED", [])
    assert json.loads(bundle["details"]["input"]) == {"subscriptionId": "sub-381"}
    assert bundle["approval"]["decidedBy"] == str(APPROVER)
    assert bundle["observation"]["observed"] == "ACKNOWLEDGED"
    assert [read["purpose"] for read in bundle["reads"]] == ["original", "durable", "reverify"]
    assert [result["row"]["outcome"] for result in bundle["results"]] == ["UNKNOWN", "COMMITTED"]
    # The documented rule, with another implementation of RFC 8785.
    effect, result = bundle["effect"], bundle["results"][1]
    for parent, item in (
        (compute_sha256(bundle["recoveryRecord"]), effect),
        (effect["digest"], result),
    ):
        assert hashlib.sha256(rfc8785.dumps([parent, item["row"]])).hexdigest() == item["digest"]
    assert result["digest"] == cancellation.results.get(number=2).digest
    assert billing.sent[0].headers["authorization"] == f"Bearer {SECRET}"
    for text in (json.dumps(bundle), compliance.read(get_report_url(cancellation.id))):
        assert SECRET not in text
        assert "-words" not in text
    entry = AuditEntry.objects.get(action="evidence.exported", target_id=cancellation.id)
    assert (entry.actor, compute_sha256(token) in entry.details) == (str(compliance.actor), True)
    assert post_export(administrator, cancellation.id).status_code == 403
    assert administrator.get(get_report_url(cancellation.id)).status_code == 403

    auditor, data_directory = Auditor(tmp_path, token, capsys, monkeypatch), tmp_path / "unused"
    process = run_command(
        *("verify_bundle", auditor.bundle, "--key", auditor.keys),
        BROKER_DATA_DIR=data_directory,
        DATABASE_URL="not a database",
    )
    assert process.returncode == 0, process.stderr
    assert "COMMITTED as of" in process.stdout
    assert "Subscription sub-381 is cancelled." in process.stdout
    assert not data_directory.exists()
    assert auditor.run_script().startswith(f"Verified: effect {cancellation.id}")
    auditor.save(signing.sign_payload(bundle | {"recoveryRecord": None}, kind="bundle").encode())
    assert auditor.run_script().endswith("does not match its digest")


def iter_altered_payloads(node):
    """Yield a copy of `node` for each edit of a value, omission, and reversal of a list."""
    if not isinstance(node, dict | list):
        yield "edited"
        return
    if isinstance(node, list) and len(node) > 1:
        yield node[::-1]
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        altered = copy.copy(node)
        del altered[key]
        yield altered
        for child in iter_altered_payloads(node[key]):
            altered = copy.copy(node)
            altered[key] = child
            yield altered


def test_every_edit_omission_and_reordering_fails(cancellation, billing, check_bundle):
    billing.cancelled.clear()
    reverify_now()
    token = evidence.export_bundle(cancellation.id, actor=COMPLIANCE_1)
    bundle, (header, _, signature) = decode_payload(token), token.split(".")
    assert "CONTRADICTED as of" in check_bundle(token)
    assert "is cancelled" not in check_bundle(token)

    for altered in iter_altered_payloads(bundle):
        payload = signing.sign_payload(altered, kind="bundle").split(".")[1]
        assert "does not match its signature" in check_bundle(f"{header}.{payload}.{signature}")

    # These fail even with a valid signature.
    for member in ("effect", "results", "conclusion"):
        for altered in iter_altered_payloads(bundle[member]):
            line = check_bundle(signing.sign_payload(bundle | {member: altered}, kind="bundle"))
            assert "is signed, but" in line, altered
    for changes, error in (
        ({"reads": bundle["reads"][::-1]}, "reads are repeated or out of order"),
        ({"reads": bundle["reads"][1:]}, "the read behind result 1 is missing"),
        ({"observation": None}, "observation is missing"),
        ({"contradictions": []}, "contradiction that a reverification found is missing"),
        ({"recoveryRecord": None}, "the effect does not match its digest"),
        ({"overtaken": True}, "conclusion does not follow"),
    ):
        assert error in check_bundle(signing.sign_payload(bundle | changes, kind="bundle"))


def test_conclusion_never_exceeds_the_evidence(billing, compliance, check_bundle):
    overtaken = EffectFactory(outcome="COMMITTED", subscription="sub-1")
    EffectFactory(subscription="sub-1")
    intact = EffectFactory(outcome="COMMITTED", subscription="sub-2")
    EffectFactory(outcome="NOT_DISPATCHED", subscription="sub-2")
    erased = EffectFactory(outcome="COMMITTED", subscription="sub-kim", on_behalf_of="kim")
    erase_subject(erased)
    pending, approved = (create_pending_proposal(billing, name) for name in ("sub-90", "sub-91"))
    effects.approve(approved.id, by=APPROVER, reason="Checked.")
    unknown, not_sent = "not yet known", "NOT_DISPATCHED"

    for effect, status, claim, caveats in (
        (intact, "COMMITTED", "sub-2 is cancelled", []),
        (overtaken, "COMMITTED", "sub-1 is cancelled", ["overtaken"]),
        (erased, "COMMITTED", "The request took effect.", ["erased"]),
        (EffectFactory(outcome="DISPROVED"), "DISPROVED", "is still active", []),
        (EffectFactory(), "UNKNOWN", unknown, []),
        (EffectFactory(in_flight=True), "UNKNOWN", unknown, ["in-flight"]),
        (EffectFactory(reason="process-lost", released=True), "UNKNOWN", unknown, ["released"]),
        (
            EffectFactory(outcome="COMMITTED", contradicted=True),
            "CONTRADICTED",
            "",
            ["contradicted"],
        ),
        (EffectFactory(outcome=not_sent), not_sent, "was not sent", ["request-only"]),
        (pending, not_sent, "may still be sent", ["request-only"]),
        (approved, not_sent, "may have been sent", ["approved", "request-only"]),
    ):
        token = evidence.export_bundle(effect.id, actor=COMPLIANCE_1)
        bundle, report = decode_payload(token), compliance.read(get_report_url(effect.id))
        conclusion = bundle["conclusion"]
        assert (conclusion["status"], conclusion["caveats"]) == (status, caveats)
        for text in (conclusion["claim"] or "", check_bundle(token), report):
            assert claim in text
            assert ("is cancelled" in text) == (effect in (intact, overtaken))
            assert "sub-kim" not in text
        assert ("verdict good" in report) == (effect == intact)
        assert "sub-kim" not in json.dumps(bundle)


def test_inconclusive_reverification_is_a_caveat(cancellation, billing):
    billing.disable_records()
    reverify_now()

    assert read_payload(cancellation.id)["conclusion"]["caveats"] == ["reverification-inconclusive"]


@pytest.mark.parametrize(
    "statements",
    [
        ["UPDATE effect_details SET input = replace(input, '381', '382')"],
        ["UPDATE effect_read SET finding = 'present' WHERE purpose = 'original'"],
        ["UPDATE effect_approval SET approved_effect_id = gen_random_uuid()"],
        ["UPDATE event SET occurred_at = occurred_at + interval '1 second'"],
        [
            "UPDATE effect_approval SET decided_by = 'staff:other'",
            "UPDATE audit_entry SET actor = 'staff:other' WHERE action = 'effect.approve'",
        ],
    ],
    ids=["input", "read", "approval", "event", "approver and audit entry"],
)
def test_damaged_effect_gets_no_bundle_and_no_report(cancellation, compliance, statements):
    for statement in statements:
        tamper_with_rows(statement)

    assert REFUSAL in post_export(compliance, cancellation.id).text
    assert REFUSAL in compliance.read(get_report_url(cancellation.id))
    assert not AuditEntry.objects.filter(action__startswith="evidence.").exists()


def test_large_and_disposed_effects_are_refused(compliance, monkeypatch):
    effect = EffectFactory(outcome="COMMITTED", age=timedelta(days=400), retention="P1Y")
    assert "It happened" in compliance.read(get_report_url(effect.id))
    monkeypatch.setattr("reconciliation.admin.evidence.MAX_REPORT_READS", 0)
    assert "more than the limit of 0 reads" in compliance.read(get_report_url(effect.id))

    dispose_of_targets(effect)

    assert compliance.get(get_report_url(effect.id)).status_code == 404
    assert post_export(compliance, effect.id).status_code == 404


def test_compliance_proves_a_cancellation_by_keyboard(
    billing, shipper, compliance, new_page, check_bundle
):
    effect = propose_cancel(shipper)
    page = new_page(compliance)
    page.goto("/admin/reconciliation/effect/")

    activate_by_keyboard(page.get_by_role("link", name="subscription:sub-381"))
    activate_by_keyboard(page.get_by_role("button", name="Printable report"))
    page.wait_for_url(f"**{get_report_url(effect['id'])}")
    page.set_viewport_size(PHONE_VIEWPORT)
    page.emulate_media(color_scheme="dark")
    assert_accessible(page)
    tab_to(page.get_by_role("button", name="Evidence bundle"))
    with page.expect_download() as download:
        page.keyboard.press("Enter")

    assert "Subscription sub-381 is cancelled." in check_bundle(download.value.path().read_text())
    page.emulate_media(media="print")
    for text in ("Subscription sub-381 is cancelled.", Effect.objects.get().results.get().digest):
        expect(page.get_by_text(text)).to_be_visible()
    expect(page.get_by_role("button", name="Print")).to_be_hidden()
    entries = AuditEntry.objects.filter(actor=str(compliance.actor), target_id=effect["id"])
    assert {"evidence.exported", "evidence.report-viewed"} <= {entry.action for entry in entries}
