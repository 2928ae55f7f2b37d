import logging

import pytest

from outcomes.models import ExecutionOutcome
from tests.support.outcomes import OutcomeFactory, build_correction, build_submission
from tests.support.partner import get_error_summary

EMAIL = "dock@example.com"


@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        ({"correctionReason": f"Ask {EMAIL}"}, "/correctionReason"),
        ({"correctionReasonCode": EMAIL}, "/correctionReasonCode"),
        ({"operationalDeviations": [{"code": EMAIL}]}, "/operationalDeviations/0/code"),
        (
            {"operationalDeviations": [{"code": "late", "description": EMAIL}]},
            "/operationalDeviations/0/description",
        ),
        ({"routeObservations": {"stops": [[EMAIL]]}}, "/routeObservations/stops/0/0"),
        ({"capacityUtilizationObservations": {EMAIL: 1}}, "/capacityUtilizationObservations"),
        ({"extensions": {"tms.v2": {EMAIL: {"a": EMAIL}}}}, "/extensions/tms.v2"),
        ({"extensions": {"tms.v2": {"unit_price": 4}}}, "/extensions/tms.v2/unit_price"),
    ],
)
def test_rejected_value_is_in_no_response_log_or_table(reference, shipper, caplog, fields, pointer):
    head = OutcomeFactory(reference=reference)
    caplog.set_level(logging.DEBUG)

    response = shipper.correct(head.id, build_correction(**fields))

    assert set(get_error_summary(response)) == {422, "sensitive-data", pointer}
    assert EMAIL not in response.text + caplog.text
    assert ExecutionOutcome.objects.count() == 1


def test_ids_keys_and_external_references_are_not_checked(reference, shipper):
    refs = [{"namespace": "price", "id": "4111111111111111"}]

    response = shipper.submit(
        build_submission(reference, deduplicationKey=EMAIL, externalExecutionRefs=refs)
    )

    assert response.status_code == 201


def test_relationship_discloses_one_category_and_no_other(relationship, reference, shipper):
    relationship.disclose = ["price"]
    relationship.save(update_fields=["disclose"])
    many_prices = {"legs": [{"price": "EUR 12.50"}] * 2000}

    with_address = build_submission(reference, routeObservations=many_prices | {"street": "x"})

    assert get_error_summary(shipper.submit(with_address))[1:] == (
        "sensitive-data",
        "/routeObservations/street",
    )
    assert (
        shipper.submit(build_submission(reference, routeObservations=many_prices)).status_code
        == 201
    )


def test_replay_succeeds_after_the_disclosure_is_removed(relationship, reference, shipper):
    relationship.disclose = ["price"]
    relationship.save(update_fields=["disclose"])
    shipper.submit(body := build_submission(reference, routeObservations={"price": 1}))
    relationship.disclose = []
    relationship.save(update_fields=["disclose"])

    assert shipper.submit(body).status_code == 200
