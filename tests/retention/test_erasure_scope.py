"""Erasure removes a person's text wherever it is stored, or shows the approver what is retained."""

import pytest
from django.db import IntegrityError, connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from broker.core import audit
from broker.core.models import AuditEntry, AuditReason
from broker.core.problems import Problem
from broker.retention.admin.history import get_history_url
from broker.retention.models import Erasure, LegalHold
from broker.retention.services import erasure as erasure_services
from broker.retention.services import holds
from broker.retention.services.disposal import dispose_of_approved
from broker.retention.text_search import build_prefilter
from outcomes.services.references import add_note
from reconciliation.models import Effect, EffectDetails
from reconciliation.services import follow_ups
from reconciliation.support import services as support_services
from tests.portal.fixtures import get_object_url
from tests.retention.fixtures import FORM_URLS
from tests.support.browser import assert_accessible
from tests.support.database import disable_triggers
from tests.support.dumps import find_in_dump
from tests.support.effects import SUPPORT_1, EffectFactory, propose_cancel
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    tamper_with_rows,
)
from tests.support.retention import (
    COMPLIANCE_1,
    COMPLIANCE_2,
    create_approved_disposal,
    create_expired_chain,
    create_hold,
    erase_subject,
    lift_test_hold,
)
from tests.support.staff import StaffClient


@pytest.fixture
def chain(relationship):
    return create_expired_chain(relationship, external_refs=[{"namespace": "tms", "id": "SHIP-1"}])


@pytest.fixture
def effect(chain):
    return EffectFactory(
        outcome="COMMITTED", subscription="sub-381", reference=chain, deduplication_key="key-17"
    )


def propose_unknown_action(partner, proposal_input, **fields):
    refused = propose_cancel(partner, action="cancel-subscripton", input=proposal_input, **fields)
    assert refused["reason"] == "unknown-action"
    return Effect.objects.get(id=refused["id"])


def add_chain_note(chain, text):
    add_note(chain.id, text, seen_sequence=0, by=SUPPORT_1)


def request_erasure(effect, reason="The customer asked."):
    return erasure_services.request_erasure(effect.id, actor=COMPLIANCE_2, reason=reason)


def test_dump_contains_no_text_of_erased_subject(
    chain, effect, shipper, billing, support, tmp_path
):
    propose_unknown_action(
        shipper, {"subscriptionId": " SUB-381", "note": "refused-input"}, onBehalfOf="refused-name"
    )
    propose_cancel(shipper, input={"subscriptionID": "sub-381", "note": "misspelt-field"})
    propose_unknown_action(shipper, {"subscriptionId": "sub-3810", "note": "another-person"})
    add_chain_note(chain, "chain-note")
    lift_test_hold(create_hold("subject", effect.subject_id, "subject-hold"))
    lift_test_hold(create_hold("reference", chain.id, "chain-hold"))
    withdrawn = request_erasure(effect, "first-request")
    erasure_services.withdraw_erasure(withdrawn.id, actor=COMPLIANCE_1, reason="withdrawal-reason")
    markers = {
        *("refused-input", "refused-name", "misspelt-field", "another-person", "chain-note"),
        *("subject-hold", "chain-hold", "first-request", "withdrawal-reason", 'sub-381"'),
    }
    assert find_in_dump(markers, tmp_path) == markers

    erase_subject(effect)
    support_services.assign_effect(
        effect.id, support.user, actor=SUPPORT_1, reason="assignment-reason"
    )

    assert find_in_dump(markers | {"assignment-reason"}, tmp_path) == {"another-person"}
    assert "(erased)" in support.read(get_object_url(chain))
    assert_intact()


@pytest.mark.parametrize(
    ("subscription", "proposal_input"),
    [
        ("straße", {"id": "STRASSE"}),
        ("strasse", {"id": "Straße"}),
        ('a"b\\c%', {"items": [{"id": 'A"B\\C%'}]}),
        ("4711", {"id": 4711}),
        ("sub-381", {"target": "subscription:sub-381"}),
        ("sub-381", "sub-381"),
    ],
)
def test_refused_proposal_is_matched_as_subjects_are_compared(
    shipper, subscription, proposal_input
):
    proposal = propose_unknown_action(shipper, proposal_input)

    erase_subject(EffectFactory(outcome="COMMITTED", subscription=subscription))

    assert not EffectDetails.objects.filter(effect=proposal).exists()


