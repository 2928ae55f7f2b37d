"""Who looked at or changed a record: its history, the log's filters, and exports' filter values."""

import re
from datetime import timedelta
from html import unescape

import pytest
from django.db import IntegrityError
from django.utils import timezone

from broker.core import audit
from broker.core.models import AuditEntry, AuditReason, ExportChunk
from broker.retention.admin import history
from broker.retention.admin.history import get_history_url
from broker.retention.retention_status import get_active_holds
from broker.retention.services.erasure import approve_erasure, request_erasure
from outcomes.models import ExecutionOutcome
from outcomes.services.redactions import reveal_original
from outcomes.services.references import add_note
from reconciliation import effects
from reconciliation.models import Effect
from tests.portal.fixtures import get_object_url
from tests.support.approvals import APPROVER, create_pending_proposal
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.effects import SUPPORT_1, EffectFactory
from tests.support.evidence import assert_intact, find_violations, tamper_with_rows
from tests.support.keyboard import activate_by_keyboard, tab_to
from tests.support.outcomes import OutcomeFactory
from tests.support.redactions import NAME, contains_name, create_named_chain, redact_record
from tests.support.retention import (
    COMPLIANCE_1,
    COMPLIANCE_2,
    create_disposal,
    create_expired_chain,
    create_hold,
    dispose_of_targets,
    lift_test_hold,
)

AUDIT_LOG = "/admin/core/auditentry/"
SHIPMENT = [{"namespace": "tms", "id": "SHIP-2044"}]


def export_history(member, target, **query):
    """Return (who, what) of each row, oldest first."""
    rows = member.export(get_history_url(target), **query)
    return [(row["Who"], row["What"]) for row in reversed(rows)]


def list_kept_filters():
    reasons = AuditReason.objects.filter(entry__action="list.exported").order_by("entry")
    return list(reasons.values_list("text", flat=True))


def test_histories_of_a_chain_and_its_record(relationship, support, compliance):
    lift_test_hold(create_hold("organization", "carrier"))
    first = OutcomeFactory(status="planned", by="shipper", reference__relationship=relationship)
    chain, other = first.reference, OutcomeFactory(status="cancelled")
    support.read(get_object_url(first))
    second = OutcomeFactory(corrects=first, status="completed", by="carrier")
    support.read(get_object_url(second))
    support.read(get_object_url(chain))
    support.export("/admin/outcomes/executionoutcome/", status="completed")
    support.post(f"{get_object_url(chain)}do/bundle/")
    lift_test_hold(create_hold("relationship", relationship.id))

    expected = [
        (chain.created_by, "Created the reference"),
        ("shipper", "Reported record #1: Planned"),
        ("support-1", "Viewed record #1"),
        ("carrier", "Corrected the chain with record #2: Completed"),
        ("support-1", "Viewed record #2"),
        ("support-1", "Viewed the chain"),
        ("support-1", "Exported the list “Outcomes”, which included it"),
        ("support-1", "Exported the evidence bundle"),
        ("compliance-1", "Placed a legal hold on the relationship haulage"),
        ("compliance-2", "Lifted a legal hold on the relationship haulage"),
    ]
    assert export_history(compliance, chain) == expected
    assert export_history(compliance, first) == [expected[i] for i in (1, 2, 3, 5, 7, 8, 9)]
    assert export_history(compliance, other, category="exports") == []
    assert export_history(compliance, chain, category="views") == [expected[i] for i in (2, 4, 5)]
    period = {"since": first.submitted_at.isoformat(), "until": second.submitted_at.isoformat()}
    assert export_history(compliance, chain, **period) == expected[1:3]

    assert "Status: completed" in compliance.read(get_history_url(second))
    assert support.get(get_history_url(chain)).status_code == 403
    assert support.get(f"{get_history_url(chain)}export.csv").status_code == 403
    assert get_history_url(chain) not in support.read(get_object_url(chain))
    assert_intact()


def test_history_has_every_hold_that_covers_its_target(billing, relationship, compliance):
    chain = create_expired_chain(relationship)
    effect, sibling = (EffectFactory(reference=chain, outcome="COMMITTED") for _ in range(2))
    unrelated = EffectFactory(outcome="COMMITTED")
    create_disposal(chain, create_expired_chain(relationship))
    create_hold("reference", chain.id)
    create_hold("relationship", relationship.id)
    create_hold("organization", "carrier")
    create_hold("subject", sibling.subject_id)
    create_hold("subject", unrelated.subject_id)

    expected_ids = {str(hold.placing_id) for hold in get_active_holds(chain.id)}
    assert len(expected_ids) == 4
    for target in chain, chain.outcomes.first(), effect:
        rows = compliance.export(get_history_url(target))
        assert {row["Id"] for row in rows if row["Action"] == "hold.place"} == expected_ids
        assert "Proposed its disposal" in [row["What"] for row in rows]


