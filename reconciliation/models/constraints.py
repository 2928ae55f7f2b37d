from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from django.db import connection
from django.db.models import CheckConstraint, Model, Q

from broker.core.db.constraints import AppendOnly, SqlConstraint


class PrecompiledCheck(SqlConstraint):
    """A CHECK of `condition`, which it evaluates in a PL/pgSQL function of the same `name`.

    PostgreSQL parses and plans a CHECK's expression in each statement that writes the table, but a
    function's body once in a session. That pays for a long `condition` on a hot path.
    """

    def __init__(self, *, name: str, condition: Q) -> None:
        super().__init__(name=name, condition=condition)

    def build_statements(self, model: type[Model]) -> list[str]:
        condition = self.options["condition"]
        check: Any = CheckConstraint(name=self.name, condition=condition)
        expression = check._get_check_sql(model, connection.schema_editor())
        fields = [f for f in model._meta.fields if f.name in condition.referenced_base_fields]
        parameters = ", ".join(f'"{field.column}" {field.db_type(connection)}' for field in fields)
        columns = ", ".join(f'"{field.column}"' for field in fields)
        return [
            f"CREATE FUNCTION {self.name}({parameters}) RETURNS boolean LANGUAGE plpgsql IMMUTABLE "
            f"AS $$ BEGIN RETURN {expression}; END $$",
            f"ALTER TABLE {model._meta.db_table} ADD CONSTRAINT {self.name} "
            f"CHECK ({self.name}({columns}))",
        ]

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return f"DROP FUNCTION IF EXISTS {self.name} CASCADE"


class Erasable(AppendOnly):
    """Rows that are never updated, and deleted only when their effect is erased or disposed of."""

    def build_statements(self, model: type[Model]) -> list[str]:
        is_protected = "NOT (effect_is_erased(OLD.effect_id) OR broker_may_dispose(OLD.effect_id))"
        return [
            self.build_function_sql("only erasure or disposal removes these rows"),
            self.build_trigger_sql(model, "update", "UPDATE"),
            self.build_trigger_sql(model, "delete", "DELETE", is_protected),
            self.build_trigger_sql(model, "truncate", "TRUNCATE"),
        ]


def get_choices(members: Iterable[StrEnum]) -> list[tuple[str, str]]:
    return [(word.value, word.value) for word in members]


def get_values(members: Iterable[StrEnum]) -> list[str]:
    return [word.value for word in members]
