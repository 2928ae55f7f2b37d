"""The verification page, and a chain's bundle and report in the portal."""

from datetime import timedelta

import jwt
from django.db.models import F
from playwright.sync_api import expect
from procrastinate.contrib.django.models import ProcrastinateJob

from broker.checkpoints import services as checkpoint_services
from broker.checkpoints.integrity import read_saved_checkpoint
from broker.core import db
from broker.core.models import AuditEntry
from broker.core.problems import PROBLEM_TYPES
from broker.verification import jobs
from broker.verification import services as verification_services
from broker.verification.integrity import LedgerVerifier
from broker.verification.models import Verification
from outcomes.admin import evidence
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.evidence import tamper_with_rows
from tests.support.outcomes import OutcomeFactory
from tests.support.waiting import wait_until

PAGE_URL, VERIFY_URL = "/admin/verification/", "/admin/do/verify-ledger/"


def run_verification(by):
    run = verification_services.start_run(by=by.actor)
    verification_services.execute_run(
        run, LedgerVerifier(), on_violation=lambda _: None, on_progress=lambda _: None
    )
    return run


def test_verify_now_shows_the_violation_and_links_to_its_record(chain, compliance, serve, new_page):
    page = new_page(compliance, url=serve(jobs=True).url)
    signed = checkpoint_services.get_latest_checkpoint().last_event
    OutcomeFactory(corrects=chain.records[-1], status="completed")
    wait_until(lambda: checkpoint_services.get_latest_checkpoint().last_event > signed)
    page.goto(PAGE_URL)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the checkpoint").click()
    assert read_saved_checkpoint(download.value.path())["events"]["last"] > signed
    tamper_with_rows("DELETE FROM execution_outcome WHERE sequence = 2")

    page.get_by_role("button", name="Verify now").click()

    expect(page.get_by_text("The ledger is damaged: 1 flaw.")).to_be_visible()
    expect(page.get_by_text("It was removed. It was record 2.")).to_be_visible()
    page.set_viewport_size(PHONE_VIEWPORT)
    assert_accessible(page)
    page.get_by_role("link", name="Find outcome").click()
    expect(page.get_by_text("Zürich-7731").first).to_be_visible()


def test_last_result_is_shown_and_violations_add_a_home_page_banner(chain, compliance, monkeypatch):
    assert "has not been verified yet" in compliance.read(PAGE_URL)
    intact = run_verification(compliance)
    assert "The ledger is intact." in compliance.read(PAGE_URL)
    assert "last verification found" not in compliance.read("/admin/")

    monkeypatch.setattr(verification_services, "MAX_STORED_VIOLATIONS", 2)
    tamper_with_rows("UPDATE execution_outcome SET submitted_by = '<i x>'")
    run_verification(compliance)

    html = compliance.read(PAGE_URL)
    assert "damaged: 5 flaws" in html
    assert "These are the first 2." in html
    assert "last verification found 5 flaws" in compliance.read("/admin/")
    earlier = compliance.read("/admin/search/", q=intact.id)
    assert "An earlier run" in earlier
    assert "The ledger is intact." in earlier
    assert "damaged: 5 flaws" in compliance.read(PAGE_URL, run="nonsense")


def test_requests_share_a_run_and_a_stale_run_is_marked_interrupted(compliance):
    for _ in range(2):
        assert "Waiting for the background jobs" in compliance.submit(VERIFY_URL)

    run_id = ProcrastinateJob.objects.get().args["run_id"]
    assert verification_services.acquire_run(run_id) == Verification.objects.get()
    assert "Verify now" not in compliance.read(PAGE_URL)
    Verification.objects.update(heard_at=F("heard_at") - timedelta(minutes=3))
    jobs.give_up_silent_verifications()
    assert verification_services.acquire_run(run_id) is None
    html = compliance.read(PAGE_URL)
    assert "Did not finish" in html
    assert "Verify now" in html


def test_run_of_a_killed_runner_is_requeued_and_finished(chain, compliance, serve):
    verification_services.enqueue_run(by=compliance.actor)
    verification_services.acquire_run(Verification.objects.get().id)
    db.execute_sql("""
        WITH dead AS (
            INSERT INTO procrastinate_workers (last_heartbeat) VALUES (now() - interval '1 hour')
            RETURNING id
        )
        UPDATE procrastinate_jobs SET status = 'doing', worker_id = (SELECT id FROM dead)
    """)

    serve(jobs=True)

    wait_until(lambda: Verification.objects.get().state == "intact", timeout=180)


def test_only_compliance_verifies_and_only_readers_get_evidence(chain, support, administrator):
    for member in (support, administrator):
        assert member.get(PAGE_URL).status_code == 403
        assert member.get(f"{PAGE_URL}checkpoint.json").status_code == 403
        assert member.post(VERIFY_URL, {"confirmed": "1"}).status_code == 403
    assert administrator.get(f"/admin/reports/{chain.id}/").status_code == 403
    assert support.get("/admin/reports/nonsense/").status_code == 404
    assert not Verification.objects.exists()


def test_a_member_downloads_the_bundle_and_prints_the_report(chain, support, new_page):
    page = new_page(support)
    page.goto(f"/admin/outcomes/executionreference/{chain.id}/")

    with page.expect_download() as download:
        page.get_by_role("button", name="Evidence bundle").click()
    page.get_by_role("button", name="Printable report").click()

    bundle = jwt.decode(download.value.path().read_text(), options={"verify_signature": False})
    assert [item["digest"] for item in bundle["records"]] == [item.digest for item in chain.records]
    expect(page.get_by_text("each of its 5 records matches")).to_be_visible()
    assert_accessible(page)
    page.emulate_media(media="print")
    for text in ("It <b>ended</b> early.", *(record.digest for record in chain.records)):
        expect(page.get_by_text(text)).to_be_visible()
    expect(page.get_by_role("button", name="Print")).to_be_hidden()
    entries = AuditEntry.objects.filter(actor=str(support.actor), target_id=chain.id)
    assert {"evidence.exported", "evidence.report-viewed"} <= {entry.action for entry in entries}


def test_no_report_is_made_of_a_damaged_or_very_long_chain(chain, support, monkeypatch):
    url = f"/admin/reports/{chain.id}/"
    with monkeypatch.context() as patch:
        patch.setattr(evidence, "MAX_REPORT_RECORDS", 4)
        assert "A report holds up to 4 records" in support.read(url)

    tamper_with_rows("UPDATE execution_outcome SET document = replace(document, 'ended', 'began')")

    html = support.read(url)
    assert "Evidence report" not in html
    assert PROBLEM_TYPES["chain-damaged"].title in html
