"""Each test changes the ledger with triggers disabled. Verification must report that row."""

import json
from contextlib import contextmanager

import pytest
from django.db import connection, transaction

from broker.checkpoints import digests, jose, services, signing
from broker.checkpoints.jobs import CheckpointSigner
from broker.checkpoints.models import Checkpoint
from broker.core.canonical import compute_sha256, to_canonical_fragment, to_canonical_json
from broker.core.ids import generate_id
from broker.core.models import AuditEntry, Event
from broker.retention.models import Certificate
from broker.verification import integrity
from outcomes.models import ExecutionOutcome, ExecutionReference
from reconciliation import repository
from reconciliation.models import Effect, Result
from reconciliation.services.erasure import erase_details
from tests.support.database import disable_triggers
from tests.support.effects import EffectFactory
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    roll_back_ledger,
    tamper_with_rows,
)
from tests.support.outcomes import OutcomeFactory
from tests.support.retention import (
    create_expired_chain,
    create_hold,
    dispose_of_targets,
    erase_subject,
    lift_test_hold,
)

EDITS = {
    "uuid": "gen_random_uuid()",
    "text": "coalesce({0}, '') || ' '",
    "integer": "coalesce({0}, 0) + 100",
    "smallint": "coalesce({0}, 0) + 100",
    "bigint": "coalesce({0}, 0) + 100",
    "boolean": "NOT {0}",
    "bytea": "set_byte({0}, 10, 255 - get_byte({0}, 10))",
    "timestamp with time zone": "coalesce({0}, now()) + interval '1 microsecond'",
    "text[]": "{0} || 'x'::text",
    "uuid[]": "{0} || gen_random_uuid()",
}


@pytest.fixture
def verify_after(monkeypatch):
    """Verify inside the tampering transaction, then roll back, so one ledger serves many edits."""

    def verify(sql, *params, table=None):
        with monkeypatch.context() as patch, disable_triggers() as cursor:
            patch.setattr(integrity, "read_only_snapshot", contextmanager(lambda: (yield)))
            if table:
                drop_check_constraints(cursor, table)
            cursor.execute(sql, params or None)
            assert cursor.rowcount, sql
            violations = find_violations()
            transaction.set_rollback(True)
        return violations

    return verify


