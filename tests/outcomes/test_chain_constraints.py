"""Database constraints on chains, tested with raw SQL."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psycopg
import pytest
from django.apps import apps
from django.db import IntegrityError, connection, transaction

from broker.core.db.constraints import AppendOnly
from broker.core.ids import generate_id
from outcomes.models import ExecutionOutcome
from tests.support.database import get_database_url
from tests.support.outcomes import OutcomeFactory, ReferenceFactory

COLUMNS = [field.column for field in ExecutionOutcome._meta.fields if not field.generated]


@pytest.fixture
def chain(db):
    """Three records of one reference, the head of another, and two ids that are not used yet."""
    first = OutcomeFactory()
    beside = OutcomeFactory(reference=first.reference, status="planned")
    head = OutcomeFactory(corrects=first, status="completed")
    later = datetime.now(UTC) + timedelta(seconds=1)
    return SimpleNamespace(
        reference=first.reference_id,
        first=first.id,
        beside=beside.id,
        head=head.id,
        other=OutcomeFactory().id,
        empty=ReferenceFactory().id,
        new=generate_id(later),
        newer=generate_id(later + timedelta(seconds=1)),
    )


def build_insert(**values):
    """Return SQL that inserts a copy of the head, overriding the columns in `values`."""
    values = {"id": "%(new)s", "sequence": "9", "deduplication_key": "'new'"} | values
    values.setdefault("supersedes_id", "NULL")
    select_list = ", ".join(values.get(column, column) for column in COLUMNS)
    return (
        f"INSERT INTO execution_outcome ({', '.join(COLUMNS)})"
        f" SELECT {select_list} FROM execution_outcome WHERE id = %(head)s"
    )


def build_pointer_update(record, target):
    return f"UPDATE execution_outcome SET superseded_by_id = {target} WHERE id = %({record})s"


def build_reference_update(assignments):
    return f"UPDATE execution_reference SET {assignments} WHERE id = %(reference)s"


def build_new_head(**values):
    return [
        build_pointer_update("head", "%(new)s"),
        build_insert(**{"superseded_by_id": "NULL"} | values),
        build_reference_update("head_id = %(new)s"),
    ]


def execute_statements(statements, chain):
    with transaction.atomic(), connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement, vars(chain))


BESIDE = {"took_head": "false", "superseded_by_id": "%(head)s"}
FORBIDDEN = {
    "delete": ("outcome_stays", ["DELETE FROM execution_outcome WHERE id = %(beside)s"]),
    "truncate": ("outcome_stays", ["TRUNCATE execution_outcome CASCADE"]),
    "delete a reference": ("reference_stays", ["DELETE FROM execution_reference"]),
    "point twice": ("outcome_stays", [build_pointer_update("first", "%(new)s")]),
    "clear a pointer": ("outcome_stays", [build_pointer_update("beside", "NULL")]),
    "point across references": (
        "outcome_pointer_within_reference",
        [build_insert(**BESIDE | {"superseded_by_id": "%(other)s"})],
    ),
    "two heads": ("outcome_one_head", [build_insert()]),
    "no head, by a cycle": ("outcome_points_forwards", [build_pointer_update("head", "%(first)s")]),
    "no head, by pointing at itself": (
        "outcome_points_forwards",
        [build_pointer_update("head", "%(head)s")],
    ),
    "no head, by pointing beside": (
        "outcome_pointer_within_reference|reference_head_is_the_head|outcome_sequence_once",
        [build_insert(**BESIDE), build_pointer_update("head", "%(new)s")],
    ),
    "no head, from the start": (
        "outcome_pointer_within_reference",
        [build_insert(reference_id="%(empty)s", superseded_by_id="%(newer)s")],
    ),
    "two corrections of one record": (
        "outcome_corrected_once",
        build_new_head(supersedes_id="%(first)s"),
    ),
    "correct itself": ("outcome_corrects_earlier", build_new_head(supersedes_id="%(new)s")),
    "correct across references": (
        "outcome_supersedes_within",
        build_new_head(supersedes_id="%(other)s"),
    ),
    "repeat a key": ("outcome_key_once", build_new_head(deduplication_key="deduplication_key")),
    "repeat a sequence": ("outcome_sequence_once", build_new_head(sequence="1")),
    "repeat the replaced head's sequence": ("outcome_sequence_once", build_new_head(sequence="3")),
    "repeat a sequence after an early check": (
        "outcome_sequence_once",
        ["SET CONSTRAINTS outcome_sequence_once IMMEDIATE", *build_new_head(sequence="1")],
    ),
    "repeat the head's sequence beside it": (
        "outcome_sequence_once",
        [build_insert(**BESIDE, sequence="3")],
    ),
    "repeat a sequence beside the head": (
        "outcome_one_head",
        [build_insert(**BESIDE, sequence="1")],
    ),
    "correct a record beside the head": (
        "outcome_supersedes_within",
        build_new_head(supersedes_id="%(beside)s"),
    ),
    "point at a record beside the head": (
        "outcome_pointer_within_reference",
        [build_insert(**BESIDE | {"superseded_by_id": "%(beside)s"})],
    ),
    "no reason": (
        "with_reason",
        build_new_head(supersedes_id="%(head)s", correction_reason="NULL"),
    ),
    "blank reason": (
        "with_reason",
        build_new_head(supersedes_id="%(head)s", correction_reason="' '"),
    ),
    "completed with no range": ("outcome_completed_has_range", build_new_head(actual_end="NULL")),
    "unknown status": ("outcome_status_known", build_new_head(status="'done'")),
    "closed, with an open head": (
        "reference_head_is_the_head",
        build_new_head(status="'inProgress'"),
    ),
    "closed by a replaced record": ("reference_head_is_the_head", build_new_head()[:2]),
    "closed against its head": (
        "closed_by_its_head",
        [build_reference_update("status = 'cancelled'")],
    ),
    "closed with no head": ("has_head_once_linked", [build_reference_update("head_id = NULL")]),
}


@pytest.mark.parametrize("name", FORBIDDEN)
def test_forbidden_write_is_rejected(chain, name):
    constraints, statements = FORBIDDEN[name]

    with pytest.raises(IntegrityError) as raised:
        execute_statements(statements, chain)

    violated = raised.value.__cause__.diag.constraint_name
    assert any(constraint in violated for constraint in constraints.split("|")), violated


@pytest.mark.parametrize(
    "statements", [build_new_head(supersedes_id="%(head)s"), [build_insert(**BESIDE)]]
)
def test_valid_write_with_the_same_sql_is_accepted(chain, statements):
    execute_statements(statements, chain)

    assert ExecutionOutcome.objects.filter(id=chain.new).exists()


@pytest.mark.parametrize("isolation_level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_concurrent_transactions_cannot_repeat_a_sequence(chain, isolation_level):
    with psycopg.connect(get_database_url()) as session:
        session.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation_level}")
        pointer_update, insert, reference_update = build_new_head()
        session.execute(pointer_update, vars(chain))
        execute_statements([build_insert(**BESIDE, id="%(newer)s", deduplication_key="'b'")], chain)
        session.execute(insert, vars(chain))
        session.execute(reference_update, vars(chain))

        with pytest.raises(psycopg.IntegrityError, match="outcome_sequence_once"):
            session.commit()


def test_every_immutable_column_rejects_updates(db):
    """Fails when a table gains a column and its AppendOnly trigger is not recreated."""
    immutable_columns = [
        (model._meta.db_table, column)
        for model in apps.get_models()
        for constraint in model._meta.constraints
        if isinstance(constraint, AppendOnly)
        for column in constraint.get_immutable_columns(model)
    ]
    assert ("execution_outcome", "document") in immutable_columns

    for table, column in immutable_columns:
        with pytest.raises(IntegrityError, match="is refused"), connection.cursor() as cursor:
            cursor.execute(f'UPDATE {table} SET "{column}" = "{column}"')
