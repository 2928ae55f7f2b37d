"""After disposal or erasure, no table holds the removed text, and every table is accounted for."""

from datetime import timedelta

import pytest
from django.apps import apps
from django.db import connection

from broker.checkpoints import services
from broker.core.problems import Problem
from broker.retention.retention_scan import run_scan
from broker.retention.services.disposal import (
    approve_disposal,
    dispose_of_approved,
    propose_disposal,
)
from broker.retention.services.erasure import approve_erasure, request_erasure
from broker.search.services import index_all_rows
from broker.webhooks.models import Retry
from outcomes.services.references import add_note
from reconciliation.models import Effect, EffectDetails
from reconciliation.recovery.durable import recover
from reconciliation.services import approvals, follow_ups
from reconciliation.services.follow_ups import review_contradictions
from reconciliation.support import bulk_verification
from reconciliation.support import services as support_services
from tests.support.approvals import APPROVER, create_pending_proposal
from tests.support.dumps import find_in_dump
from tests.support.effects import (
    SUPPORT_1,
    EffectFactory,
    build_cancel_body,
    get_state,
    propose_cancel,
    release_effect,
)
from tests.support.evidence import assert_intact
from tests.support.loopback import respond_with
from tests.support.outcomes import OutcomeFactory, build_submission
from tests.support.partner import get_error_summary
from tests.support.redactions import redact_record
from tests.support.retention import (
    COMPLIANCE_1,
    COMPLIANCE_2,
    EXPIRED_TIMESTAMP,
    create_expired_chain,
    create_hold,
    dispose_of_targets,
    erase_subject,
    lift_test_hold,
)
from tests.support.webhooks import deliver_due_events, register_webhook

GONE = (410, "disposed")

DISPOSED_TABLES = """
    search_entry
    execution_dispute redaction redacted_version
    execution_reference execution_outcome effect effect_details effect_evidence effect_result
    effect_read effect_observation effect_recovery_record effect_lease effect_contradiction
    effect_decision effect_release effect_assignment effect_reverification audit_reason
    retention_review
    effect_output effect_approval effect_request_preview
"""
RETAINED_TABLES_BY_REASON = {
    "It is the proof, and holds ids, statuses and digests but no text.": """
        event pending_event audit_entry checkpoint signing_key ledger_verification
        key_revocation countersignature checkpoint_export export_chunk
    """,
    "It records who kept or removed what. Its reasons are in audit_reason.": """
        legal_hold disposal disposal_item disposal_certificate erasure
    """,
    "It rejects a replayed request, by ids and keyed hashes.": """
        execution_disposed effect_disposed effect_subject_rows audience
    """,
    "It is configuration, and concerns no chain or effect.": """
        organization partner_relationship partner_relationship_member retention_policy
        api_client_rows effect_pause_rows deployment_rows
        retention_action_period verifier_registration standing_authority
        webhook webhook_secret oauth2_provider_* database_identity data_loss suspension
    """,
    "It is about staff and their sign-in.": """
        auth_* account_* socialaccount_* mfa_* django_* sign_in_cache sign_in_entra_identity
    """,
    "It holds counts, positions or ids. A run's reason is emptied when the run ends.": """
        retention_holding_organization
        retention_survey retention_holding retention_holding_month webhook_retry heartbeat
        verify_run verify_item overdue_alert connection_pace feed_head procrastinate_*
        search_cursor
    """,
}


def test_every_table_is_listed_as_disposed_or_retained(db):
    """Add a new table to `delete_chains`, `delete_effects` or RETAINED_TABLES_BY_REASON."""
    listed = " ".join([DISPOSED_TABLES, *RETAINED_TABLES_BY_REASON.values()]).split()
    library_prefixes = tuple(name.removesuffix("*") for name in listed if name.endswith("*"))
    project_tables = {
        model._meta.db_table
        for model in apps.get_models()
        if model.__module__.startswith(("broker.", "outcomes.", "reconciliation."))
        and not model._meta.proxy
    }
    tables = connection.introspection.table_names()

    actual = {
        name for name in tables if name in project_tables or not name.startswith(library_prefixes)
    }

    assert sorted(actual) == sorted(name for name in listed if not name.endswith("*"))


def get_nonempty_tables():
    with connection.cursor() as cursor:
        probes = (f"(SELECT '{name}' FROM {name} LIMIT 1)" for name in DISPOSED_TABLES.split())
        cursor.execute(" UNION ALL ".join(probes))
        return {name for (name,) in cursor.fetchall()}


def test_disposal_empties_every_table_that_is_listed_as_disposed_of(relationship, support, billing):
    chain = create_expired_chain(relationship, "disputed")
    disputed = chain.outcomes.get(status="disputed")
    correction = OutcomeFactory(corrects=disputed, status="completed", at=disputed.submitted_at)
    redact_record(correction.id, "/correctionReason")
    billing.verifier["output"] = "{'status': body.status}"
    billing.install(reverify=[60])
    disproved = EffectFactory(reference=chain, outcome="DISPROVED", decided=True, contradicted=True)
    review_contradictions(disproved.id, actor=SUPPORT_1, reason="Checked.")
    committed = EffectFactory(reference=chain, subscription="sub-381")
    billing.cancelled.add("sub-381")
    recover(committed.id, by=SUPPORT_1, reason="It is back.")
    unknown = EffectFactory(reference=chain)
    billing.disable_records()
    recover(unknown.id, by=SUPPORT_1, reason="Still down?")
    support_services.assign_effect(unknown.id, support.user, actor=SUPPORT_1)
    release_effect(unknown.id)
    proposal = create_pending_proposal(billing, execution_reference_id=chain.id)
    approvals.deny_proposal(proposal.id, by=APPROVER, reason="Too much.")
    run_scan()
    index_all_rows()
    assert get_nonempty_tables() == set(DISPOSED_TABLES.split())

    dispose_of_targets(chain)

    assert get_nonempty_tables() == set()


