"""The whole journey in a browser: request, preview, approval, and an audited reveal."""

from playwright.sync_api import expect

from broker.core.models import AuditEntry
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.outcomes import build_correction
from tests.support.redactions import NAME, build_deviations, contains_name, create_named_chain
from tests.support.staff import StaffClient


def test_from_a_request_to_a_reveal(relationship, shipper, compliance, support, new_page):
    chain = create_named_chain(shipper)
    record_url = f"/admin/outcomes/executionoutcome/{chain.first['id']}/"
    requester = new_page(compliance, viewport=PHONE_VIEWPORT)
    approver = new_page(StaffClient("compliance-2", "compliance"))

    requester.goto(record_url)
    requester.get_by_role("link", name="Request redaction").click()
    requester.get_by_label(f"Left with {NAME}.").check()
    requester.get_by_label("Reason").fill(f"{NAME} asked us to.")
    assert_accessible(requester)
    requester.get_by_role("button", name="Request redaction").click()
    expect(requester.get_by_text("Another compliance member must approve it.")).to_be_visible()
    expect(requester.get_by_role("link", name="Approve and hide")).to_have_count(0)
    assert_accessible(requester)

    approver.goto("/admin/")
    approver.get_by_role("link", name="Redactions to approve").click()
    approver.get_by_role("link", name="#1 of").click()
    expect(approver.get_by_text(f"{NAME} asked us to.")).to_be_visible()
    expect(approver.get_by_text("Record #2: /correctionReasonCode")).to_be_visible()
    expect(approver.get_by_text("The reference: /externalRefs/0/id")).to_be_visible()
    approver.get_by_role("link", name="Approve and hide").click()
    expect(approver.get_by_role("button", name="Approve and hide")).to_be_visible()
    shipper.correct(chain.head["id"], build_correction(**build_deviations())).raise_for_status()
    approver.get_by_role("button", name="Approve and hide").click()
    expect(approver.get_by_text("This was changed while your form was open")).to_be_visible()
    expect(approver.get_by_label("Record #3: /operationalDeviations")).not_to_be_checked()
    approver.get_by_role("button", name="Approve and hide").click()
    expect(approver.get_by_role("link", name="Record #3")).to_be_visible()
    assert not contains_name(approver.content())

    approver.get_by_role("link", name="Record #1").click()
    expect(approver.get_by_text("Redacted: /externalExecutionRefs/0/id")).to_be_visible()
    assert not contains_name(approver.content())
    approver.get_by_role("link", name="Reveal the original").click()
    approver.get_by_label("Reason").fill("Claim 4417.")
    approver.get_by_role("button", name="Reveal the original").click()
    expect(approver.get_by_text(f"Left with {NAME}.")).to_be_visible()
    assert_accessible(approver)
    approver.reload()
    assert not contains_name(approver.content())

    assert AuditEntry.objects.get(action="redaction.reveal").reason.text == "Claim 4417."
    for name in ("reveal", "request-redaction"):
        assert support.post(f"{record_url}do/{name}/", {"reason": "Why"}).status_code == 403
    assert support.get("/admin/outcomes/redaction/").status_code == 403
    assert (
        "no-store" in compliance.post(f"{record_url}do/reveal/", {"reason": "Why"})["Cache-Control"]
    )
