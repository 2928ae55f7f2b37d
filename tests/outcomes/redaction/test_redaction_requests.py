"""Requesting, deciding and revealing a redaction, through the API and the services."""

import pytest
from django.db import IntegrityError

from broker.core.models import AuditEntry
from broker.core.problems import Problem
from outcomes.models import RedactedVersion, Redaction
from outcomes.redaction_selectors import plan_redaction
from outcomes.services import redactions
from outcomes.services.references import add_note
from tests.support.evidence import assert_intact
from tests.support.outcomes import OutcomeFactory, build_correction
from tests.support.partner import get_error_summary
from tests.support.redactions import (
    DESCRIPTION_POINTER,
    NAME,
    build_deviations,
    contains_name,
    create_named_chain,
    redact_record,
)
from tests.support.retention import COMPLIANCE_1, COMPLIANCE_2, create_hold

HIDDEN = "[redacted]"


@pytest.fixture
def chain(relationship, shipper, carrier):
    return create_named_chain(shipper)


def post_request(partner, record, *pointers, reason="It names a customer."):
    path = f"/execution-outcomes/{record['id']}/redactions"
    return partner.post(path, {"pointers": pointers, "reason": reason})


def get_record(partner, record):
    return partner.get(f"/execution-outcomes/{record['id']}").json()


def test_approval_hides_the_text_in_the_whole_chain_and_nothing_else(chain, shipper, carrier):
    create_hold("reference", str(chain.reference.id))
    before = get_record(shipper, chain.first)
    response = post_request(carrier, chain.first, DESCRIPTION_POINTER)
    assert (response.status_code, response.json()["status"]) == (201, "pending")
    assert get_record(shipper, chain.first) == before

    assert redactions.approve_redaction(response.json()["id"], actor=COMPLIANCE_1)

    first, head = get_record(shipper, chain.first), get_record(shipper, chain.head)
    assert first.pop("redaction")["pointers"] == [
        "/externalExecutionRefs/0/id",
        DESCRIPTION_POINTER,
        f"/routeObservations/{HIDDEN}",
    ]
    assert first == before | build_deviations(HIDDEN) | {
        "salt": first["salt"],
        "externalExecutionRefs": [
            {"namespace": "pod", "id": HIDDEN},
            {"namespace": "pod", "id": "P-88"},
        ],
        "routeObservations": {HIDDEN: HIDDEN, "distanceKm": 412.5},
    }
    assert head["extensions"] == {"com.tms": {"contacts": [{"who": HIDDEN}], "dock": 4}}
    assert (head["correctionReason"], head["correctionReasonCode"]) == (HIDDEN, HIDDEN)
    [request] = shipper.list(response.headers["Location"])
    assert (request["status"], request["decidedAt"]) == (
        "approved",
        head["redaction"]["redactedAt"],
    )
    cleaned = {name: first[name] for name in chain.submission.keys() - {"resourceVersion"}}
    assert shipper.submit(chain.submission | cleaned).status_code == 200
    assert shipper.correct(head["id"], build_correction(**build_deviations(HIDDEN))).is_success
    assert_intact()


def test_request_is_refused_unless_every_pointer_is_redactable(chain, shipper, outsider):
    pointers = [
        *("", "status", "/status", "/id", "/actualTimeRange/start", "/submittedBy", "/supersedes"),
        *("/deduplicationKey", "/digest", "/operationalDeviations", "/operationalDeviations/0"),
        *("/operationalDeviations/1/code", "/operationalDeviations/00/code", "/routeObservations"),
        *(f"/extensions/{NAME}", "/correctionReason/0"),
    ]
    standard_code = OutcomeFactory(
        corrects=chain.reference.outcomes.get(sequence=2), correctionReasonCode="dispute-resolved"
    )

    response = post_request(shipper, chain.head, *pointers, DESCRIPTION_POINTER)

    expected = [f"/pointers/{index}" for index in range(len(pointers))]
    assert get_error_summary(response) == (422, "validation-failed", *expected)
    assert not contains_name(response.text)
    for record, pointers, reason, expected in [
        ({"id": standard_code.id}, ["/correctionReasonCode"], "Why", "/pointers/0"),
        (chain.head, [], "Why", "/pointers"),
        (chain.head, [DESCRIPTION_POINTER], " ", "/reason"),
    ]:
        response = post_request(shipper, record, *pointers, reason=reason)
        assert get_error_summary(response) == (422, "validation-failed", expected)
    assert get_error_summary(post_request(outsider, chain.head, "/x")) == (404, "not-found")
    assert not Redaction.objects.exists()


