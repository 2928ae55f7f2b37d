"""Which other values a redaction covers, and which later writes it refuses."""

import re

import pytest

from broker.core.problems import Problem
from broker.retention.services.holds import lift_hold
from outcomes.rules.redaction.matching import TextMatcher
from tests.support.outcomes import OutcomeFactory
from tests.support.partner import get_error_summary
from tests.support.redactions import (
    NAME,
    build_deviations,
    contains_name,
    redact_record,
)
from tests.support.retention import COMPLIANCE_1, create_hold

SENTENCE = "left with ann (0171-5550142, ann@example.com) 王伟 on 2026-03-02 at gate 4"


def post_confirmation(partner, outcome_id, status, reason):
    body = {"status": status, "observedOutcomeVersion": 1, "deduplicationKey": "c"}
    path = f"/execution-outcomes/{outcome_id}/confirmations"
    return partner.post(path, body | {"reason": reason})


def test_phone_email_and_cjk_name_are_parts_of_a_sentence():
    parts = ["0171-5550142", "01715550142", "(0171) 555 01 42", "Ann@example.com", "王伟"]
    others = ["gate", "4", "2026-03-02", "0171-555014", "王", "bob@example.com", ""]

    assert [*filter(TextMatcher([SENTENCE]).is_part, parts + others)] == parts


def test_phone_matches_with_any_separators_but_not_inside_a_longer_number():
    matches = ["01715550142", "Ring 0171/555 01 42, 3 times"]
    others = ["901715550142", "0171 kg and 5550142"]

    assert [*filter(TextMatcher(["0171-5550142"]).is_in, matches + others)] == matches


def test_approver_lets_the_other_party_use_a_harmless_word(reference, shipper, carrier, compliance):
    extensions = {"com.tms": {"who": NAME, "state": "delivered"}}
    id = OutcomeFactory(reference=reference, extensions=extensions).id
    body = {"pointers": ["/extensions"], "reason": "It names a customer."}
    request = shipper.post(f"/execution-outcomes/{id}/redactions", body).json()
    url = f"/admin/outcomes/redaction/{request['id']}/do/approve/"
    choices = re.findall(r'name="allow" value="(\w+)"[^>]*>\s*([^<]+)', compliance.read(url))
    assert [label.strip() for _, label in choices] == ["delivered", NAME.lower()]

    compliance.submit(url, allow=[choices[0][0]])

    refused = post_confirmation(carrier, id, "disputed", f"Never delivered to {NAME}.")
    assert get_error_summary(refused) == (422, "sensitive-data", "/reason")
    accepted = post_confirmation(carrier, id, "disputed", "Never delivered.")
    assert (accepted.status_code, accepted.json()["extensions"]) == (201, {})


def test_reason_code_of_a_confirmation_is_never_redacted(reference, shipper):
    id = OutcomeFactory(reference=reference, **build_deviations("Confirmed")).id
    head_id = post_confirmation(shipper, id, "confirmed", None).json()["id"]

    redact_record(id)

    head = shipper.get(f"/execution-outcomes/{head_id}").json()
    assert head["correctionReasonCode"] == "participant-confirmed"


def test_reason_for_a_hold_on_the_chain_cannot_quote_the_hidden_text(reference, compliance):
    redact_record(OutcomeFactory(reference=reference, **build_deviations(NAME)).id)
    url = f"/admin/outcomes/executionreference/{reference.id}/"

    assert "repeats text that was redacted" in compliance.submit(f"{url}do/hold/", reason=NAME)
    hold = create_hold("reference", str(reference.id))
    with pytest.raises(Problem):
        lift_hold(hold.id, actor=COMPLIANCE_1, reason=f"{NAME} withdrew.")
    assert not contains_name(compliance.read(url))
