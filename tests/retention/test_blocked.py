"""Why something is blocked: rows name their holds, and holds list what they cover."""

import re

import pytest
from django.db import transaction

from broker.core import db
from broker.core.models import AuditReason
from broker.core.problems import Problem
from broker.core.services.partners import add_relationship
from broker.retention.admin.retained import RetainedListView
from broker.retention.hold_coverage import find_unlinked_hold_ids
from broker.retention.models import Erasure, LegalHold
from broker.retention.retention_scan import run_scan
from broker.retention.services.disposal import approve_disposal, dispose_of_approved
from broker.retention.services.erasure import approve_erasure, request_erasure
from broker.retention.services.holds import place_subject_hold
from outcomes.models import ExecutionReference
from reconciliation import repository
from reconciliation.models import Effect
from reconciliation.rules.enums import ContradictionType
from reconciliation.services.contradictions import record_contradiction
from reconciliation.services.follow_ups import review_contradictions
from tests.portal.fixtures import get_object_url
from tests.retention.fixtures import FORM_URLS, LIST_URLS
from tests.retention.test_holdings import CHAINS_URL, EFFECTS_URL
from tests.support.browser import assert_accessible
from tests.support.effects import ADMINISTRATOR, SUPPORT_1, EffectFactory, propose_cancel
from tests.support.evidence import assert_intact
from tests.support.keyboard import activate_by_keyboard
from tests.support.retention import (
    COMPLIANCE_1,
    COMPLIANCE_2,
    create_approved_disposal,
    create_disposal,
    create_expired_chain,
    create_hold,
    dispose_of_targets,
    erase_subject,
    lift_test_hold,
)
from tests.support.staff import StaffClient


@pytest.fixture
def approver(db):
    return StaffClient("compliance-2", "compliance")


def create_shipment(relationship, name):
    return create_expired_chain(relationship, external_refs=[{"namespace": "tms", "id": name}])


def create_expired_effect(**options):
    return EffectFactory(outcome="COMMITTED", retention="P0D", **options)


def hold_subject(name, reason="Litigation."):
    return place_subject_hold(f"subscription:{name}", actor=COMPLIANCE_1, reason=reason)


def read_all_pages(member, url, **query):
    """Return the ids of the rows on every page of the list at `url`."""
    page = member.get(url, query).context["page"]
    ids = [str(row.id) for row in page.rows]
    while page.next:
        page = member.get(url + page.next).context["page"]
        ids += [str(row.id) for row in page.rows]
    return ids


def list_named_holds(page_html):
    return set(re.findall(r'href="/admin/retention/legalhold/([-\w]{36})/"', page_html))


def test_both_directions_agree_for_every_kind_of_hold(
    relationship, shipper, outsider, billing, compliance, monkeypatch
):
    monkeypatch.setattr(RetainedListView, "list_per_page", 2)
    folded_hold = hold_subject("ab")
    billing.install(case_sensitive=True)
    members = ["shipper", "carrier", "outsider"]
    shared = add_relationship("shared", organization_ids=members, retention="P1Y", by=ADMINISTRATOR)
    chains = [create_expired_chain(relationship) for _ in range(3)]
    chains += [create_expired_chain(shared, between=ids) for ids in (members, members[:2])]
    propose_cancel(shipper, "AB", executionReferenceId=str(chains[0].id))
    propose_cancel(shipper, "other", executionReferenceId=str(chains[0].id))
    for name in ("AB", "Ab", "other"):
        propose_cancel(shipper, name)
    unlinked_id = propose_cancel(shipper, "AB", action="misspelt")["id"]
    EffectFactory(organization_id="carrier", reference=chains[1])
    EffectFactory(organization_id="carrier")
    lift_test_hold(lifted := create_hold("organization", "shipper"))
    counts_by_hold = {
        folded_hold: 4,
        hold_subject("AB"): 3,
        hold_subject("unused"): 0,
        create_hold("reference", chains[1].id): 1,
        create_hold("relationship", "shared"): 2,
        create_hold("organization", "shipper"): 9,
        create_hold("organization", "carrier"): 6,
        create_hold("organization", "outsider"): 1,
        lifted: 0,
    }
    assert {hold.kind for hold in counts_by_hold} == set(LegalHold.On.values)
    covered = db.execute_sql(
        """SELECT unnest(broker_holds_on(id))::text, id::text FROM execution_reference
           UNION SELECT unnest(broker_holds_on(id))::text, coalesce(reference_id, id)::text
           FROM effect"""
    )
    # SQL cannot tell that a proposal with no subject names a held one.
    covered += [(id, unlinked_id) for id in find_unlinked_hold_ids([unlinked_id])[unlinked_id]]

    for hold, expected_count in counts_by_hold.items():
        expected = sorted(target_id for hold_id, target_id in covered if hold_id == str(hold.id))
        urls = CHAINS_URL, EFFECTS_URL
        paged = [id for url in urls for id in read_all_pages(compliance, url, hold=hold.id)]
        exported = [row for url in urls for row in compliance.export(url, hold=hold.id)]
        hold_page = compliance.read(get_object_url(hold))

        assert sorted(paged) == sorted(row["Id"] for row in exported) == expected, hold.kind
        assert len(expected) == expected_count
        assert all(str(hold.id) in row["Hold ids"] for row in exported)
        assert all(f"/{id}/" in hold_page for id in expected)