def test_approver_sees_preview_and_can_retain_a_note(chain, effect, shipper, compliance, new_page):
    propose_unknown_action(shipper, {"subscriptionId": "sub-381", "note": "<i>Jo Doe</i>"})
    add_chain_note(chain, "Jo Doe phoned.")
    add_chain_note(chain, "Two pallets were wet.")
    other_effect = EffectFactory(outcome="COMMITTED", subscription="sub-9", reference=chain)
    support_services.add_note(other_effect.id, "Same payer as SUB-381.", actor=SUPPORT_1)
    support_services.add_note(other_effect.id, "Unrelated to sub-3810.", actor=SUPPORT_1)
    page = new_page(compliance)
    page.goto(get_object_url(request_erasure(effect)))

    for _ in ("request page", "approval form"):
        removed, retained = (
            page.locator("section", has_text=f"What will {x}") for x in ("go", "stay")
        )
        for text in ("<i>Jo Doe</i>", "Jo Doe phoned.", "Two pallets were wet."):
            expect(removed).to_contain_text(text)
        for text in ("key-17", "tms:SHIP-1", "2 records", "Same payer as SUB-381."):
            expect(retained).to_contain_text(text)
        expect(retained).not_to_contain_text("Unrelated")
        assert_accessible(page)
        page.goto(f"{get_object_url(Erasure.objects.get())}do/approve/")
    page.get_by_label("Two pallets were wet.").check()
    page.get_by_role("button", name="Approve and erase").click()

    expect(page.get_by_text("Erased.", exact=True)).to_be_visible()
    chain_reasons = AuditReason.objects.filter(entry__target_id=chain.id)
    assert [reason.text for reason in chain_reasons] == ["Two pallets were wet."]
    assert [details.effect for details in EffectDetails.objects.all()] == [other_effect]
    assert_intact()


def test_approval_is_refused_if_scope_grew_after_preview(chain, effect, compliance, new_page):
    page = new_page(compliance)
    page.goto(f"{get_object_url(request_erasure(effect))}do/approve/")
    add_chain_note(chain, "Added after the form was opened.")

    page.get_by_role("button", name="Approve and erase").click()

    expect(page.get_by_role("alert")).to_contain_text("changed")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.get_by_label("Added after the form was opened.")).to_be_visible()
    assert Erasure.objects.get().is_pending
    page.get_by_role("button", name="Approve and erase").click()
    expect(page.get_by_text("Erased.", exact=True)).to_be_visible()


def test_held_refused_proposal_is_retained_and_listed(effect, relationship, shipper, compliance):
    held_chain = create_expired_chain(relationship)
    proposal = propose_unknown_action(
        shipper, {"id": "sub-381"}, executionReferenceId=str(held_chain.id)
    )
    create_hold("reference", held_chain.id)
    erasure = request_erasure(effect)

    retained = compliance.read(get_object_url(erasure)).partition("What will stay")[2]
    erasure_services.approve_erasure(erasure.id, actor=COMPLIANCE_1)

    assert get_object_url(proposal) in retained
    assert [details.effect for details in EffectDetails.objects.all()] == [proposal]


def test_subject_hold_blocks_erasure_of_a_refused_proposal_that_names_it(shipper, billing):
    proposal = propose_unknown_action(shipper, {"id": "4711"})
    pending = request_erasure(proposal)
    subject_hold = holds.place_subject_hold("subscription:4711", actor=COMPLIANCE_1, reason="Sued.")

    with pytest.raises(Problem, match="legal hold"):
        erasure_services.approve_erasure(pending.id, actor=COMPLIANCE_1)
    with pytest.raises(Problem, match="legal hold"):
        erasure_services.request_subject_erasure(
            "4711", actor=COMPLIANCE_2, reason="The customer asked."
        )
    lift_test_hold(subject_hold)
    assert erasure_services.approve_erasure(pending.id, actor=COMPLIANCE_1)


