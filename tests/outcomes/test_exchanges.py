"""One exchange has one reference, whichever participant sends its `exchangeId` first."""

from functools import partial

import pytest
from django.db import IntegrityError, connection

from broker.core.services.partners import add_relationship
from outcomes.models import DisposedId, ExecutionReference
from outcomes.services.references import create_reference
from tests.support.events import read_feed
from tests.support.evidence import contains_all_terms, find_violations, tamper_with_rows
from tests.support.outcomes import OutcomeFactory, freeze_database_time, generate_key
from tests.support.partner import SETUP_ACTOR, get_error_summary
from tests.support.query_cost import clone_row
from tests.support.races import run_concurrently
from tests.support.retention import EXPIRED_TIMESTAMP, dispose_of_targets

PATH = "/execution-references"
CREATED = "broker.execution-reference.created.v1"


def build_body(exchange_id="BOL-1", key=None, **fields):
    return {
        "partnerRelationshipId": "haulage",
        "participatingOrganizationIds": ["shipper", "carrier"],
        "deduplicationKey": key or generate_key(),
        "exchangeId": exchange_id,
    } | fields


def send_batch(partner, *items):
    results = partner.post(f"{PATH}/batch", {"items": items}).raise_for_status().json()["items"]
    return [(item["status"], item.get("reference", {}).get("exchangeId")) for item in results]


def test_second_participant_gets_the_same_reference(relationship, shipper, carrier, outsider):
    shared, own = {"namespace": "bol", "id": "1"}, {"namespace": "fleet", "id": "T-9"}
    first = shipper.post(PATH, build_body(externalRefs=[shared]))
    reference = first.json()

    same = carrier.post(PATH, build_body(participatingOrganizationIds=["carrier", "shipper"]))
    with_own_ref = carrier.post(PATH, build_body(externalRefs=[shared, own]))

    assert (first.status_code, same.status_code, same.json()) == (201, 200, reference)
    assert with_own_ref.status_code == 200
    assert with_own_ref.json() == reference | {"ignored": ["/externalRefs/1"]}
    assert outsider.post(PATH, build_body()).status_code == 404
    assert carrier.list(PATH, exchangeId="BOL-1") == [reference]
    assert carrier.list(PATH, exchangeId="BOL-2") == outsider.list(PATH, exchangeId="BOL-1") == []
    [event], _ = read_feed(carrier)
    assert (event["type"], event["subject"]) == (CREATED, reference["id"])


def test_exchange_is_scoped_to_its_relationship_and_participants(relationship, shipper, carrier):
    add_relationship("storage", organization_ids=["shipper", "carrier"], by=SETUP_ACTOR)
    only_shipper = build_body(participatingOrganizationIds=["shipper"])
    bodies = build_body(), build_body(partnerRelationshipId="storage"), only_shipper

    assert send_batch(shipper, *bodies) == [(201, "BOL-1")] * 3
    assert carrier.post(PATH, only_shipper).status_code == 422


def test_key_conflict_and_padding_are_rejected(relationship, shipper):
    shipper.post(PATH, build_body("BOL-1", "a"))
    shipper.post(PATH, build_body("BOL-2", "b"))

    for exchange_id in ("BOL-2", "BOL-3", None):
        response = shipper.post(PATH, build_body(exchange_id, "a"))
        assert get_error_summary(response) == (409, "idempotency-conflict", "/deduplicationKey")
    padded = shipper.post(PATH, build_body("BOL-1 "))
    assert get_error_summary(padded) == (422, "validation-failed", "/exchangeId")


def test_batch_gives_the_results_of_separate_requests(relationship, shipper, carrier):
    carrier.post(PATH, build_body("old"))
    pairs = [("old", "a"), ("new", "a"), ("new", "b"), ("other", "b"), ("third", "b"), ("new", "a")]

    results = send_batch(shipper, *(build_body(*pair) for pair in pairs))

    assert results == [
        *((200, "old"), (201, "new"), (200, "new")),
        *((201, "other"), (409, None), (200, "new")),
    ]
    assert len(read_feed(shipper)[0]) == ExecutionReference.objects.count() == 3


def test_racing_batches_in_opposite_orders_share_their_references(relationship, shipper, carrier):
    ids = [f"BOL-{number}" for number in range(20)]
    calls = [
        partial(send_batch, partner, *(build_body(id) for id in order))
        for partner, order in ((shipper, ids), (carrier, ids[::-1]))
    ]
    # The first batch inserts its rows, then waits for this lock in its foreign key check.
    lock = "SELECT FROM partner_relationship WHERE id = 'haulage' FOR UPDATE"

    first, second = run_concurrently(*calls, blocked_on=lock)

    assert (first, second) == ([(201, id) for id in ids], [(200, id) for id in ids[::-1]])
    assert len(read_feed(shipper)[0]) == ExecutionReference.objects.count() == 20


def test_database_rejects_a_second_reference_and_verification_an_edit(relationship, shipper):
    reference = ExecutionReference.objects.get(id=shipper.post(PATH, build_body()).json()["id"])

    with connection.cursor() as cursor:
        with pytest.raises(IntegrityError, match="reference_exchange_once"):
            clone_row(cursor, reference, 1, id="gen_random_uuid()", deduplication_key="'other'")
        with pytest.raises(IntegrityError, match="append-only"):
            cursor.execute("UPDATE execution_reference SET exchange_id = NULL")
    assert find_violations() == []
    tamper_with_rows("UPDATE execution_reference SET exchange_id = NULL")
    assert contains_all_terms(find_violations(), reference.id, "what it was created with")


def test_disposed_exchange_is_gone_for_every_participant(relationship, shipper, carrier, outsider):
    with freeze_database_time(EXPIRED_TIMESTAMP):
        reference = ExecutionReference.objects.get(
            id=create_reference(shipper.caller, build_body()).id
        )
    OutcomeFactory(reference=reference, status="completed", at=EXPIRED_TIMESTAMP)
    dispose_of_targets(reference)

    assert get_error_summary(carrier.post(PATH, build_body())) == (410, "disposed")
    assert send_batch(shipper, build_body(), build_body("BOL-2")) == [(410, None), (201, "BOL-2")]
    assert outsider.post(PATH, build_body()).status_code == 404
    assert "BOL-1" not in str([*DisposedId.objects.values(), read_feed(shipper)])
    assert find_violations() == []