def test_every_blocked_row_names_its_holds(relationship, compliance, approver):
    held, free = create_shipment(relationship, "SHIP-1"), create_shipment(relationship, "SHIP-2")
    effect = create_expired_effect(organization_id="outsider")
    disposal = create_disposal(held, free, effect)
    form_url = f"{get_object_url(disposal)}do/approve/"
    assert "No legal hold covers any of it" in approver.read(form_url)
    holds = [create_hold("reference", held.id, f"Claim {n}.") for n in (1, 2)]
    holds.append(create_hold("organization", "outsider"))
    lift_test_hold(create_hold("reference", free.id))
    run_scan()
    hold_ids = [str(hold.id) for hold in holds]
    expected = {str(held.id): ", ".join(hold_ids[:2]), str(effect.id): hold_ids[2]}

    assert "Held: 2 of 3." in approver.read(form_url)
    assert list_named_holds(approver.read(form_url)) == set(hold_ids)
    approve_disposal(disposal.id, actor=COMPLIANCE_2, reason="Checked.")
    dispose_of_approved()

    urls = [LIST_URLS[name] for name in ("blocked", "items", "disposals")]
    for url in [*urls, get_object_url(disposal)]:
        assert list_named_holds(compliance.read(url)) == set(hold_ids), url
    for url in urls[:2]:
        rows = compliance.export(url)
        assert {row["Id"]: row["Hold ids"] for row in rows if row["Held by"]} == expected
    rows = compliance.export(LIST_URLS["items"], disposal=disposal.id, hold=holds[2].id)
    assert [row["Held by"] for row in rows] == ["Hold on organization outsider"]


def test_erasure_pages_name_each_hold_and_what_it_holds(relationship, shipper, billing, approver):
    chains = [create_expired_chain(relationship) for _ in range(2)]
    effect = EffectFactory(outcome="COMMITTED", subscription="sub-381", reference=chains[0])
    on_chain = propose_cancel(shipper, action="misspelt", executionReferenceId=str(chains[1].id))
    body = {"subscriptionId": "sub-381", "note": "sub-9"}
    naming_both = propose_cancel(shipper, action="misspelt", input=body)
    url = get_object_url(request_erasure(effect.id, actor=COMPLIANCE_1, reason="Asked."))
    assert "What is held" not in approver.read(url)
    effect_ids_by_hold = {
        create_hold("reference", chains[0].id).id: str(effect.id),
        create_hold("reference", chains[1].id).id: on_chain["id"],
        hold_subject("sub-9").id: naming_both["id"],
    }
    hold_subject("sub-10")

    for page_html in (
        approver.read(url),
        approver.read(f"{url}do/approve/"),
        approver.submit(f"{get_object_url(effect)}do/request-erasure/", reason="Asked."),
        approver.submit(FORM_URLS["request-erasure"], target="subscription:sub-381", reason="x"),
    ):
        panel = page_html.split("What is held")[1].split("</section>")[0]
        pairs = re.findall(r"legalhold/([-\w]{36})/.*?effect/([-\w]{36})/", panel, re.DOTALL)
        assert sorted(pairs) == [(str(id), held) for id, held in effect_ids_by_hold.items()]