@pytest.fixture
def create_derived_rows(shipper, receiver):
    """A function that creates webhook retries, a checkpoint and scan results."""
    register_webhook(shipper, receiver(lambda _: 500).url)

    def create():
        deliver_due_events()
        assert Retry.objects.exists()
        services.create_checkpoint()
        run_scan()

    return create


EFFECT_MARKERS = {
    *("the-subject", "the-input", "the-person", "provider-words", "records-words"),
    *("effect-note", "verify-reason", "decide-reason", "hold-reason", "bad-input"),
}


def create_effect_with_markers(shipper, billing, support, **fields):
    """Return an effect that stores each of `EFFECT_MARKERS`, and its request body."""
    body = build_cancel_body(key="cancel-1", onBehalfOf="the-person", **fields)
    body["input"] = {"subscriptionId": "the-subject", "note": "the-input"}
    billing.applies, billing.records_response = False, respond_with(200, {"odd": "records-words"})
    id = shipper.post("/effects", body).raise_for_status().json()["id"]
    propose_cancel(shipper, input={"subscriptionId": "the-subject", "note": "bad-input"}, **fields)
    billing.enable_records()
    support_services.add_note(id, "effect-note", actor=SUPPORT_1)
    bulk_verification.start_run([id], actor=support.actor, reason="verify-reason")
    bulk_verification.process_next_batch()
    follow_ups.decide(id, by=SUPPORT_1, reason="decide-reason")
    effect = Effect.objects.get(id=id)
    lift_test_hold(create_hold("subject", effect.subject_id, "hold-reason"))
    support.read("/admin/search/", q="the-subject")
    return effect, body


def test_dump_contains_no_text_of_disposed_chain(
    relationship, shipper, billing, support, create_derived_rows, tmp_path
):
    refs = [{"namespace": "tms", "id": "the-shipment"}]
    chain = create_expired_chain(
        relationship, "inProgress", key="reference-key", external_refs=refs
    )
    record = build_submission(
        chain, deduplicationKey="record-key", routeObservations={"a": "the-route"}
    )
    record["externalExecutionRefs"] = [{"namespace": "tms", "id": "the-trip"}]
    head = OutcomeFactory(reference=chain, at=EXPIRED_TIMESTAMP, **record)
    OutcomeFactory(corrects=head, at=EXPIRED_TIMESTAMP, correctionReason="correction-reason")
    add_note(chain.id, "chain-note", seen_sequence=4, by=SUPPORT_1)
    lift_test_hold(create_hold("reference", chain.id, "chain-hold"))
    _, proposal = create_effect_with_markers(
        shipper, billing, support, executionReferenceId=str(chain.id)
    )
    shipper.get(f"/execution-references/{chain.id}/evidence").raise_for_status()
    create_derived_rows()
    disposal = propose_disposal([chain.id], actor=COMPLIANCE_1, reason="proposal-reason")
    approve_disposal(disposal.id, actor=COMPLIANCE_2, reason="approval-reason")
    markers = EFFECT_MARKERS | {
        *("the-shipment", "the-route", "the-trip", "reference-key", "record-key", "cancel-1"),
        *("correction-reason", "chain-note", "chain-hold", "proposal-reason", "approval-reason"),
    }
    assert find_in_dump(markers, tmp_path) == markers

    dispose_of_approved()

    assert (
        get_error_summary(shipper.submit(record))
        == get_error_summary(shipper.post("/effects", proposal))
        == GONE
    )
    assert (len(billing.sent), get_nonempty_tables()) == (1, set())
    assert_intact()
    assert find_in_dump(markers, tmp_path) == set()


def test_dump_contains_no_text_of_erased_subject(
    shipper, billing, support, create_derived_rows, tmp_path
):
    effect, proposal = create_effect_with_markers(shipper, billing, support)
    EffectFactory(outcome="COMMITTED", subscription="someone-else")
    create_derived_rows()
    erasure = request_erasure(effect.id, actor=COMPLIANCE_1, reason="erasure-reason")
    markers = EFFECT_MARKERS | {"erasure-reason", "someone-else"}
    assert find_in_dump(markers, tmp_path) == markers

    approve_erasure(erasure.id, actor=COMPLIANCE_2)

    resent = shipper.post("/effects", proposal)
    assert (resent.status_code, resent.json()["id"]) == (200, str(effect.id))
    assert (get_state(resent.json())[0], len(billing.sent)) == ("DISPROVED", 1)
    assert_intact()
    assert find_in_dump(markers, tmp_path) == {"someone-else"}


def test_erasure_requires_second_person_and_no_blockers(db):
    held, unblocked = (EffectFactory(outcome="COMMITTED", age=timedelta(days=1)) for _ in range(2))
    create_hold("subject", held.subject_id)
    blocked = {
        held: "A legal hold",
        EffectFactory(): "UNKNOWN",
        EffectFactory(outcome="DISPROVED"): "until support records a decision",
    }

    for effect, message in blocked.items():
        with pytest.raises(Problem, match=message):
            erase_subject(effect)
    erasure = request_erasure(unblocked.id, actor=COMPLIANCE_1, reason="The customer asked.")
    with pytest.raises(Problem, match="a different compliance member"):
        approve_erasure(erasure.id, actor=COMPLIANCE_1)

    assert EffectDetails.objects.count() == 4