def test_approved_effect_shows_its_approval(billing, shipper, compliance):
    proposal = create_pending_proposal(billing, "sub-9")
    effects.approve(proposal.id, by=APPROVER, reason="Checked.")

    for effect in Effect.objects.all():
        assert (APPROVER.name, "Approved the proposal") in export_history(compliance, effect)
    assert Effect.objects.count() == 2


def test_pages_and_export_chunks_skip_and_repeat_no_row(compliance, monkeypatch):
    monkeypatch.setattr(history, "ROWS_PER_PAGE", 3)
    monkeypatch.setattr(history, "CHUNK_ROW_COUNT", 2)
    record = OutcomeFactory()
    for _ in range(3):
        audit.record_entry(SUPPORT_1, "reference.view", "reference", record.reference_id)
        record = OutcomeFactory(corrects=record)
    url = get_history_url(record.reference)
    until = timezone.now().isoformat()

    def follow_links(html, relation):
        pages = [html]
        while link := re.search(rf'rel="{relation}" href="([^"]+)"', pages[-1]):
            pages.append(compliance.read(url + unescape(link[1])))
        return pages

    def list_ids(pages):
        return re.findall(r'scope="row"><a href="[^"]+/([^/]+)/"', "".join(pages))

    forward = follow_links(compliance.read(url, until=until), "next")
    backward = follow_links(forward[-1], "prev")
    expected_ids = [row["Id"] for row in compliance.export(url, until=until)]
    assert (len(expected_ids), len(forward)) == (8, 3)
    assert list_ids(forward) == list_ids(reversed(backward)) == expected_ids
    assert compliance.get(url, {"after": "x"}).status_code == 400
    assert compliance.get(f"{url}export.csv", {"since": "x"}).status_code == 400
    assert "It is earlier than From" in compliance.read(url, since=until, until="2020-01-01")
    assert compliance.get(url.replace("/chain/", "/other/")).status_code == 404


def test_log_filters_take_the_names_that_lists_show(billing, shipper, support, compliance):
    record = OutcomeFactory(reference__external_refs=SHIPMENT, reference__key="load-7")
    chain, effect = record.reference, EffectFactory(subscription="sub-381")
    for row in chain, record, OutcomeFactory().reference:
        support.read(get_object_url(row))
    compliance.read(get_object_url(effect))
    shipper.get(f"/execution-references/{chain.id}/evidence").raise_for_status()

    def list_actions(**query):
        html = compliance.read(AUDIT_LOG, **query)
        return sorted(re.findall(r'data-label="What"><div>([^<]+)', html))

    chain_actions = ["evidence.exported", "outcome.view", "reference.view"]
    for name in "tms:SHIP-2044", " ship-2044 ", "load-7", chain.id, f"…{str(chain.id)[-8:]}":
        assert list_actions(target=name) == chain_actions, name
    for name in "#1 of tms:SHIP-2044", record.id:
        assert list_actions(target=name) == ["outcome.view"], name
    for name in "subscription:sub-381", "SUB-381", effect.deduplication_key:
        assert list_actions(target=name, actor="compliance-1") == ["effect.view"], name
    client = AuditEntry.objects.get(action="evidence.exported").actor.removeprefix("client:")
    for name in "Shipper", "client:shipper", f"API client {client}", client.partition("/")[2]:
        assert list_actions(actor=name) == ["evidence.exported"], name
    assert list_actions(actor="staff:SUPPORT-1", target="load-7") == chain_actions[1:]
    assert list_actions(actor="nobody") == list_actions(target="nothing") == []
    html = compliance.read(AUDIT_LOG)
    assert ">tms:SHIP-2044<" in html
    assert ">subscription:sub-381<" in html
    assert "at most 2,000 characters" in compliance.read(AUDIT_LOG, target="x" * 2001)


def test_erasure_removes_filter_values_and_names(billing, support, compliance):
    effect, other = (
        EffectFactory(subscription=name, outcome="COMMITTED", deduplication_key=f"key-{index}")
        for index, name in enumerate(["sub-381", "sub-3810"])
    )
    for row in effect, other:
        support.submit(f"{get_object_url(row)}do/note/", note=f"About {row.details.subject}.")
    for name in "Subscription:SUB-381", "sub-381", "sub-3810":
        compliance.export(AUDIT_LOG, target=name, since="2020-01-01T00:00")
    assert "From: 2020-01-01T00:00:00Z; Target: sub-381<" in compliance.read(
        get_history_url(effect)
    )
    with pytest.raises(IntegrityError):
        AuditReason.objects.filter(entry__action="list.exported").delete()

    erasure = request_erasure(effect.id, actor=COMPLIANCE_1, reason="sub-381 asked.")
    assert "record of 2 exports" in compliance.read(get_object_url(erasure))
    approve_erasure(erasure.id, actor=COMPLIANCE_2)

    assert compliance.export(AUDIT_LOG, target="subscription:sub-381") == []
    compliance.export("/admin/reports/", action="sub-381")
    assert list_kept_filters() == ["Target: sub-3810"]
    html = compliance.read(get_history_url(effect))
    assert "From: 2020-01-01T00:00:00Z; (erased)" in html
    assert "Approved the erasure of the subject" in html
    assert not re.search(r"sub-381\b", html + compliance.read(AUDIT_LOG), re.IGNORECASE)
    assert_intact()


