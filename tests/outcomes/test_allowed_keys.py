"""A relationship's allowed keys, from the command and the portal to a submission."""

import json
from io import StringIO

import pytest
from django.core.management import call_command

from broker.core.models import AuditEntry, PartnerRelationship
from broker.core.problems import Problem
from outcomes.rules import minimisation
from tests.support.outcomes import build_submission
from tests.support.partner import get_error_summary

EMAIL_REFS = [{"namespace": "booker", "id": "dock@example.com"}]


def change_allowed_keys(administrator, relationship, text):
    return administrator.submit(
        f"/admin/core/partnerrelationship/{relationship.id}/do/change/",
        organizations="carrier, shipper",
        completion="head",
        allowed_keys=text,
        reason="Agreed in the contract.",
    )


def build_reference(relationship, **fields):
    return {
        "partnerRelationshipId": relationship.id,
        "participatingOrganizationIds": ["shipper", "carrier"],
        "deduplicationKey": "load-1",
    } | fields


def test_portal_allows_a_key_without_its_category(administrator, relationship, reference, shipper):
    body = build_submission(reference, routeObservations={"cod_amount": 12})
    assert shipper.submit(body).status_code == 422
    assert "is not a key" in change_allowed_keys(administrator, relationship, "/extensions/a")

    change_allowed_keys(administrator, relationship, "signedBy,\r\ncodAmount signedBy")

    with_price = body | {"routeObservations": {"cod_amount": 12, "price": 12}}
    assert get_error_summary(shipper.submit(with_price))[2:] == ("/routeObservations/price",)
    draft = body | {"executionReferenceId": None, "partnerRelationshipId": relationship.id}
    assert shipper.post("/execution-outcomes?dryRun=true", draft).is_success
    assert shipper.submit(body).status_code == 201
    assert shipper.list("/partner-relationships")[0]["allowedKeys"] == ["codAmount", "signedBy"]
    details = json.loads(AuditEntry.objects.get(action="relationship.changed").details)
    assert details["allowedKeys"] == ["codAmount", "signedBy"]
    assert details["before"]["allowedKeys"] == []


def test_command_stores_allowed_keys_and_rejects_a_wildcard(shipper):
    arguments = "add_relationship", "north", "--organizations", "shipper", "--allow-keys"
    with pytest.raises(Problem, match=r"cod\* is not a key"):
        call_command(*arguments, "cod*")

    call_command(*arguments, "signedBy,", "codAmount", stdout=StringIO())

    assert PartnerRelationship.objects.get().allowed_keys == ["codAmount", "signedBy"]


def test_email_as_an_external_reference_needs_its_namespace_allowed(
    relationship, reference, shipper
):
    submission = build_submission(reference, externalExecutionRefs=EMAIL_REFS)
    new_reference = build_reference(relationship, externalRefs=EMAIL_REFS)

    assert get_error_summary(shipper.submit(submission))[1:] == (
        "sensitive-data",
        "/externalExecutionRefs/0/id",
    )
    assert get_error_summary(shipper.post("/execution-references", new_reference))[1:] == (
        "sensitive-data",
        "/externalRefs/0/id",
    )

    PartnerRelationship.objects.update(allowed_keys=["booker"])

    assert shipper.submit(submission).status_code == 201
    assert shipper.post("/execution-references", new_reference).status_code == 201


def test_what_an_earlier_filter_accepted_is_replayed(relationship, reference, shipper, monkeypatch):
    submission = build_submission(reference, routeObservations={"signedBy": "A. Sample"})
    new_reference = build_reference(relationship, externalRefs=EMAIL_REFS)
    requests = ("/execution-outcomes", submission), ("/execution-references", new_reference)
    with monkeypatch.context() as patch:
        patch.setattr(minimisation, "find_sensitive_data", lambda _body: [])
        assert [shipper.post(*request).status_code for request in requests] == [201, 201]

    for path, body in requests:
        assert shipper.post(path, body).status_code == 200
        assert shipper.post(path, body | {"deduplicationKey": "other"}).status_code == 422
    assert shipper.submit_batch(submission)[0]["status"] == 200
