import json

from broker.core import feed
from broker.core.models import AuditEntry, Event
from broker.retention.models import LegalHold
from reconciliation.admin.formatting import get_subject_url
from tests.portal.fixtures import create_disputed_chain, get_object_url
from tests.support.effects import EffectFactory
from tests.support.outcomes import OutcomeFactory, ReferenceFactory

SEARCH_URL = "/admin/search/"


def search_for(member, text):
    response = member.get(SEARCH_URL, {"q": text})
    return (
        [response.url]
        if response.status_code == 302
        else [hit.url for hit in response.context["hits"]]
    )


def test_any_identifier_leads_to_its_record_however_it_was_pasted(compliance):
    head = create_disputed_chain()
    delivered = head.reference.outcomes.get(sequence=2)
    effect = EffectFactory(
        subscription="sub-381", deduplication_key="Straße 7", outcome="DISPROVED", decided=True
    )
    feed.assign_all_positions()
    entry = AuditEntry.objects.get(action="effect.decide")
    queries_by_record = {
        effect: [
            "STRASSE 7",
            str(effect.id).upper(),
            f"https://broker.example.com{get_object_url(effect)}",
            effect.results.get().id,
        ],
        head.reference: ["LOAD-7", "ship-2044", " TMS:ship-2044 ", head.reference_id],
        head: [head.id],
        delivered: ["Delivered", "pod:pod-88"],
        entry: [entry.id],
        **{event: [json.loads(event.document)["id"]] for event in Event.objects.all()},
    }

    for record, texts in queries_by_record.items():
        for text in texts:
            assert search_for(compliance, text) == [get_object_url(record)], text
    for text in (
        "sub-381",
        "\u00a0SUB-381\n",
        "Subscription:Sub-381",
        "subscription: sub-381",
        "“sub\u2011381”.",
        "\u200bsub-381",
        "sub 381",
    ):
        assert search_for(compliance, text) == [get_subject_url(effect)], text
    assert search_for(compliance, "%") == search_for(compliance, "") == []


def test_a_namespace_is_never_ignored(compliance):
    tms, erp = (
        ReferenceFactory(external_refs=[{"namespace": name, "id": "7"}])
        for name in ("tms", "urn:Érp")
    )
    OutcomeFactory(deduplicationKey="7")

    assert len(search_for(compliance, "7")) == 3
    assert (
        search_for(compliance, "tms:7")
        == search_for(compliance, "TMS : 7")
        == [get_object_url(tms)]
    )
    assert search_for(compliance, "URN:éRP:7") == [get_object_url(erp)]
    assert search_for(compliance, "wms:7") == []


def test_a_hold_is_not_placed_on_the_same_id_in_another_namespace(compliance):
    ReferenceFactory(external_refs=[{"namespace": "tms", "id": "7"}])
    hold = {"kind": "reference", "reason": "A claim was filed."}

    response = compliance.post("/admin/do/place-hold/", hold | {"target": "erp:7"})

    assert "No reference matches this." in response.text
    assert not LegalHold.objects.exists()
    compliance.post("/admin/do/place-hold/", hold | {"target": "TMS:7"})
    assert LegalHold.objects.count() == 1


def test_unresolved_effect_ranks_first_in_truncated_results(support):
    unknown = EffectFactory(deduplication_key="cancel")
    for count in range(1, 28):
        EffectFactory(blocked_by=unknown, deduplication_key="cancel" + " " * count)

    assert search_for(support, "cancel")[0] == get_object_url(unknown)
    assert "Some of the many" in support.read(SEARCH_URL, q="cancel")


def test_search_finds_only_what_the_role_may_open(support, administrator, shipper):
    effect = EffectFactory()

    assert search_for(administrator, "Shipper") == ["/admin/core/organization/shipper/"]
    assert search_for(administrator, effect.id) == search_for(support, "shipper") == []
    assert search_for(support, AuditEntry.objects.first().id) == []


def test_invalid_input_is_rejected_with_a_message(support):
    for text, expected_message in (("a\0b", "NUL"), ("x" * 3000, "2,000 characters")):
        response = support.get(SEARCH_URL, {"q": text})
        assert (response.status_code, expected_message in response.text) == (400, True)
    assert support.get(f"{SEARCH_URL}?q=%ED%A0%80").status_code == 200
    assert support.get("/admin/reconciliation/effect/a%00b/").status_code == 404
    assert "valid choice" in support.read("/admin/reconciliation/effect/", action="a\0b")
