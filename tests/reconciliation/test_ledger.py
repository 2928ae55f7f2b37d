"""The effect tables' constraints, erasure, disposal and tamper detection."""

from datetime import timedelta

import pytest
from django.db import IntegrityError, connection, transaction

from broker.core import db as database
from broker.retention.retention_status import get_retention_status
from reconciliation.effects import recover
from reconciliation.integrity import find_violations
from reconciliation.models import Effect
from reconciliation.services.erasure import delete_effects, erase_details
from reconciliation.services.follow_ups import request_release
from tests.support.database import disable_triggers
from tests.support.effects import (
    SUPPORT_1,
    EffectFactory,
    build_cancel_body,
    get_state,
    propose_cancel,
)
from tests.support.loopback import respond_with
from tests.support.partner import get_error_summary
from tests.support.row_copies import build_copy_sql


def test_constraints_reject_invalid_raw_sql(db):
    unknown, committed = EffectFactory(), EffectFactory(outcome="COMMITTED")
    EffectFactory(outcome="DISPROVED", decided=True, contradicted=True)
    request_release(unknown.id, actor=SUPPORT_1, reason="Gone")
    new = {"id": "gen_random_uuid()"}
    duplicate = new | {"serial": "gen_random_uuid()", "turn": 2}
    related = new | {"number": 2, "kind": "'live'", "related_to": "id"}
    of_unknown = f"effect_id = '{unknown.id}'"
    approval = "UPDATE effect_release SET approved_at = now(), approval_entry_id = request_entry_id"
    statements = {
        build_copy_sql("effect", f"id = '{unknown.id}'", **duplicate, deduplication_key="'new'"): (
            "effect_one_unresolved_per_subject"
        ),
        build_copy_sql("effect", f"id = '{committed.id}'", **duplicate): "effect_key_used_once",
        f"UPDATE effect SET outcome = 'COMMITTED', version = 2 WHERE id = '{unknown.id}'": (
            "effect_repeats_a_result"
        ),
        f"UPDATE effect SET version = NULL WHERE id = '{unknown.id}'": "effect_only_moves_on",
        f"UPDATE effect SET version = 2 WHERE id = '{committed.id}'": "effect_only_moves_on",
        f"UPDATE effect SET released_at = now() WHERE id = '{unknown.id}'": (
            "effect_released_by_two"
        ),
        f"{approval}, approved_by = requested_by": "release_takes_two_staff_members",
        f"{approval}, approved_by = 'command:root'": "release_takes_two_staff_members",
        approval: "release_takes_two_staff_members",
        build_copy_sql(
            "effect_result", of_unknown, **related, outcome="'COMMITTED'", read_id="NULL"
        ): ("effect_result_fits_its_kind"),
        build_copy_sql("effect_result", of_unknown, **related, outcome="'SUCCEEDED'"): (
            "effect_result_has_grounds"
        ),
        "UPDATE effect SET action = 'x'": "effect_stays",
        "UPDATE effect_result SET outcome = 'COMMITTED'": "effect_result_stays",
        "UPDATE effect_recovery_record SET digest = ''": "effect_recovery_record_stays",
        "UPDATE effect_details SET input = '{}'": "effect_details_stay",
        "TRUNCATE effect CASCADE": "effect_",
        **{
            f"DELETE FROM effect{table}": f"effect{table}_stay"
            for table in (
                *("", "_details", "_recovery_record", "_observation", "_read", "_evidence"),
                *("_result", "_decision", "_release", "_contradiction"),
            )
        },
    }

    for statement, constraint in statements.items():
        with pytest.raises(IntegrityError) as raised, transaction.atomic():
            connection.cursor().execute(statement)
        assert raised.value.__cause__.diag.constraint_name.startswith(constraint), statement


def dump_database():
    tables = connection.introspection.table_names()
    text = str([database.execute_sql(f'SELECT t::text FROM "{table}" t') for table in tables])
    evidence = database.execute_sql("SELECT content FROM effect_evidence")
    return text + str([bytes(content) for (content,) in evidence])


@pytest.fixture
def personal_effect(billing, shipper):
    """A recovered effect in which every erasable part names a person."""
    billing.replies = respond_with(200, {"name": "person-provider"})
    billing.disable_records()
    body = build_cancel_body("person-subject", "k", onBehalfOf="person-agent")
    effect = shipper.post("/effects", body).json()
    billing.enable_records()
    recover(effect["id"], by=SUPPORT_1, reason="person-reason called")
    assert all(f"person-{part}" in dump_database() for part in ("provider", "agent", "reason"))
    return body, effect["id"]


def test_erased_effect_is_readable_verifies_and_keeps_its_key(billing, shipper, personal_effect):
    body, effect_id = personal_effect

    with transaction.atomic():
        erase_details([effect_id])

    assert "person-" not in dump_database()
    replay = shipper.post("/effects", body)
    serialized = replay.json()
    assert (replay.status_code, serialized["outcome"], serialized["erased"]) == (
        200,
        "COMMITTED",
        True,
    )
    assert (serialized["subject"], serialized["claim"]) == (None, "The request took effect.")
    assert Effect.objects.get().claim == serialized["claim"]
    assert list(find_violations([effect_id])) == []
    assert get_state(propose_cancel(shipper, "person-subject"))[1] == "already-committed"
    assert len(billing.sent) == 1


