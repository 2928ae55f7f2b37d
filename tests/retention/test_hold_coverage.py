"""The page, the service and the triggers agree on what a legal hold covers."""

import pytest
from django.db import IntegrityError, transaction
from playwright.sync_api import expect

from broker.core.models import AuditReason
from broker.core.problems import Problem
from broker.retention.models import LegalHold
from reconciliation.models import EffectDetails
from reconciliation.services.erasure import erase_details
from tests.portal.fixtures import get_object_url
from tests.retention.fixtures import FORM_URLS
from tests.support.effects import EffectFactory
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    tamper_with_rows,
)
from tests.support.retention import (
    create_expired_chain,
    create_hold,
    dispose_of_targets,
    erase_subject,
    lift_test_hold,
)


@pytest.fixture
def effects_on_one_chain(relationship):
    chain = create_expired_chain(relationship)
    return [EffectFactory(outcome="COMMITTED", reference=chain) for _ in range(2)]


def test_hold_on_one_subject_refuses_erasure_of_another_on_its_chain(
    effects_on_one_chain, compliance, new_page
):
    held_effect, other_effect = effects_on_one_chain
    legal_hold = create_hold("subject", held_effect.subject_id)
    page = new_page(compliance)

    page.goto(get_object_url(other_effect))
    expect(page.get_by_role("link", name="Hold on the subject")).to_be_visible()
    assert "A legal hold covers this, so it cannot" in page.content()
    page.get_by_role("link", name="Request erasure").click()
    page.get_by_label("Reason").fill("The customer asked.")
    page.get_by_role("button", name="Request erasure").click()

    expect(page.get_by_role("alert")).to_contain_text("A legal hold covers it.")
    lift_test_hold(legal_hold)
    erase_subject(other_effect)
    assert [details.effect for details in EffectDetails.objects.all()] == [held_effect]


def test_trigger_refuses_erasure_of_another_subject_on_a_held_chain(effects_on_one_chain):
    held_effect, other_effect = effects_on_one_chain
    create_hold("subject", held_effect.subject_id)

    with pytest.raises(IntegrityError, match="legal hold"), transaction.atomic():
        erase_details([other_effect.id])


def test_hold_on_subject_without_effects_covers_later_effects(compliance, new_page):
    page = new_page(compliance)
    page.goto(FORM_URLS["place-hold"])
    page.get_by_label("Effect subject").check()
    page.get_by_label("Which one").fill(" Subscription:SUB-900 ")
    page.get_by_label("Reason").fill("A complaint is expected.")
    page.get_by_role("button", name="Place a hold").click()

    expect(page.get_by_role("heading", level=1)).to_have_text("Hold on Subscription:SUB-900")
    expect(page.get_by_text("No effect has this subject")).to_be_visible()
    effect = EffectFactory(outcome="COMMITTED", subscription="sub-900")
    with pytest.raises(Problem, match="A legal hold"):
        erase_subject(effect)
    page.reload()
    expect(page.get_by_text("No effect has this subject")).to_have_count(0)
    assert_intact()


def test_reason_of_hold_on_subject_without_effects_is_protected(relationship, compliance):
    compliance.submit(FORM_URLS["place-hold"], kind="subject", target="order:7", reason="In court.")
    entry_id = LegalHold.objects.get().placing_id
    dispose_of_targets(create_expired_chain(relationship))

    with pytest.raises(IntegrityError, match="Only erasure or disposal"):
        AuditReason.objects.filter(entry=entry_id).delete()
    tamper_with_rows("DELETE FROM audit_reason WHERE entry_id = %s", entry_id)
    assert contains_all_terms(find_violations(), entry_id, "reason was removed")


def test_hold_on_ambiguous_subject_is_refused(compliance):
    for index, organization_id in enumerate(["shipper", "carrier"]):
        EffectFactory(
            organization_id=organization_id, deduplication_key="k-1", subscription=f"sub-{index}"
        )

    html = compliance.submit(
        FORM_URLS["place-hold"], kind="subject", target="k-1", reason="In court."
    )

    assert "More than one subject matches" in html
    assert not LegalHold.objects.exists()
