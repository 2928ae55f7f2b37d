"""Disposal, from the proposal to the API's responses afterwards."""

from datetime import timedelta

import pytest
from django.db import IntegrityError, connection, transaction
from django.db.models import ProtectedError

from broker.core import db as database
from broker.core.canonical import compute_sha256, to_canonical_json
from broker.core.ids import generate_id
from broker.core.models import AuditEntry, AuditReason
from broker.core.problems import Problem
from broker.retention.certificates import create_certificates, find_certificate, read_certificate
from broker.retention.models import Certificate, Disposal, Review
from broker.retention.retention_scan import run_scan
from broker.retention.retention_status import get_retention_status
from broker.retention.services import disposal as disposal_services
from broker.retention.services import policies
from broker.retention.services.disposal import (
    approve_disposal,
    dispose_of_approved,
    propose_disposal,
    withdraw_disposal,
)
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.services.references import add_note
from reconciliation.models import Effect
from reconciliation.services import controls
from tests.support.effects import (
    ADMINISTRATOR,
    SUPPORT_1,
    EffectFactory,
    build_cancel_body,
    propose_cancel,
)
from tests.support.outcomes import OutcomeFactory, build_correction, build_submission
from tests.support.partner import SETUP_ACTOR, get_error_summary
from tests.support.retention import (
    COMPLIANCE_1,
    COMPLIANCE_2,
    EXPIRED_TIMESTAMP,
    create_approved_disposal,
    create_disposal,
    create_expired_chain,
    create_hold,
    dispose_of_targets,
    lift_test_hold,
)

GONE, NOT_FOUND = (410, "disposed"), (404, "not-found")


def is_stored(row):
    return type(row).objects.filter(id=row.id).exists()


def get_item_statuses(disposal):
    return sorted(disposal.items.values_list("fate", flat=True))


def test_disposal_deletes_whole_chain_and_signs_certificate(relationship):
    chain, other = create_expired_chain(relationship), create_expired_chain(relationship)
    effect = EffectFactory(outcome="COMMITTED", reference=chain)
    records = [{"id": str(r.id), "digest": r.digest} for r in chain.outcomes.order_by("id")]
    results = [{"id": str(r.id), "digest": r.digest} for r in effect.results.all()]

    disposal = dispose_of_targets(chain)

    assert list(ExecutionReference.objects.all()) == [other]
    assert (ExecutionOutcome.objects.count(), Effect.objects.count()) == (2, 0)
    certificate = Certificate.objects.get()
    payload = read_certificate(certificate)
    assert payload["records"] == records
    assert payload["effects"] == [
        {"id": str(effect.id), "digest": effect.digest, "results": results}
    ]
    assert (
        payload.items()
        >= {
            "executionReferenceId": str(chain.id),
            "retentionPolicyRef": "P7Y",
            "keptUntil": "2022-03-02T09:00:00.000002Z",
            "proposedBy": "staff:compliance-1",
            "approvedBy": "staff:compliance-2",
        }.items()
    )
    assert (
        compute_sha256(to_canonical_json(payload))
        in AuditEntry.objects.get(action="disposal.certify").details
    )
    for id in (chain.id, effect.id, records[0]["id"]):
        assert find_certificate(str(id)) == certificate
    assert Disposal.objects.get(id=disposal.id).finished_at


def test_disposal_requires_approval_by_second_staff_member(relationship):
    chain = create_expired_chain(relationship)
    run_scan()
    dispose_of_approved()
    disposal = create_disposal(chain)

    with pytest.raises(Problem, match="a different compliance member"):
        approve_disposal(disposal.id, actor=COMPLIANCE_1, reason="Mine.")
    with pytest.raises(Problem, match="Only staff members"):
        approve_disposal(disposal.id, actor=SETUP_ACTOR, reason="From a shell.")
    with pytest.raises(IntegrityError, match="takes_two_staff_members"):
        Disposal.objects.update(
            approved_by=str(COMPLIANCE_1), approved_at=database.get_database_time()
        )
    dispose_of_approved()

    assert is_stored(chain)


def test_proposal_omits_ineligible_and_proposed_targets(relationship, reference):
    eligible, proposed, disputed = (
        create_expired_chain(relationship, s) for s in ("planned", "completed", "disputed")
    )
    linked_effect = EffectFactory(outcome="COMMITTED", reference=proposed, age=timedelta(days=4000))
    create_disposal(proposed)

    disposal = create_disposal(eligible, proposed, disputed, reference, linked_effect)

    assert [item.target_id for item in disposal.items.all()] == [eligible.id]
    with pytest.raises(Problem, match="Nothing was proposed"):
        propose_disposal([disputed.id, generate_id()], actor=COMPLIANCE_1, reason="Again.")


