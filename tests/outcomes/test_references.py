from datetime import UTC, datetime

import pytest

from broker.core.services.partners import add_relationship
from outcomes.models import ExecutionReference
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.partner import SETUP_ACTOR, get_error_summary

PATH = "/execution-references"


def build_body(**fields):
    return {
        "partnerRelationshipId": "haulage",
        "participatingOrganizationIds": ["shipper", "carrier"],
        "deduplicationKey": "order-1",
    } | fields


def test_new_reference_starts_created_at_version_one(relationship, shipper, carrier):
    refs = [{"namespace": "tms", "id": "S-1"}]

    response = shipper.post(PATH, build_body(externalRefs=refs))

    created = response.json()
    assert (response.status_code, response.headers["Location"]) == (201, f"{PATH}/{created['id']}")
    assert carrier.get(response.headers["Location"]).json() == created
    assert created == {
        "id": created["id"],
        "partnerRelationshipId": "haulage",
        "participatingOrganizationIds": ["shipper", "carrier"],
        "exchangeId": None,
        "externalRefs": refs,
        "status": "created",
        "resourceVersion": 1,
        "headOutcomeId": None,
        "retentionPolicyRef": "P7Y",
        "createdAt": created["createdAt"],
    }


def test_key_is_unique_for_each_calling_organization(relationship, shipper, carrier):
    first = shipper.post(PATH, build_body())
    replay = shipper.post(PATH, build_body(externalRefs=None))
    other_content = shipper.post(PATH, build_body(participatingOrganizationIds=["shipper"]))
    other_caller = carrier.post(PATH, build_body())

    assert (replay.status_code, replay.json()) == (200, first.json())
    assert replay.headers["Idempotent-Replayed"] == "true"
    assert get_error_summary(other_content) == (409, "idempotency-conflict", "/deduplicationKey")
    assert other_caller.status_code == 201
    assert ExecutionReference.objects.count() == 2


def test_replay_succeeds_after_a_member_is_removed(relationship, shipper):
    first = shipper.post(PATH, build_body())
    relationship.organizations.remove("carrier")

    assert shipper.post(PATH, build_body()).json() == first.json()


@pytest.mark.parametrize(
    ("participants", "pointer"),
    [
        (["carrier"], "/participatingOrganizationIds"),
        (["shipper", "outsider"], "/participatingOrganizationIds/1"),
        (["shipper", "nobody"], "/participatingOrganizationIds/1"),
        (["shipper", "shipper"], "/participatingOrganizationIds"),
        ([], "/participatingOrganizationIds"),
    ],
)
def test_participants_are_the_caller_and_its_partners(
    relationship, shipper, outsider, participants, pointer
):
    response = shipper.post(PATH, build_body(participatingOrganizationIds=participants))

    assert get_error_summary(response) == (422, "validation-failed", pointer)
    assert not ExecutionReference.objects.exists()


def test_foreign_relationship_is_indistinguishable_from_a_missing_one(relationship, outsider):
    response = outsider.post(PATH, build_body())

    assert get_error_summary(response) == (404, "not-found")
    assert response.json() == outsider.post(PATH, build_body(partnerRelationshipId="none")).json()


def test_batch_results_match_those_of_single_requests(relationship, shipper):
    items = [
        build_body(participatingOrganizationIds=["carrier"]),
        build_body(),
        build_body(),
        build_body(participatingOrganizationIds=["shipper"]),
        "text",
        build_body(deduplicationKey="order-2"),
    ]

    results = shipper.post(f"{PATH}/batch", {"items": items}).json()["items"]

    assert [result["status"] for result in results] == [422, 201, 200, 409, 422, 201]
    assert shipper.list(PATH) == [results[1]["reference"], results[5]["reference"]]


def test_list_filters(reference, shipper, carrier):
    other = add_relationship("storage", organization_ids=["shipper", "carrier"], by=SETUP_ACTOR)
    old = ReferenceFactory(
        relationship=other,
        external_refs=[{"namespace": "urn:tms", "id": "S:1"}],
        at=datetime(2020, 1, 1, tzinfo=UTC),
    )
    OutcomeFactory(reference=reference)

    def list_ids(**query):
        return [item["id"] for item in shipper.list(PATH, **query)]

    old_id, new_id = str(old.id), str(reference.id)
    assert list_ids() == [old_id, new_id]
    assert list_ids(status="linked") == [new_id]
    assert list_ids(partnerRelationshipId="storage") == [old_id]
    assert list_ids(externalRef="urn:tms:S:1") == [old_id]
    assert list_ids(externalRef="urn:tms:s:1") == []
    assert list_ids(createdAfter="2020-01-01T00:00:00Z") == [new_id]
    assert list_ids(createdAfter="2019-12-31T23:59:59.999999Z") == [old_id, new_id]
    assert list_ids(createdBefore="2020-01-01T00:00:00Z") == []
    assert list_ids(createdBefore="2020-01-01T01:00:00.000001+01:00") == [old_id]