def drop_check_constraints(cursor, table):
    for name, constraint in connection.introspection.get_constraints(cursor, table).items():
        if constraint["check"] or name == "outcome_corrected_once":
            cursor.execute(f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {name}")


def edit_each_column(verify_after, row):
    """Return, by column, the violations that changing that column of `row` causes."""
    options = row._meta
    table, key = options.db_table, options.pk.column
    violations = {}
    for field in (item for item in options.fields if not item.generated):
        column, kind = f'"{field.column}"', field.db_type(connection)
        value = EDITS["text" if kind.startswith("varchar") else kind].format(column)
        sql = f"UPDATE {table} SET {column} = {value} WHERE {key} = %s"
        violations[field.column] = verify_after(sql, row.pk, table=table)
    return violations


def get_undetected_columns(violations, *terms):
    """Return the columns for which no violation contains all of `terms`."""
    return {column for column, lines in violations.items() if not contains_all_terms(lines, *terms)}


def test_an_untouched_ledger_is_intact(chain):
    for outcome in ("COMMITTED", "DISPROVED", "UNKNOWN", "NOT_DISPATCHED"):
        EffectFactory(outcome=outcome, reference=chain.reference, decided=outcome == "DISPROVED")
    EffectFactory(released=True)
    EffectFactory(in_flight=True)

    assert [record.took_head for record in chain.records] == [True, True, True, False, True]
    assert_intact()


@pytest.mark.parametrize("index", [2, 3, 4], ids=["replaced", "beside", "head"])
def test_editing_any_column_of_a_record_reports_it_and_no_other(chain, verify_after, index):
    record = chain.records[index]

    violations = edit_each_column(verify_after, record)

    assert get_undetected_columns(violations, "outcome", record.id) == set()
    for column in violations.keys() - {"id", "reference_id", "document"}:
        assert violations[column] == [
            f"outcome {record.id} (reference {chain.id}): It was edited: {column}."
        ]


def test_editing_any_column_of_a_reference_reports_it(chain, verify_after):
    violations = edit_each_column(verify_after, ExecutionReference.objects.get(id=chain.id))

    assert get_undetected_columns(violations, "reference", chain.id) == set()


def test_editing_any_column_of_an_event_audit_entry_or_checkpoint_reports_it(chain, verify_after):
    event = Event.objects.get(position=3)
    entry = AuditEntry.objects.get(action="reference.note")
    checkpoint = Checkpoint.objects.order_by("position")[1]

    assert get_undetected_columns(edit_each_column(verify_after, event), "event 3") == set()
    assert (
        get_undetected_columns(edit_each_column(verify_after, entry), f"entry {entry.position}")
        == set()
    )
    violations = edit_each_column(verify_after, checkpoint)
    assert get_undetected_columns(violations, f"checkpoint {checkpoint.position}:") == {"position"}
    assert contains_all_terms(
        violations["position"], f"checkpoint {checkpoint.position + 100}:", "edited"
    )


def test_editing_any_column_of_a_result_or_effect_reports_the_effect(db, verify_after):
    effect = EffectFactory(outcome="COMMITTED")
    services.create_checkpoint()

    assert (
        get_undetected_columns(edit_each_column(verify_after, effect.results.get()), effect.id)
        == set()
    )
    # These columns only schedule work, and change in normal operation.
    assert get_undetected_columns(edit_each_column(verify_after, effect), effect.id) == {
        *("overdue_at", "needs_follow_up", "recover_after", "retention")
    }


def test_editing_or_removing_an_observation_or_read_reports_the_effect(db, verify_after):
    effect = EffectFactory(outcome="COMMITTED")
    read = effect.reads.get()

    for row in (effect.observation, read):
        assert get_undetected_columns(edit_each_column(verify_after, row), effect.id) == set()
    # Nothing refers to the id of a piece of evidence.
    assert get_undetected_columns(
        edit_each_column(verify_after, read.evidence), effect.id, read.id
    ) == {"id"}
    for table in ("effect_observation", "effect_read", "effect_evidence"):
        assert contains_all_terms(verify_after(f"DELETE FROM {table}"), effect.id, "removed")
    copy_row("effect_read", read, id=(forged := generate_id()))
    assert contains_all_terms(find_violations(), effect.id, forged, "inserted")


def test_changing_who_decided_or_released_reports_the_effect(db, verify_after):
    decided, released = (
        EffectFactory(outcome="DISPROVED", decided=True),
        EffectFactory(released=True),
    )

    assert get_undetected_columns(edit_each_column(verify_after, decided.decision), decided.id) == {
        "used_by"
    }
    violations = edit_each_column(verify_after, released.current_release)
    assert get_undetected_columns(violations, released.id) == {"overtaken_by"}


@pytest.mark.parametrize("value", ["", "[]", "null", "{}", '{"outcomeId":1}'])
def test_malformed_document_is_reported_and_does_not_abort_verification(chain, verify_after, value):
    effect, record = EffectFactory(outcome="COMMITTED"), chain.records[0]
    services.create_checkpoint()

    violations = verify_after("UPDATE event SET data = %s", value)
    assert contains_all_terms(violations, "event 1 ", "edited")
    assert contains_all_terms(violations, "effect", effect.id)
    violations = verify_after("UPDATE execution_outcome SET document = %s", value)
    assert contains_all_terms(violations, record.id, "edited")


def test_infinite_timestamps_are_reported(chain, verify_after):
    effect = EffectFactory(outcome="COMMITTED")

    for column, table, id in [
        ("actual_end", "execution_outcome", chain.records[0].id),
        ("created_at", "execution_reference", chain.id),
        ("submitted_at", "effect", effect.id),
    ]:
        assert contains_all_terms(
            verify_after(f"UPDATE {table} SET {column} = 'infinity'"), id, "edited"
        )


@pytest.mark.parametrize("index", [0, 2, 4], ids=["first", "middle", "last"])
def test_a_removed_record_is_reported(chain, index):
    record = chain.records[index]

    tamper_with_rows("DELETE FROM execution_outcome WHERE id = %s", record.id)

    assert find_violations() == [
        f"outcome {record.id} (reference {chain.id}): It was removed. It was record {index + 1}."
    ]


def test_a_removed_chain_is_reported_and_so_are_its_events_if_they_go_too(chain):
    tamper_with_rows("DELETE FROM execution_outcome")
    tamper_with_rows("DELETE FROM execution_reference")
    violations = find_violations()
    assert contains_all_terms(violations, f"reference {chain.id}: It was removed")
    assert all(contains_all_terms(violations, record.id, "removed") for record in chain.records)

    positions = list(Event.objects.order_by("position").values_list("position", flat=True))
    tamper_with_rows("DELETE FROM event")
    assert find_violations() == [f"event {position}: It was removed." for position in positions]


def copy_row(table, row, **changes):
    columns = [field.column for field in row._meta.fields if not field.generated]
    values = ", ".join("%s" if column in changes else column for column in columns)
    tamper_with_rows(
        f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {table}"
        f" WHERE {row._meta.pk.column} = %s",
        *(changes[column] for column in columns if column in changes),
        row.pk,
    )


def test_inserted_rows_are_reported(chain):
    record_id, entry_id = generate_id(), generate_id()
    copy_row("execution_outcome", chain.records[3], id=record_id, sequence=6, deduplication_key="x")
    copy_row("audit_entry", AuditEntry.objects.get(position=1), id=entry_id, position=900)
    copy_row("event", Event.objects.get(type__contains="status", position=3), position=0)

    violations = find_violations()

    assert contains_all_terms(violations, record_id, "inserted")
    assert contains_all_terms(violations, entry_id, "inserted")
    assert contains_all_terms(violations, "event 0", "inserted")
    assert len(violations) == 3


def rewrite_chain(chain, *, events):
    """Change the first record, and give every record and the reference a fresh digest."""
    previous = None
    for record in chain.records:
        document = json.loads(record.document) | {"previousDigest": previous}
        if record.sequence == 1:
            document["routeObservations"] = {"km": 999}
        text = to_canonical_json(to_canonical_fragment(document))
        previous = compute_sha256(text)
        sql = "UPDATE execution_outcome SET document = %s, digest = %s WHERE id = %s"
        tamper_with_rows(sql, text, previous, record.id)
        if events:
            tamper_with_rows(
                "UPDATE event SET data = replace(data, %s, %s)", record.digest, previous
            )
    tamper_with_rows("UPDATE execution_reference SET last_digest = %s", previous)


def test_a_chain_rewritten_with_fresh_digests_is_reported_and_not_signed(chain, shipper):
    rewrite_chain(chain, events=False)

    violations = find_violations()
    assert all(contains_all_terms(violations, record.id, "edited") for record in chain.records)
    assert (
        shipper.get(f"/execution-references/{chain.id}/evidence").json()["code"] == "chain-damaged"
    )


def test_rewriting_its_events_too_is_shown_by_the_checkpoints(chain, shipper):
    rewrite_chain(chain, events=True)

    violations = find_violations()
    assert len(violations) == 5
    assert all(contains_all_terms([line], "event", chain.id, "edited") for line in violations)
    assert (
        shipper.get(f"/execution-references/{chain.id}/evidence").json()["code"] == "chain-damaged"
    )


def forge_checkpoints(key=None):
    """Hash the ledger as it is now into the old checkpoints, and sign them if given a key."""
    previous = digests.GENESIS_HASH
    for checkpoint in Checkpoint.objects.order_by("position"):
        signed = signing.verify_token(checkpoint.jws, kind="checkpoint")
        leaves = digests.read_leaves(digests.EVENT, **signed["events"], limit=100)
        leaves += digests.read_leaves(digests.AUDIT_ENTRY, **signed["auditEntries"], limit=100)
        signed |= {"previousHash": previous, "hash": digests.compute_chain_hash(previous, leaves)}
        previous = signed["hash"]
        jws = (
            jose.sign_jws(to_canonical_json(signed), key, kind="checkpoint")
            if key
            else checkpoint.jws
        )
        sql = "UPDATE checkpoint SET digests = %s, hash = %s, jws = %s WHERE position = %s"
        tamper_with_rows(sql, leaves, previous, jws, checkpoint.position)


@pytest.mark.parametrize(
    "key", [None, jose.derive_private_key("the forger's")], ids=["unsigned", "own key"]
)
def test_rewriting_the_checkpoints_too_requires_the_signing_key(chain, shipper, key):
    rewrite_chain(chain, events=True)
    forge_checkpoints(key)

    violations = find_violations()
    assert all(
        contains_all_terms(violations, f"checkpoint {item.position}:")
        for item in Checkpoint.objects.all()
    )
    assert (
        shipper.get(f"/execution-references/{chain.id}/evidence").json()["code"] == "chain-damaged"
    )


def test_a_removed_checkpoint_or_audit_entry_is_reported(chain, verify_after):
    first, middle, last = Checkpoint.objects.order_by("position").values_list("pk", flat=True)
    remove = "DELETE FROM checkpoint WHERE position = %s"

    assert contains_all_terms(
        verify_after(remove, first), f"checkpoint {middle}:", "before it was removed"
    )
    assert contains_all_terms(
        verify_after(remove, middle), f"checkpoint {last}:", "before it was removed"
    )
    assert contains_all_terms(verify_after(remove, last), "its checkpoint was removed")
    assert verify_after("DELETE FROM audit_entry WHERE position = 2") == [
        "audit entry 2: It was removed."
    ]
    assert contains_all_terms(
        verify_after("UPDATE audit_reason SET text = 'No.'"), "reason was edited"
    )
    assert contains_all_terms(verify_after("DELETE FROM audit_reason"), "reason was removed")
    sql = "UPDATE audience SET organization_ids = organization_ids || 'outsider'::text"
    assert contains_all_terms(verify_after(sql), "audience", chain.reference.audience_id)


def test_an_event_removed_before_it_was_signed_still_shows_afterwards(chain):
    last = Event.objects.latest("position").position
    EffectFactory(outcome="DISPROVED", decided=True)
    services.feed.assign_all_positions()
    tamper_with_rows("DELETE FROM event WHERE position = %s", last + 1)

    assert f"event {last + 1}: It was removed." in find_violations()
    services.create_checkpoint()
    assert f"event {last + 1}: It was removed." in find_violations()


def test_a_changed_result_is_reported_even_with_a_fresh_digest(db):
    effect = EffectFactory(outcome="COMMITTED")
    services.create_checkpoint()
    result = Result.objects.get()
    result.outcome = "DISPROVED"
    new_digest = repository.compute_result_digest(vars(result), effect=effect)

    tamper_with_rows("UPDATE effect_result SET outcome = 'DISPROVED', digest = %s", new_digest)
    tamper_with_rows("UPDATE effect SET outcome = 'DISPROVED'")

    assert find_violations() == [f"effect {effect.id}: Result {result.id} was edited."]
    tamper_with_rows("DELETE FROM effect_result")
    assert contains_all_terms(find_violations(), effect.id, result.id, "removed")
    tamper_with_rows("DELETE FROM effect")
    assert find_violations() == [
        f"effect {effect.id}: It was removed, with no certificate of disposal."
    ]


def test_saved_checkpoint_detects_a_rollback_even_after_new_writes(chain):
    earlier, relationship = services.get_latest_checkpoint(), chain.reference.relationship
    lost = OutcomeFactory(reference__relationship=relationship)
    older, saved = (
        signing.verify_token(item.jws, kind="checkpoint")
        for item in (earlier, services.create_checkpoint())
    )
    assert find_violations(older, saved) == []

    roll_back_ledger(earlier)
    tamper_with_rows("DELETE FROM execution_outcome WHERE id = %s", lost.id)
    tamper_with_rows("DELETE FROM execution_reference WHERE id = %s", lost.reference_id)

    assert find_violations() == find_violations(older) == []
    assert contains_all_terms(
        find_violations(saved), f"checkpoint {saved['position']}:", "rolled back"
    )
    OutcomeFactory(reference__relationship=relationship)
    assert services.create_checkpoint().position == saved["position"]
    assert contains_all_terms(
        find_violations(saved), f"checkpoint {saved['position']}:", "rolled back or rewritten"
    )


def test_running_signer_audits_a_rewritten_ledger(chain):
    signer = CheckpointSigner()
    signer.sign_checkpoints()
    rewrite_chain(chain, events=True)
    tamper_with_rows("DELETE FROM checkpoint")
    tamper_with_rows("UPDATE audit_entry SET position = NULL")

    signer.sign_checkpoints()

    (violations,) = find_violations()
    assert "The jobs saw a checkpoint vanish" in violations


def test_disposal_and_erasure_pass(relationship):
    disposed, retained = create_expired_chain(relationship), create_expired_chain(relationship)
    EffectFactory(outcome="DISPROVED", reference=disposed, decided=True)
    alone = EffectFactory(
        outcome="COMMITTED",
        retention="P1D",
        age=services.db.get_database_time() - disposed.created_at,
    )
    erased = EffectFactory(released=True, reference=retained)
    for kind, target in [("reference", disposed.id), ("subject", alone.subject_id)]:
        lift_test_hold(create_hold(kind, str(target)))
    services.create_checkpoint()

    dispose_of_targets(disposed, alone)
    erase_subject(erased)

    assert (Certificate.objects.count(), Effect.objects.get().erased_at is not None) == (2, True)
    assert_intact()


def test_a_certificate_covers_what_it_signs_and_nothing_else(relationship, verify_after):
    disposed, other = create_expired_chain(relationship), create_expired_chain(relationship)
    EffectFactory(outcome="COMMITTED", reference=disposed)
    effect = EffectFactory(outcome="COMMITTED")
    dispose_of_targets(disposed)
    services.create_checkpoint()
    certificate = Certificate.objects.get()

    assert (
        get_undetected_columns(edit_each_column(verify_after, certificate), "certificate") == set()
    )
    assert contains_all_terms(
        verify_after("DELETE FROM disposal_certificate"), disposed.id, "no certificate"
    )
    assert contains_all_terms(
        verify_after("DELETE FROM execution_disposed"), disposed.id, "accepted again"
    )

    tamper_with_rows("DELETE FROM execution_outcome")
    tamper_with_rows("DELETE FROM execution_reference")
    tamper_with_rows("DELETE FROM effect")
    copy_row("disposal_certificate", certificate, id=generate_id(), target_id=other.id)
    tamper_with_rows(
        "UPDATE disposal_certificate SET effect_ids = effect_ids || %s::uuid", effect.id
    )
    violations = find_violations()
    assert contains_all_terms(violations, f"reference {other.id}", "no signed certificate")
    assert contains_all_terms(violations, f"effect {effect.id}", "no signed certificate")


def test_disposal_does_not_hide_earlier_tampering(relationship):
    disposed = create_expired_chain(relationship)
    removed, edited = ExecutionOutcome.objects.order_by("id")
    services.create_checkpoint()
    tamper_with_rows("DELETE FROM execution_outcome WHERE id = %s", removed.id)
    tamper_with_rows("UPDATE execution_outcome SET digest = repeat('0', 64)")

    dispose_of_targets(disposed)

    violations = find_violations()
    assert contains_all_terms(violations, removed.id, "removed")
    assert contains_all_terms(violations, edited.id, "edited")


def test_an_erasure_that_nobody_approved_is_reported(db):
    effect = EffectFactory(outcome="COMMITTED")

    with transaction.atomic():
        erase_details([effect.id])

    assert find_violations() == [
        f"effect {effect.id}: It is marked as erased, but no erasure is on record."
    ]