def test_participants_get_410_and_outsiders_404(relationship, shipper, carrier, outsider, billing):
    chain = create_expired_chain(relationship)
    effect = EffectFactory(outcome="COMMITTED", reference=chain)
    record, body = chain.head_id, build_submission(chain)
    dispose_of_targets(chain)

    def get_errors(partner):
        responses = [
            partner.get(f"/execution-references/{chain.id}"),
            partner.get(f"/execution-references/{str(chain.id).upper()}/outcomes"),
            partner.get(f"/execution-outcomes/{record}"),
            partner.submit(body),
            partner.correct(record, build_correction()),
            partner.post("/effects", build_cancel_body(executionReferenceId=str(chain.id))),
        ]
        return {get_error_summary(response) for response in responses}

    assert (get_errors(shipper), get_errors(carrier), get_errors(outsider)) == (
        {GONE},
        {GONE},
        {NOT_FOUND},
    )
    errors = [
        get_error_summary(each.get(f"/effects/{effect.id}"))
        for each in (shipper, carrier, outsider)
    ]
    assert errors == [GONE, NOT_FOUND, NOT_FOUND]
    assert not billing.sent


def test_disposed_deduplication_keys_neither_create_nor_dispatch(
    relationship, shipper, carrier, billing
):
    billing.install(retention="P0D")
    chain = create_expired_chain(relationship, key="load-1")
    sent = propose_cancel(shipper, key="cancel-1")
    dispose_of_targets(chain, Effect.objects.get(id=sent["id"]))
    body = {
        "partnerRelationshipId": "haulage",
        "participatingOrganizationIds": chain.participant_ids,
    }
    repeated, new = (body | {"deduplicationKey": key} for key in ("load-1", "load-2"))

    assert get_error_summary(shipper.post("/execution-references", repeated)) == GONE
    assert get_error_summary(shipper.post("/effects", build_cancel_body(key="cancel-1"))) == GONE
    assert (
        get_error_summary(shipper.post("/effects", build_cancel_body("sub-9", key="cancel-1")))
        == GONE
    )
    assert (len(billing.sent), ExecutionReference.objects.count()) == (1, 0)
    batch = shipper.post("/execution-references/batch", {"items": [repeated, new, repeated, new]})
    assert [item["status"] for item in batch.json()["items"]] == [410, 201, 410, 200]
    assert carrier.post("/execution-references", repeated).status_code == 201


def test_batch_queries_tombstones_once(relationship, reference, shipper, monkeypatch):
    chain = create_expired_chain(relationship)
    disposed, live = build_submission(chain), build_submission(reference)
    dispose_of_targets(chain)
    statements, query = [], database.execute_sql
    monkeypatch.setattr(
        database, "execute_sql", lambda sql, *a: statements.append(sql) or query(sql, *a)
    )

    unknown = [disposed | {"executionReferenceId": generate_id()} for _ in range(998)]
    results = shipper.submit_batch(disposed, *unknown, live)

    assert [each["status"] for each in results] == [410, *[404] * 998, 201]
    assert sum("execution_disposed" in sql for sql in statements) == 1


def test_deletion_is_blocked_until_all_holds_are_lifted(relationship, shipper, compliance):
    chain = create_expired_chain(relationship)
    effect = EffectFactory(outcome="COMMITTED", reference=chain)
    add_note(chain.id, "Rang both.", seen_sequence=2, by=SUPPORT_1)
    disposal = create_approved_disposal(chain)
    disposal.refresh_from_db()
    status = get_retention_status(chain.id)
    first, second = create_hold("reference", chain.id), create_hold("organization", "carrier")
    lift_test_hold(first)

    dispose_of_approved()
    assert get_item_statuses(disposal) == ["held"]
    tables = "execution_outcome execution_reference effect effect_result effect_details"
    tables += " effect_evidence audit_reason partner_relationship retention_policy organization"
    statements = ["UPDATE effect SET erased_at = now()", "UPDATE legal_hold SET target = 'x'"]
    for table in [*tables.split(), "legal_hold"]:
        statements += [f"DELETE FROM {table}", f"TRUNCATE {table} CASCADE"]
    for statement in statements:
        with pytest.raises(IntegrityError), connection.cursor() as cursor:
            cursor.execute(statement)
    for row in (chain, effect, relationship, relationship.retention_policy):
        with pytest.raises((ProtectedError, IntegrityError)):
            type(row).objects.get(pk=row.pk).delete()
    disposal.items.update(fate="waiting")
    with pytest.raises(IntegrityError, match="is not held"), transaction.atomic():
        create_certificates(disposal, [status])
    assert shipper.http.delete(f"/execution-references/{chain.id}").status_code == 405
    forged = f"/admin/outcomes/executionreference/{chain.id}/delete/"
    assert compliance.post(forged, {"post": "yes"}).status_code == 403
    dispose_of_approved()
    assert (chain.outcomes.count(), is_stored(effect), AuditReason.objects.count()) == (2, True, 6)

    lift_test_hold(second)
    dispose_of_approved()
    assert (get_item_statuses(disposal), is_stored(chain), is_stored(effect)) == (
        ["disposed"],
        False,
        False,
    )