def test_hold_on_a_value_that_is_not_a_subject_is_refused(billing, compliance):
    response = compliance.submit(
        FORM_URLS["place-hold"], kind="subject", target="sub-9", reason="Sued"
    )

    assert "Give the whole subject" in response
    assert not LegalHold.objects.exists()


def test_preview_lists_retained_text_that_mentions_the_subject(shipper, billing, compliance):
    mentions = [
        propose_unknown_action(shipper, {"text": "Cancel\nMÜLLER-7 for Jo Doe"}),
        propose_unknown_action(shipper, {"müller-7": "Jo Doe"}),
        propose_unknown_action(shipper, {}, onBehalfOf="Müller-7"),
    ]
    unrelated = propose_unknown_action(shipper, {"text": "Cancel müller-70"})
    support_services.add_note(unrelated.id, "Same payer as MÜLLER-7.", actor=SUPPORT_1)
    erasure = request_erasure(EffectFactory(outcome="COMMITTED", subscription="müller-7"))

    retained = compliance.read(get_object_url(erasure)).partition("What will stay")[2]

    assert [get_object_url(proposal) in retained for proposal in mentions] == [True] * 3
    assert get_object_url(unrelated) not in retained
    assert "Same payer as MÜLLER-7." in retained


def test_erasure_page_scans_each_table_once(effect, compliance):
    erasure = request_erasure(effect)

    with CaptureQueriesContext(connection) as queries:
        compliance.read(get_object_url(erasure))

    assert sum("octet_length" in query["sql"] for query in queries) == 2


def test_prefilter_excludes_unrelated_non_ascii_text(effect):
    matching = {"Jürgen, SUB-381", "\N{LATIN SMALL LETTER LONG S}ub-381"}
    for text in (*matching, "Jürgen, sub-382"):
        support_services.add_note(effect.id, text, actor=SUPPORT_1)

    candidates = AuditReason.objects.filter(build_prefilter("text", ["sub-381"]))

    assert {reason.text for reason in candidates} == matching


def test_second_erasure_is_refused_as_already_erased(effect, compliance, new_page):
    erase_subject(effect)
    page = new_page(compliance)
    page.goto(FORM_URLS["request-erasure"])
    page.get_by_label("Subject").fill("subscription:sub-381")
    page.get_by_label("Reason").fill("The customer asked again.")
    page.get_by_role("button", name="Request erasure").click()

    expect(page.get_by_role("alert")).to_contain_text("Already erased")
    assert Erasure.objects.count() == 1


def test_text_recorded_after_an_erasure_can_be_erased(chain, effect, shipper, billing, compliance):
    erase_subject(effect)
    propose_unknown_action(shipper, {"subscriptionId": "sub-381"})
    add_chain_note(chain, "Jo Doe phoned again.")
    # Release 0.1.0 stored reasons on erased effects.
    with disable_triggers() as cursor:
        entry = audit.record_entry(SUPPORT_1, "effect.assign", "effect", effect.id)
        cursor.execute("INSERT INTO audit_reason VALUES (%s, 'Jo Doe')", [entry.id])

    compliance.submit(
        FORM_URLS["request-erasure"], target="subscription:sub-381", reason="Jo asked."
    )
    erasure_services.approve_erasure(Erasure.objects.get(approved_at=None).id, actor=COMPLIANCE_2)

    assert not EffectDetails.objects.exists()
    assert not AuditReason.objects.exists()
    assert_intact()


def test_subject_without_effects_can_be_erased(shipper, billing, compliance, tmp_path):
    form = {"target": "subscription:sub-900", "reason": "jo-doe"}
    assert "No subject matches" in compliance.submit(FORM_URLS["request-erasure"], **form)
    propose_unknown_action(shipper, {"subscriptionId": "sub-900"})
    compliance.submit(FORM_URLS["place-hold"], kind="subject", **form)
    assert "A legal hold covers it." in compliance.submit(FORM_URLS["request-erasure"], **form)
    lift_test_hold(LegalHold.objects.get())

    compliance.submit(FORM_URLS["request-erasure"], **form)
    StaffClient("compliance-2", "compliance").submit(
        f"{get_object_url(Erasure.objects.get())}do/approve/"
    )

    assert find_in_dump(["sub-900", "jo-doe"], tmp_path) == set()
    assert "Already erased" in compliance.submit(FORM_URLS["request-erasure"], **form)
    assert_intact()