def test_erased_disproved_effect_is_read_again_before_a_repeat(billing, shipper):
    EffectFactory(outcome="DISPROVED", subscription="a", decided=True, erased=True)

    billing.disable_records()
    assert get_state(propose_cancel(shipper, "a")) == ("NOT_DISPATCHED", "precondition-failed")
    billing.enable_records()
    billing.cancelled.add("a")
    assert get_state(propose_cancel(shipper, "a")) == ("NOT_DISPATCHED", "already-committed")
    assert not billing.sent


def test_erased_disproved_effect_does_not_block_other_input(billing, shipper):
    billing.install(identity=["subscriptionId", "note"])
    EffectFactory(outcome="DISPROVED", subscription="a", decided=True, erased=True)

    other_input = propose_cancel(shipper, input={"subscriptionId": "a", "note": 1})

    assert (get_state(other_input), len(billing.sent)) == (("COMMITTED", None), 1)


def test_disposed_effect_is_deleted_and_its_key_never_dispatches(
    billing, shipper, carrier, personal_effect
):
    body, effect_id = personal_effect
    with pytest.raises(IntegrityError), transaction.atomic():
        delete_effects([effect_id])

    with disable_triggers():
        delete_effects([effect_id])

    assert "person-" not in dump_database()
    assert get_error_summary(shipper.post("/effects", body)) == (410, "disposed")
    assert get_error_summary(shipper.get(f"/effects/{effect_id}")) == (410, "disposed")
    assert get_error_summary(carrier.get(f"/effects/{effect_id}")) == (404, "not-found")
    assert len(billing.sent) == 1


def test_each_kind_of_tampering_is_reported(personal_effect):
    EffectFactory(released=True)
    EffectFactory(outcome="DISPROVED", decided=True)
    EffectFactory(outcome="NOT_DISPATCHED")
    EffectFactory(in_flight=True)
    ids = list(Effect.objects.values_list("id", flat=True))
    assert list(find_violations(ids)) == []
    inserted = build_copy_sql(
        "effect_result",
        "number = 2",
        id="gen_random_uuid()",
        number=3,
        outcome="'UNKNOWN'",
        reason="'process-lost'",
        kind="'live'",
        lease_id="NULL",
        read_id="gen_random_uuid()",
    )
    tampering = {
        "UPDATE effect SET client_id = 'x'": "It, or its recovery record, was edited",
        "UPDATE effect_recovery_record SET document = document || ' '": "record was edited",
        "UPDATE effect_details SET input = '{}'": "input was edited",
        "UPDATE effect_details SET subject = 'x'": "subject was edited",
        "UPDATE effect_details SET claims = '{}'": "claims were edited",
        "UPDATE effect_details SET on_behalf_of = 'x'": "onBehalfOf was edited",
        "DELETE FROM effect_details": "without an erasure",
        "UPDATE effect_result SET outcome = 'DISPROVED' WHERE number = 2": "was edited",
        "DELETE FROM effect_result WHERE number = 2": "was removed",
        inserted: "was inserted",
        "DELETE FROM effect_read": "read behind",
        "UPDATE effect SET outcome = 'COMMITTED' WHERE version = 1 AND turn = 1": "its last result",
        "DELETE FROM effect_decision": "A decision",
        "UPDATE effect SET released_at = NULL": "A release",
    }

    for statement, expected in tampering.items():
        with disable_triggers() as cursor:
            cursor.execute(statement)
            assert any(expected in violation for _, violation in find_violations(ids)), statement
            transaction.set_rollback(True)


def test_search_matches_a_normalized_id_key_subject_or_value(db):
    effect = EffectFactory(subscription="Sub-381", deduplication_key="Ticket-Ü")
    EffectFactory(subscription="sub-3810")

    for text in (f" {effect.id}\n".upper(), "ticket-u\u0308 ", "SUBSCRIPTION:sub-381", " sub-381"):
        assert list(Effect.objects.search(text)) == [effect]
    assert not Effect.objects.search("sub-38\0").exists()


def test_retention_starts_at_the_last_result_unless_a_reference_is_linked(billing, reference):
    billing.install(retention="P30D")
    standalone, refused = (
        EffectFactory(age=timedelta(days=9)),
        EffectFactory(outcome="NOT_DISPATCHED"),
    )
    assert get_retention_status(standalone.id).keep_until - standalone.submitted_at == timedelta(
        days=30
    )

    recover(standalone.id, by=SUPPORT_1, reason="Now")

    recovered_at = standalone.results.get(number=2).recorded_at
    assert get_retention_status(standalone.id).keep_until - recovered_at == timedelta(days=30)
    assert get_retention_status(refused.id).keep_until - refused.submitted_at == timedelta(days=30)
    assert get_retention_status(EffectFactory(reference=reference).id) is None
