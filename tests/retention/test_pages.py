"""The compliance pages, and an end-to-end review in a browser."""

import csv
import io
import re

import jwt
import pytest
from playwright.sync_api import expect

from broker.core.models import AuditEntry
from broker.portal import exports
from broker.retention.models import Disposal, LegalHold
from broker.retention.retention_scan import run_scan
from broker.retention.services.disposal import dispose_of_approved
from outcomes.models import ExecutionReference
from reconciliation.models import EffectDetails
from tests.portal.fixtures import get_object_url
from tests.retention.fixtures import FORM_URLS, LIST_URLS, create_retention_fixtures, list_page_urls
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.effects import EffectFactory
from tests.support.evidence import assert_intact
from tests.support.outcomes import ReferenceFactory
from tests.support.partner import create_http_client
from tests.support.retention import create_expired_chain, create_hold
from tests.support.staff import StaffClient


def create_shipment(relationship, name):
    return create_expired_chain(relationship, external_refs=[{"namespace": "tms", "id": name}])


def submit_action(page, button, reason):
    page.locator(".button", has_text=button).click()
    page.get_by_label("Reason").fill(reason)
    page.get_by_role("button", name=button).click()


def test_review_end_to_end(relationship, compliance, serve, new_page):
    held, *others = (create_shipment(relationship, f"SHIP-{n}") for n in range(4))
    unexpired = ReferenceFactory(relationship=relationship)
    run_scan()
    url = serve(jobs=True).url
    page = new_page(compliance, url=url)
    page.goto("/admin/")

    page.locator(".tile", has_text="Retention reviews due").click()
    page.get_by_role("row", name="tms:SHIP-0").get_by_role("checkbox").check()
    submit_action(page, "Place a hold", "Claim 2044 is in court.")
    page.get_by_label("Select all that match (3)").check()
    submit_action(page, "Propose disposal", "The yearly review.")

    expect(page.get_by_text("Another compliance member must approve it.")).to_be_visible()
    expect(page.get_by_text("Approve disposal")).to_have_count(0)
    compliance.post(
        f"{get_object_url(Disposal.objects.get())}do/approve/", {"confirmed": 1, "reason": "x"}
    )
    assert Disposal.objects.get().is_pending

    page = new_page(StaffClient("compliance-2", "compliance"), url=url)
    page.goto("/admin/")
    page.locator(".tile", has_text="Disposals to approve").click()
    page.get_by_role("link", name="3 chains or effects").click()
    submit_action(page, "Approve disposal", "Checked against the schedule.")
    expect(page.locator("#progress-heading")).to_have_text("Finished: 3 of 3")
    page.get_by_role("link", name="Open the certificates").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()

    rows = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
    (key,) = jwt.PyJWKSet.from_dict(create_http_client().get("/.well-known/jwks.json").json()).keys
    payloads = [jwt.decode(row["Signed certificate"], key, algorithms=["EdDSA"]) for row in rows]
    assert {each["executionReferenceId"] for each in payloads} == {str(each.id) for each in others}
    assert {(each["proposedBy"], each["approvedBy"]) for each in payloads} == {
        ("staff:compliance-1", "staff:compliance-2")
    }
    assert set(ExecutionReference.objects.all()) == {held, unexpired}
    page.get_by_role("link", name="Blocked", exact=True).click()
    expect(page.get_by_role("row", name="tms:SHIP-0")).to_contain_text("Legal hold")
    assert AuditEntry.objects.get(action="list.exported").actor == "staff:compliance-2"
    assert_intact()


def test_pages_escape_markup_export_csv_and_require_role(relationship, compliance, support):
    pages = list_page_urls(create_retention_fixtures(relationship, "\"'><i x=1>"))
    del pages["add-policy"]

    html_by_name = {name: compliance.read(url) for name, url in pages.items()}

    assert [name for name, html in html_by_name.items() if "<i x" in html] == []
    for name in ("due", "blocked", "holds", "hold", "proposal", "erasure"):
        assert "&lt;i x=1&gt;" in html_by_name[name], name
    assert [name for name, html in html_by_name.items() if "A legal hold covers this" in html] == [
        "held"
    ]
    for name, url in LIST_URLS.items():
        assert len(compliance.export(url)) == len(compliance.get(url).context["page"].rows) > 0, (
            name
        )
    for_support = {name for name, url in pages.items() if support.get(url).status_code == 200}
    assert for_support == {"home", "reference", "held", "effect", "certificate", "certificates"}


def test_pages_are_accessible_on_phone_viewport(relationship, compliance, new_page):
    pages = list_page_urls(create_retention_fixtures(relationship, "w" * 38))
    page = new_page(compliance, viewport=PHONE_VIEWPORT, color_scheme="dark")

    for name in ("holdings", "blocked", "proposal", "certificate", "place-hold"):
        page.goto(pages[name])
        assert_accessible(page)


def test_export_escapes_formulas_and_preserves_reasons(reference, compliance):
    reasons = ["=1+1", "@x", "-late", 'a, "b"\nc', "Zürich 東京"]
    for reason in reasons:
        create_hold("reference", reference.id, reason)

    rows = compliance.export(LIST_URLS["holds"])

    assert [row["Why"] for row in reversed(rows)] == ["'=1+1", "'@x", "'-late", *reasons[3:]]
    assert "".join(exports._iter_chunks(["n"], [[-4]])) == "\ufeffn\r\n-4\r\n"


@pytest.mark.parametrize(
    ("kind", "text"),
    [("reference", " ship-1 "), ("relationship", "Haulage"), ("subject", "SUB-381")],
)
def test_hold_form_resolves_target_text(relationship, compliance, kind, text):
    chain = create_shipment(relationship, "SHIP-1")
    EffectFactory(outcome="COMMITTED", subscription="sub-381", reference=chain)
    run_scan()
    form = {"kind": kind, "reason": "In court."}

    if kind != "subject":  # A subject needs no effect to be held.
        html = compliance.submit(FORM_URLS["place-hold"], target="x", **form)
        assert re.search("No .* matches|no such", html)
    assert not LegalHold.objects.exists()
    assert "The hold is in force." in compliance.submit(
        FORM_URLS["place-hold"], target=text, **form
    )
    assert [row["Why"] for row in compliance.export(LIST_URLS["blocked"])] == ["Legal hold"]


def test_approvals_erase_subject_and_search_finds_certificate(relationship, compliance):
    scene = create_retention_fixtures(relationship)

    html = compliance.submit(f"{get_object_url(scene.erasure)}do/approve/")
    compliance.submit(f"{get_object_url(scene.proposal)}do/approve/", reason="Checked.")
    dispose_of_approved()

    assert "Erased." in html
    assert "sub-4" not in html
    assert not EffectDetails.objects.filter(effect=scene.effect).exists()
    assert "Disposal of 2 chains" in compliance.read("/admin/search/", q=scene.proposal.id)
    for item in scene.proposal.items.all():
        assert "Certificate: " in compliance.read("/admin/search/", q=item.target_id)