def test_admin_actions_on_erased_effect_succeed_and_store_no_text(support, compliance, new_page):
    effect = EffectFactory(outcome="COMMITTED", subscription="sub-381", contradicted=True)
    page = new_page(support)
    page.goto(f"{get_object_url(effect)}do/assign/")
    page.get_by_label("Reason").fill("Jo Doe phoned.")
    erase_subject(effect)

    page.get_by_role("button", name="Assign").click()
    expect(page.get_by_text("The reason was not kept")).to_be_visible()
    page.goto(f"{get_object_url(effect)}do/review/")
    expect(page.get_by_label("Reason")).to_be_disabled()
    assert follow_ups.review_contradictions(effect.id, actor=SUPPORT_1, reason="Jo Doe agrees.")
    form = {"kind": "subject", "target": "subscription:sub-381", "reason": "Jo Doe sues."}
    assert "The reason was not kept" in compliance.submit(FORM_URLS["place-hold"], **form)
    lift_test_hold(LegalHold.objects.get())

    assert Effect.objects.get().assignment.assignee == support.user
    assert not AuditReason.objects.exists()
    assert_intact()


def test_subject_accepts_text_again_with_a_new_effect(effect, compliance):
    erase_subject(effect)
    EffectFactory(outcome="COMMITTED", subscription="sub-381")

    compliance.submit(f"{get_object_url(effect)}do/hold/", reason="In court.")

    assert LegalHold.objects.get().placing.reason.text == "In court."


def test_trigger_refuses_text_on_an_erased_effect_or_subject(effect):
    erase_subject(effect)

    for entry in AuditEntry.objects.filter(action__in=["effect.erase", "erasure.approve"]):
        with pytest.raises(IntegrityError, match="erased"):
            AuditReason.objects.create(entry=entry, text="Jo Doe")


def test_chain_note_outside_the_erasure_is_protected(chain, effect):
    add_chain_note(chain, "Erased with the subject.")
    erase_subject(effect)
    add_chain_note(chain, "Written later.")
    entry_id = AuditReason.objects.get().entry_id

    with pytest.raises(IntegrityError, match="Only erasure or disposal"):
        AuditReason.objects.all().delete()
    tamper_with_rows("DELETE FROM audit_reason")
    assert contains_all_terms(find_violations(), entry_id, "reason was removed")


def test_pending_erasure_is_requested_once(effect):
    request_erasure(effect)

    with pytest.raises(Problem, match="already waiting"):
        request_erasure(effect)


def test_subject_hold_suspends_disposal_of_a_refused_proposal_that_names_it(
    chain, relationship, shipper, billing, compliance
):
    other_chain = create_expired_chain(relationship)
    held = propose_unknown_action(shipper, {"id": "4711"}, executionReferenceId=str(chain.id))
    propose_unknown_action(shipper, {"id": "47110"}, executionReferenceId=str(other_chain.id))
    disposal = create_approved_disposal(chain, other_chain)
    hold = holds.place_subject_hold("subscription:4711", actor=COMPLIANCE_1, reason="Sued.")

    dispose_of_approved()

    assert list(Effect.objects.all()) == [held]
    for page in (disposal, chain):
        assert get_object_url(hold) in compliance.read(get_object_url(page))
    standalone = propose_unknown_action(shipper, {"id": "4711"})
    html = compliance.read(get_object_url(hold))
    assert get_object_url(chain) in html
    assert get_object_url(standalone) in html
    lift_test_hold(hold)
    for target in (chain, standalone):
        actions = {row["What"] for row in compliance.export(get_history_url(target))}
        assert {f"{verb} a legal hold on the subject" for verb in ("Placed", "Lifted")} <= actions
    dispose_of_approved()
    assert list(Effect.objects.all()) == [standalone]
