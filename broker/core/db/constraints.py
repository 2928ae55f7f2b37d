"""Constraints that Django lacks. Declare them in `Meta.constraints`; migrations detect them.

The triggers have no bypass setting, so only the role that owns the tables can disable them.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import BaseConstraint, Model

_LOCK_SQL = """
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE integrity_constraint_violation USING CONSTRAINT = '{name}',
            MESSAGE = '{name} requires the isolation level READ COMMITTED';
    END IF;
    PERFORM FROM {lock} FOR NO KEY UPDATE;
"""


class SqlConstraint(BaseConstraint):
    """A constraint created by deferred SQL, which runs once all of the migration's tables exist."""

    def __init__(self, *, name: str, **options: Any) -> None:
        super().__init__(name=name)
        self.options = options

    def build_statements(self, model: type[Model]) -> list[str]:
        raise NotImplementedError

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        schema_editor.deferred_sql.extend(self.build_statements(model))

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        self.constraint_sql(model, schema_editor)
        # For a new table with a `db_default`, Django runs whatever this returns, even None.
        return ""

    def validate(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: only the database checks this constraint."""

    def deconstruct(self) -> tuple[str, Sequence[Any], dict[str, Any]]:
        path, args, kwargs = super().deconstruct()
        return path, args, kwargs | self.options

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SqlConstraint) and self.deconstruct() == other.deconstruct()


class CompositeForeignKey(SqlConstraint):
    """A foreign key over several columns, checked at commit."""

    def __init__(self, *, name: str, columns: list[str], table: str, to: list[str]) -> None:
        super().__init__(name=name, columns=columns, table=table, to=to)

    def build_statements(self, model: type[Model]) -> list[str]:
        columns, to = ", ".join(self.options["columns"]), ", ".join(self.options["to"])
        return [
            f"ALTER TABLE {model._meta.db_table} ADD CONSTRAINT {self.name} "
            f"FOREIGN KEY ({columns}) REFERENCES {self.options['table']} ({to}) "
            "DEFERRABLE INITIALLY DEFERRED"
        ]

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return f"ALTER TABLE {model._meta.db_table} DROP CONSTRAINT IF EXISTS {self.name}"


class _Triggers(SqlConstraint):
    """Triggers that share one function, which raises `integrity_constraint_violation`."""

    def build_function_sql(self, message: str) -> str:
        quoted = message.replace("'", "''")
        return (
            f"CREATE FUNCTION {self.name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            f"RAISE integrity_constraint_violation USING CONSTRAINT = '{self.name}', "
            f"MESSAGE = TG_OP || ' on ' || TG_TABLE_NAME || ' is refused: {quoted}'; END $$"
        )

    def build_trigger_sql(
        self, model: type[Model], suffix: str, event: str, when: str | None = None
    ) -> str:
        scope = f"ROW WHEN ({when})" if when else "STATEMENT"
        return (
            f"CREATE TRIGGER {self.name}_{suffix} BEFORE {event} ON {model._meta.db_table} "
            f"FOR EACH {scope} EXECUTE FUNCTION {self.name}()"
        )

    def remove_sql(self, model: Any, schema_editor: BaseDatabaseSchemaEditor | None) -> Any:
        return f"DROP FUNCTION IF EXISTS {self.name}() CASCADE"


class Refuse(_Triggers):
    """Reject `event` (such as UPDATE) on a row for which the SQL condition `when` is true."""

    def __init__(self, *, name: str, event: str, when: str, message: str) -> None:
        super().__init__(name=name, event=event, when=when, message=message)

    def build_statements(self, model: type[Model]) -> list[str]:
        return [
            self.build_function_sql(self.options["message"]),
            self.build_trigger_sql(model, "row", self.options["event"], self.options["when"]),
        ]


class DeferredCheck(_Triggers):
    """Require at commit the SQL `condition`, which may read other rows, of each row `NEW`.

    It is a constraint trigger on `event`, for the rows that match `when`. Unlike a foreign key it
    needs no unique index on its target, and locks nothing. So `condition` must either read
    immutable values, or follow a `lock`: the FROM clause of a row that its writers serialize on.
    With a `lock` it also requires READ COMMITTED, since an older snapshot would not show the rows
    of the lock's previous holder.
    """

    def __init__(self, *, name: str, event: str, when: str, condition: str, lock: str = "") -> None:
        super().__init__(name=name, event=event, when=when, condition=condition, lock=lock)

    def build_statements(self, model: type[Model]) -> list[str]:
        event, when, condition, lock = itemgetter("event", "when", "condition", "lock")(
            self.options
        )
        lock_sql = _LOCK_SQL.format(name=self.name, lock=lock) if lock else ""
        return [
            f"CREATE FUNCTION {self.name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            f"{lock_sql} IF {condition} THEN RETURN NULL; END IF; "
            f"RAISE integrity_constraint_violation USING CONSTRAINT = '{self.name}', "
            f"MESSAGE = TG_OP || ' on ' || TG_TABLE_NAME || ' violates {self.name}'; END $$",
            f"CREATE CONSTRAINT TRIGGER {self.name} AFTER {event} ON {model._meta.db_table} "
            f"DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN ({when}) "
            f"EXECUTE FUNCTION {self.name}()",
        ]


class AppendOnly(_Triggers):
    """Reject UPDATE, DELETE and TRUNCATE. Remove and add it again when the table gains a column.

    `mutable` columns may change, and `set_once` columns may go from NULL to a value. A row may
    be deleted only if the SQL function `broker_may_dispose` allows its `disposal_key` column.
    """

    def __init__(
        self,
        *,
        name: str,
        mutable: Sequence[str] = (),
        set_once: Sequence[str] = (),
        disposal_key: str | None = None,
    ) -> None:
        super().__init__(
            name=name, mutable=list(mutable), set_once=list(set_once), disposal_key=disposal_key
        )

    def get_immutable_columns(self, model: type[Model]) -> list[str]:
        columns = [str(field.column) for field in model._meta.fields if not field.generated]
        return [c for c in columns if c not in self.options["mutable"] + self.options["set_once"]]

    def build_statements(self, model: type[Model]) -> list[str]:
        immutable = ", ".join(f'"{column}"' for column in self.get_immutable_columns(model))
        key = self.options["disposal_key"]
        return [
            self.build_function_sql("the ledger is append-only"),
            self.build_trigger_sql(model, "update", f"UPDATE OF {immutable}"),
            self.build_trigger_sql(
                model, "delete", "DELETE", f"NOT broker_may_dispose(OLD.{key})" if key else "true"
            ),
            self.build_trigger_sql(model, "truncate", "TRUNCATE"),
            *(
                self.build_trigger_sql(
                    model, f"once_{n}", f'UPDATE OF "{c}"', f'OLD."{c}" IS NOT NULL'
                )
                for n, c in enumerate(self.options["set_once"])
            ),
        ]
