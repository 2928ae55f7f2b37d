"""An effect's `externalRefs`, and the filters of `GET /effects` by reference, reason and time."""

from datetime import timedelta

import pytest

from broker.core.timestamps import format_time
from broker.retention.erasure_scope import ErasureScope
from reconciliation import effects, integrity
from reconciliation.models import Effect
from tests.support.database import disable_triggers
from tests.support.effects import CANCEL, EffectFactory, build_cancel_body, propose_cancel
from tests.support.partner import get_error_summary
from tests.support.retention import erase_subject

TICKET = {"namespace": "helpdesk", "id": "T-5512"}
CUSTOMER = {"namespace": "crm", "id": "<b>ana@example.com"}


def list_ids(partner, **query):
    return [effect["id"] for effect in partner.list("/effects", **query)]


def test_refs_find_the_effect_until_it_is_erased(billing, shipper, carrier, support):
    effect = propose_cancel(shipper, externalRefs=[TICKET, CUSTOMER])
    foreign = effects.propose(
        carrier.caller, action="misspelt", input={}, deduplication_key="k", external_refs=[TICKET]
    )
    assert propose_cancel(shipper, "sub-2")["externalRefs"] == []
    stored, url = Effect.objects.get(id=effect["id"]), f"/effects/{effect['id']}"

    assert effect["externalRefs"] == [TICKET, CUSTOMER]
    assert shipper.get(url).json() == effect
    assert list_ids(shipper, externalRef="helpdesk:T-5512") == [effect["id"]]
    assert list_ids(carrier, externalRef="helpdesk:T-5512") == [foreign.id]
    assert list_ids(shipper, externalRef="crm:T-5512") == []
    for text in (" t-5512 ", "Helpdesk: t-5512"):
        assert {str(row.id) for row in Effect.objects.search(text)} == {effect["id"], foreign.id}
    assert effect["id"] in support.get("/admin/search/?q=T-5512").text
    page = support.get(f"/admin/reconciliation/effect/{effect['id']}/").text
    assert "crm:&lt;b&gt;ana@example.com" in page

    erase_subject(stored)

    assert shipper.get(url).json()["externalRefs"] == []
    assert list_ids(shipper, externalRef="helpdesk:T-5512") == []
    assert not Effect.objects.search(CUSTOMER["id"])
    assert list(integrity.find_violations([effect["id"], foreign.id])) == []


def test_erasure_preview_lists_a_refused_proposal_whose_ref_mentions_the_subject(billing, shipper):
    subject_key = EffectFactory(outcome="COMMITTED", subscription="sub-381").subject_id
    refs = [{"namespace": "billing", "id": "SUB-381"}]
    refused = propose_cancel(shipper, action="misspelt", input={}, externalRefs=refs)

    scope = ErasureScope.for_target("subject", subject_key)

    assert list(map(str, scope.mentioning_proposal_ids)) == [refused["id"]]


def test_replay_needs_the_same_set_of_refs_and_invalid_refs_are_rejected(billing, shipper):
    def propose(key, refs):
        return shipper.post("/effects", build_cancel_body(key, key, externalRefs=refs))

    assert [propose("a", refs).status_code for refs in (None, [], [TICKET])] == [201, 200, 409]
    variants = [TICKET, CUSTOMER], [CUSTOMER, TICKET, TICKET], [TICKET], None
    assert [propose("b", refs).status_code for refs in variants] == [201, 200, 409, 409]
    assert get_error_summary(propose("c", [{"id": "1"}]))[2:] == ("/externalRefs/0/namespace",)
    assert get_error_summary(propose("c", [TICKET] * 101))[2:] == ("/externalRefs",)
    assert get_error_summary(shipper.get("/effects", externalRef="T-1"))[2:] == ("/externalRef",)
    assert len(billing.sent) == 2


@pytest.mark.parametrize(
    "change",
    [
        "external_refs = replace(external_refs, '5512', '5513')",
        "external_refs = NULL, external_ref_terms = NULL",
        "external_refs = '[7'",
        "external_ref_terms = '{}'",
    ],
)
def test_verification_detects_edited_refs(billing, shipper, change):
    effect_id = propose_cancel(shipper, externalRefs=[TICKET])["id"]
    assert list(integrity.find_violations([effect_id])) == []

    with disable_triggers() as cursor:
        cursor.execute(f"UPDATE effect_details SET {change}")

    [(_, message)] = integrity.find_violations([effect_id])
    assert "externalRefs" in message


def test_reason_filter_matches_the_reason_that_the_caller_sees(billing, shipper, carrier):
    EffectFactory(outcome="DISPROVED", subscription="sub-381")
    own, foreign = propose_cancel(shipper), propose_cancel(carrier)
    unknown = EffectFactory(action=CANCEL)

    assert Effect.objects.get(id=foreign["id"]).reason != foreign["reason"] == "unresolved-effect"
    assert list_ids(shipper, reason="decision-required") == [own["id"]]
    assert list_ids(shipper, reason="verifier-unavailable") == [str(unknown.id)]
    assert list_ids(carrier, reason="decision-required") == []
    assert list_ids(carrier, reason="unresolved-effect") == [foreign["id"]]


def test_time_filters_are_exclusive(shipper):
    rows = [EffectFactory(age=timedelta(days=days)) for days in (3, 2, 1)]
    start, end = (format_time(row.submitted_at) for row in rows[::2])

    assert list_ids(shipper, submittedAfter=start, submittedBefore=end) == [str(rows[1].id)]
    reversed_range = shipper.get("/effects", submittedAfter=end, submittedBefore=start)
    assert get_error_summary(reversed_range)[2:] == ("/submittedBefore",)
