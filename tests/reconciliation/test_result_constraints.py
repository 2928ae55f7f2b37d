"""The constraints that tie an effect's results to each other and to its state columns."""

import pytest
from django.db import IntegrityError, connection, transaction

from reconciliation.models import Result
from tests.support.effects import EffectFactory
from tests.support.row_copies import build_copy_sql


def build_later_result_sql(effect, *, number, **changes):
    """Return SQL that copies the original result of `effect` as a live one, with a new read."""
    of_effect = f"effect_id = '{effect.id}'"
    new_id = f"md5('{effect.id}/{number}')::uuid"
    changes |= {"number": number, "kind": "'live'", "related_to": "id", "read_id": new_id}
    return "; ".join(
        [
            build_copy_sql("effect_read", f"id = '{effect.results.get().read_id}'", id=new_id),
            build_copy_sql("effect_result", f"{of_effect} AND number = 1", id=new_id, **changes),
        ]
    )


def get_violated_constraint(sql):
    with pytest.raises(IntegrityError) as raised, transaction.atomic():
        connection.cursor().execute(sql)
    return raised.value.__cause__.diag.constraint_name


def test_a_later_result_must_directly_follow_an_unknown_one(db):
    unknown, committed = EffectFactory(), EffectFactory(outcome="COMMITTED")
    resolution = build_later_result_sql(unknown, number=2, outcome="'COMMITTED'", reason="NULL")
    invalid_statements = [
        build_later_result_sql(committed, number=2, outcome="'DISPROVED'"),
        build_later_result_sql(committed, number=2, outcome="'UNKNOWN'", reason="'process-lost'"),
        build_later_result_sql(unknown, number=3),
        f"{resolution}; {build_later_result_sql(unknown, number=3)}",
    ]

    for sql in invalid_statements:
        assert get_violated_constraint(sql) == "effect_result_follows_unknown", sql
    connection.cursor().execute(resolution)
    assert Result.objects.count() == 3


def test_an_effect_must_repeat_the_outcome_of_an_existing_result(db):
    unknown = EffectFactory()
    unique_columns = {"id": "gen_random_uuid()", "serial": "gen_random_uuid()", "turn": 2}
    invalid_statements = [
        f"{build_later_result_sql(unknown, number=2)};"
        " UPDATE effect SET outcome = 'COMMITTED', version = 2",
        build_copy_sql(
            "effect", "true", **unique_columns, deduplication_key="'new'", outcome="'COMMITTED'"
        ),
    ]

    for sql in invalid_statements:
        assert get_violated_constraint(sql) == "effect_repeats_a_result", sql


def test_a_result_cannot_be_deleted_without_its_effect(db):
    EffectFactory(outcome="COMMITTED")
    # As under a disposal certificate. The transaction's rollback restores the trigger.
    allow_deletion = "ALTER TABLE effect_result DISABLE TRIGGER effect_result_stays_delete"

    constraint = get_violated_constraint(f"{allow_deletion}; DELETE FROM effect_result")

    assert constraint == "effect_result_deleted_with_effect"