def test_why_is_this_blocked_by_keyboard(relationship, approver, new_page):
    disposal = create_disposal(*(create_shipment(relationship, f"SHIP-{n}") for n in range(2)))
    create_hold("relationship", relationship.id, "The regulator's inquiry.")
    run_scan()
    page = new_page(approver)
    page.goto("/admin/")

    activate_by_keyboard(page.get_by_role("link", name="Blocked", exact=True))
    row = page.get_by_role("row", name="tms:SHIP-0")
    assert "The regulator's inquiry." in row.inner_text()
    activate_by_keyboard(row.get_by_role("link", name="Hold on relationship haulage"))
    assert_accessible(page)
    activate_by_keyboard(page.get_by_role("link", name="Show the whole list").first)
    assert page.get_by_role("rowheader", name="tms:SHIP-").count() == 2

    page.goto(get_object_url(disposal))
    activate_by_keyboard(page.get_by_role("link", name="Approve disposal"))
    panel = page.locator("section", has_text="What is held").inner_text()
    assert all(text in panel for text in ("2 of 2", "Hold on relationship haulage", "tms:SHIP-1"))
    assert_accessible(page)


@pytest.mark.parametrize("has_reference", [True, False])
def test_unreviewed_contradiction_blocks_disposal(relationship, compliance, has_reference):
    chain = create_expired_chain(relationship) if has_reference else None
    effect = create_expired_effect(reference=chain)
    disposal = create_approved_disposal(target := chain or effect)
    with transaction.atomic():
        record_contradiction(repository.lock_effect(effect.id), ContradictionType.ABSENT_AFTER_ALL)

    dispose_of_approved()

    assert disposal.items.get().fate == "changed"
    assert [row["Why"] for row in compliance.export(LIST_URLS["blocked"])] == [
        "Unreviewed contradiction"
    ]
    with pytest.raises(Problem, match="is blocked"):
        create_disposal(target)
    review_contradictions(effect.id, actor=SUPPORT_1, reason="The customer resubscribed.")
    dispose_of_targets(target)
    assert not Effect.objects.exists()
    assert not ExecutionReference.objects.exists()


@pytest.fixture
def variants(shipper, billing):
    """Effects on two case variants of a subject, which a lifted hold covered in every case."""
    hold = hold_subject("ab", "Erika complained.")
    billing.install(case_sensitive=True, retention="P0D")
    ids = [propose_cancel(shipper, name)["id"] for name in ("AB", "ab")]
    lift_test_hold(hold)
    return [Effect.objects.get(id=id) for id in ids]


def list_reasons():
    reasons = AuditReason.objects.filter(entry__target_type="subject")
    return sorted(reasons.values_list("text", flat=True))


def test_erasing_a_case_variant_erases_the_reasons_of_a_hold_on_every_case(variants, approver):
    request_erasure(variants[0].id, actor=COMPLIANCE_1, reason="Asked.")
    url = get_object_url(Erasure.objects.get())
    assert "Erika complained." in approver.read(url).split("What will go")[1].split("will stay")[0]

    approver.submit(f"{url}do/approve/")

    assert list_reasons() == []
    assert list(Effect.objects.filter(erased_at=None)) == variants[1:]
    assert_intact()


def test_approver_can_keep_a_reason_about_another_case_variant(variants):
    entry_id = str(LegalHold.objects.get().placing_id)
    erasure = request_erasure(variants[0].id, actor=COMPLIANCE_1, reason="Asked.")

    approve_erasure(erasure.id, actor=COMPLIANCE_2, keep_ids=[entry_id])

    assert list_reasons() == ["Erika complained."]
    erase_subject(variants[0])
    assert list_reasons() == [], "a second request finds the folded key without the subject's text"
    assert_intact()


def test_disposing_of_the_last_case_variant_deletes_those_reasons(variants):
    dispose_of_targets(variants[0])
    assert "Erika complained." in list_reasons()

    dispose_of_targets(variants[1])

    assert list_reasons() == []
    assert_intact()


def test_hold_on_every_case_blocks_erasing_a_variant_without_effects(billing, compliance):
    hold = hold_subject("ab")
    billing.install(case_sensitive=True)

    page_html = compliance.submit(
        FORM_URLS["request-erasure"], target="subscription:AB", reason="x"
    )

    assert "A legal hold covers it." in page_html
    assert list_named_holds(page_html) == {str(hold.id)}