def test_redacted_text_is_in_no_history_or_filter_value(shipper, relationship, compliance):
    named = create_named_chain(shipper)
    chain, record = named.reference, ExecutionOutcome.objects.get(id=named.first["id"])
    add_note(chain.id, f"Rang {NAME}.", seen_sequence=2, by=SUPPORT_1)
    for name in f"consignee:{NAME}", NAME.upper(), "load-7":
        compliance.export(AUDIT_LOG, target=name)
    assert len(list_kept_filters()) == 3

    redact_record(record.id)
    reveal_original(record.id, actor=COMPLIANCE_2, reason="For the court.")
    compliance.export(AUDIT_LOG, target=NAME)

    assert list_kept_filters() == ["Target: load-7"]
    for target in chain, record:
        rows = compliance.export(get_history_url(target))
        assert not contains_name(str(rows) + compliance.read(get_history_url(target)))
        assert {
            "Added a note",
            "Requested a redaction of record #1",
            "Approved a redaction in the chain",
            "Revealed the original of record #1",
        } <= {row["What"] for row in rows}
    assert_intact()


def test_disposal_removes_filter_values_and_keeps_who_looked(relationship, support, compliance):
    chain = create_expired_chain(relationship, external_refs=SHIPMENT)
    record, url = chain.outcomes.get(sequence=2), get_history_url(chain)
    support.read(get_object_url(record))
    for query in {"target": "#2 of tms:SHIP-2044"}, {"actor": "support-1"}:
        compliance.export(AUDIT_LOG, **query)
    assert list_kept_filters() == ["Target: #2 of tms:SHIP-2044", "Who: support-1"]

    dispose_of_targets(chain)
    compliance.export(AUDIT_LOG, target="tms:SHIP-2044")

    assert list_kept_filters() == ["Who: support-1"]
    assert "/certificate/" in compliance.get(url).url
    assert [row["What"] for row in compliance.export(AUDIT_LOG, target=record.id)] == [
        "outcome.view"
    ]
    assert_intact()


def test_verification_finds_an_edited_export_record(support, compliance):
    OutcomeFactory(reference__key="load-7")
    support.export("/admin/outcomes/executionreference/")
    compliance.export(AUDIT_LOG, actor="support-1")
    assert ExportChunk.objects.count() == 1

    tamper_with_rows("UPDATE export_chunk SET row_ids = '{}'; DELETE FROM audit_reason")

    assert len(find_violations()) == 2

    tamper_with_rows("DELETE FROM export_chunk")

    assert "Its exported ids were removed." in str(find_violations())


def test_who_looked_at_this_record_that_week(support, compliance, new_page):
    week_start = timezone.now() - timedelta(days=7)
    first = OutcomeFactory(
        reference__external_refs=SHIPMENT,
        reference__at=week_start - timedelta(days=2),
        at=week_start - timedelta(days=1),
    )
    OutcomeFactory(corrects=first, by="carrier", status="completed")
    support.read(get_object_url(first.reference))
    page = new_page(compliance, locale="en-US", timezone_id="UTC")
    page.goto(get_object_url(first.reference))

    activate_by_keyboard(page.get_by_role("link", name="Whole history"))
    assert "Reported record #1" in page.locator("table").inner_text()
    page.get_by_role("link", name="Skip to the content").press("Enter")
    tab_to(page.get_by_label("From", exact=True))
    page.keyboard.type(f"{week_start:%m%d%Y}")
    page.keyboard.press("Tab")
    page.keyboard.type("120000A")
    assert page.get_by_label("From", exact=True).input_value() == f"{week_start:%Y-%m-%d}T00:00"
    activate_by_keyboard(page.get_by_role("button", name="Filter", exact=True))
    rows = [" ".join(text.split()) for text in page.locator("tbody tr").all_inner_texts()]
    page.get_by_role("link", name="Skip to the content").press("Enter")
    tab_to(page.get_by_role("link", name="Export CSV"))
    with page.expect_download() as download:
        page.keyboard.press("Enter")

    expected = [
        "Viewed the chain compliance-1",
        "Viewed the chain support-1",
        "Corrected the chain",
    ]
    assert all(row.startswith(start) for row, start in zip(rows, expected, strict=True))
    assert len(download.value.path().read_text().splitlines()) == 1 + len(expected)
    assert_accessible(page)
    page.set_viewport_size(PHONE_VIEWPORT)
    page.emulate_media(color_scheme="dark")
    assert_accessible(page)