def test_certificate_requires_complete_deletion_of_approved_chain(relationship):
    chain, other = create_expired_chain(relationship), create_expired_chain(relationship)
    EffectFactory(outcome="COMMITTED", reference=chain)
    disposal = create_approved_disposal(chain)
    disposal.refresh_from_db()

    def delete_under_certificate(target, statement):
        with transaction.atomic(), connection.cursor() as cursor:
            create_certificates(disposal, [get_retention_status(target.id)])
            cursor.execute(statement)

    with pytest.raises(IntegrityError, match="only for what was approved"):
        delete_under_certificate(other, "SELECT")
    with pytest.raises(IntegrityError, match="must go in its own transaction"):
        delete_under_certificate(chain, "DELETE FROM effect_evidence")
    with pytest.raises(IntegrityError, match="append-only"):
        delete_under_certificate(chain, "DELETE FROM execution_outcome")
    assert not Certificate.objects.exists()


def test_chain_modified_after_proposal_is_retained(relationship):
    corrected, linked, unchanged = (create_expired_chain(relationship) for _ in range(3))
    disposal = create_approved_disposal(corrected, linked, unchanged)
    # The chain stays expired, but differs from the one that was approved.
    OutcomeFactory(corrects=corrected.outcomes.get(id=corrected.head_id), at=EXPIRED_TIMESTAMP)
    EffectFactory(outcome="COMMITTED", reference=linked)

    dispose_of_approved()

    assert get_item_statuses(disposal) == ["changed", "changed", "disposed"]
    assert set(Review.objects.filter(stage="due").values_list("id", flat=True)) == {
        corrected.id,
        linked.id,
    }


def test_longer_policy_stops_approved_disposal(relationship):
    disposal = create_approved_disposal(chain := create_expired_chain(relationship))
    policies.add_policy("archive", "P50Y", actor=ADMINISTRATOR)
    policies.assign_policy("haulage", "archive", actor=ADMINISTRATOR, reason="New law.")

    dispose_of_approved()

    assert (get_item_statuses(disposal), is_stored(chain)) == (["not-due"], True)


def test_global_pause_suspends_disposal_job(relationship):
    create_approved_disposal(chain := create_expired_chain(relationship))
    controls.pause_actions(actor=ADMINISTRATOR, reason="Restored from a backup.")
    dispose_of_approved()
    assert is_stored(chain)

    controls.resume_actions(actor=ADMINISTRATOR, reason="Holds placed again.")
    dispose_of_approved()
    assert not is_stored(chain)


def test_withdrawal_retains_unprocessed_items(relationship, monkeypatch):
    monkeypatch.setattr(disposal_services, "BATCH_ROWS", 1)
    chains = [create_expired_chain(relationship) for _ in range(3)]
    run_scan()
    disposal = create_approved_disposal(*chains)
    disposal_services.dispose_of_batch()

    assert withdraw_disposal(disposal.id, actor=COMPLIANCE_1, reason="Wrong set.")
    dispose_of_approved()

    assert get_item_statuses(disposal) == ["disposed", "withdrawn", "withdrawn"]
    assert Review.objects.filter(stage="due").count() == 2
    with pytest.raises(Problem, match="withdrawn"):
        approve_disposal(disposal.id, actor=COMPLIANCE_2, reason="Late.")


def test_unknown_foreign_key_fails_only_its_own_item(relationship):
    referenced, eligible = create_expired_chain(relationship), create_expired_chain(relationship)
    with connection.cursor() as cursor:
        cursor.execute(
            "CREATE TABLE report (id uuid REFERENCES execution_reference INITIALLY DEFERRED)"
        )
        try:
            cursor.execute("INSERT INTO report VALUES (%s)", [referenced.id])
            disposal = dispose_of_targets(referenced, eligible)
        finally:
            cursor.execute("DROP TABLE report")

    assert get_item_statuses(disposal) == ["disposed", "failed"]
    assert (referenced.outcomes.count(), Certificate.objects.get().target_id) == (2, eligible.id)