def test_requester_cannot_approve_and_a_decision_is_final(chain, shipper, monkeypatch):
    request = redactions.request_redaction(
        chain.first["id"], [DESCRIPTION_POINTER], actor=COMPLIANCE_1, reason="Personal."
    )
    row = Redaction.objects.filter(id=request.id)
    approval = {"status": "approved", "decided_at": request.requested_at, "hidden_texts": []}

    for actor in (COMPLIANCE_1, shipper.caller.actor):
        with pytest.raises(Problem) as raised:
            redactions.approve_redaction(request.id, actor=actor)
        assert raised.value.code == "second-person-required"
        with pytest.raises(IntegrityError):
            row.update(**approval, decided_by=str(actor))
    assert redactions.decline_redaction(request.id, actor=COMPLIANCE_1, reason="A company.")
    assert not redactions.approve_redaction(request.id, actor=COMPLIANCE_2)
    with pytest.raises(IntegrityError):
        row.update(status="approved", decided_by=str(COMPLIANCE_2))

    assert contains_name(str(get_record(shipper, chain.first)))
    path = f"/execution-outcomes/{chain.first['id']}/redactions"
    assert [item["status"] for item in shipper.list(path)] == ["declined"]
    monkeypatch.setattr(redactions, "MAX_PENDING_PER_RECORD", 1)
    responses = [post_request(shipper, chain.first, DESCRIPTION_POINTER, reason=r) for r in "aab"]
    assert [response.status_code for response in responses] == [201, 200, 422]
    assert_intact()


def test_later_redaction_adds_to_the_earlier_and_hides_a_key_in_its_pointers(shipper, reference):
    observations = {"stops": {NAME: {"note": "555 0100"}}, "pin": 73519024, "dock": 4}
    record = {"id": OutcomeFactory(reference=reference, routeObservations=observations).id}
    note_pointer = f"/routeObservations/stops/{NAME}/note"
    redact_record(record["id"], note_pointer, "/routeObservations/pin")
    assert note_pointer in get_record(shipper, record)["redaction"]["pointers"]
    assert post_request(shipper, record, note_pointer).status_code == 422
    pending = post_request(shipper, record, f"/routeObservations/stops/{NAME}").json()

    redact_record(record["id"], "/routeObservations/stops")
    assert redactions.approve_redaction(pending["id"], actor=COMPLIANCE_1)

    served = get_record(shipper, record)
    assert served["routeObservations"] == {"stops": HIDDEN, "pin": HIDDEN, "dock": 4}
    assert served["redaction"]["pointers"] == ["/routeObservations/pin", "/routeObservations/stops"]
    assert not contains_name(shipper.get(f"/execution-outcomes/{record['id']}/redactions").text)
    assert RedactedVersion.objects.count() == 2
    assert_intact()


def test_kept_occurrence_stays_visible_and_may_be_sent_again(shipper, reference):
    kept = OutcomeFactory(reference=reference, routeObservations={"via": "Paris"})
    named = OutcomeFactory(reference=reference, routeObservations={"by": "Paris", "to": "Parisian"})
    request = redactions.request_redaction(
        named.id, ["/routeObservations/by"], actor=COMPLIANCE_1, reason="A first name."
    )
    [occurrence] = plan_redaction(request).repeated

    redactions.approve_redaction(request.id, actor=COMPLIANCE_2, keep_ids=[occurrence.id])

    assert "redaction" not in get_record(shipper, {"id": kept.id})
    assert get_record(shipper, {"id": named.id})["routeObservations"]["by"] == HIDDEN
    OutcomeFactory(reference=reference, routeObservations={"via": "Paris"})


def test_reveal_is_audited_and_staff_text_cannot_quote_the_hidden_text(chain):
    redact_record(chain.first["id"])

    for write in (
        lambda: redactions.reveal_original(chain.first["id"], actor=COMPLIANCE_1, reason=" "),
        lambda: redactions.reveal_original(chain.first["id"], actor=COMPLIANCE_1, reason=NAME),
        lambda: add_note(chain.reference.id, f"Rang {NAME}.", seen_sequence=2, by=COMPLIANCE_1),
    ):
        with pytest.raises(Problem):
            write()
    original = redactions.reveal_original(chain.first["id"], actor=COMPLIANCE_1, reason="Claim 7.")

    assert f"Left with {NAME}." in original.document
    assert NAME in original.external_refs
    entry = AuditEntry.objects.get(action="redaction.reveal")
    assert (entry.actor, entry.reason.text) == (str(COMPLIANCE_1), "Claim 7.")


def test_page_is_limited_by_the_size_of_the_redacted_records(shipper, reference, monkeypatch):
    for module in ("broker.api.pagination", "outcomes.api.views"):
        monkeypatch.setattr(f"{module}.MAX_PAGE_BYTES", 10_000)
    fields = build_deviations("word " * 4000)
    ids = [str(OutcomeFactory(reference=reference, **fields).id) for _ in range(4)]

    redact_record(ids[0])

    for path in ("/execution-outcomes", f"/execution-references/{reference.id}/outcomes"):
        assert [record["id"] for record in shipper.list(path)] == ids


def test_short_value_is_hidden_only_where_another_record_copied_it(shipper, reference):
    values = [{"pin": 4711, "km": 4711}] * 2 + [{"pin": 12}]
    ids = [OutcomeFactory(reference=reference, routeObservations=value).id for value in values]

    redact_record(ids[0], "/routeObservations/pin")

    served = [get_record(shipper, {"id": id})["routeObservations"] for id in ids]
    assert served == [{"pin": HIDDEN, "km": 4711}] * 2 + [{"pin": 12}]
