"""The one place where a redaction takes effect: the SQL through which stored text is read.

A redaction adds a row to `redacted_version`, and never changes the stored row. The model fields
here select the latest version in place of their column, so no ORM read can miss a redaction. Raw
SQL uses `build_document_sql` or `build_visible_sql`. A row that was never redacted costs one
probe of that small table, in the same statement.
"""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.fields.array import (  # type: ignore[attr-defined]
    ArrayContains,
    ArrayOverlap,
)
from django.db import models
from django.db.models.expressions import Col

from broker.checkpoints.signing import build_current_token_sql

# By the name of a stored column, what replaces it: an expression on the row `version`.
_REDACTED_VALUES = {
    "document": f"""
        left(version.document, -1) || ',"redaction":' || left(version.summary, -1)
        || ',"statement":"' || {build_current_token_sql("version.statement")} || '"}}}}'
    """,
    "correction_reason": "version.correction_reason",
    "external_refs": "version.document",
    "search_terms": "version.search_terms",
}


def build_redacted_sql(table: str, column: str) -> str:
    """Return SQL for the redacted `column` of the row `table`, or NULL if it has no redaction."""
    return f"""(
        SELECT {_REDACTED_VALUES[column]} FROM redacted_version version
        WHERE version.target_id = {table}.id ORDER BY version.number DESC LIMIT 1
    )"""


def build_visible_sql(table: str, column: str) -> str:
    """Return SQL for `column` as readers may see it. `table` is a record's or reference's alias."""
    return f"coalesce({build_redacted_sql(table, column)}, {table}.{column})"


def build_document_sql(table: str) -> str:
    """Return SQL for the `Record.document` of the `execution_outcome` row aliased `table`."""
    return build_visible_sql(table, "document")


class _VisibleColumn(Col):
    """A column that is redacted in a select list. Constraints and indexes get the stored one."""

    def build_sql(self, compiler: Any) -> str:
        table = compiler.quote_name(self.alias)
        return build_visible_sql(table, str(self.target.column))

    def select_format(self, compiler: Any, sql: str, params: Any) -> tuple[str, Any]:
        return self.build_sql(compiler), params


class RedactableTextField(models.TextField):
    """A text column that is selected as redacted. Migrations see a plain `TextField`."""

    def get_col(self, alias: str, output_field: Any = None) -> Col:
        return _VisibleColumn(alias, self, output_field)

    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.TextField", args, kwargs


class SearchTermsField(ArrayField):
    """Search terms, of which a redacted one is neither selected nor matched."""

    def get_col(self, alias: str, output_field: Any = None) -> Col:
        return _VisibleColumn(alias, self, output_field)

    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "django.contrib.postgres.fields.ArrayField", args, kwargs


def _compile_visible_match(lookup: Any, compiler: Any, connection: Any) -> tuple[str, Any]:
    """Match the stored terms, which have the index, and then the visible ones of each match."""
    stored, _ = lookup.process_lhs(compiler, connection)
    terms, params = lookup.process_rhs(compiler, connection)
    condition = f"{lookup.postgres_operator} {terms}"
    visible = lookup.lhs.build_sql(compiler)
    return f"({stored} {condition} AND {visible} {condition})", (*params, *params)


@SearchTermsField.register_lookup
class _VisibleContains(ArrayContains):  # type: ignore[misc]
    as_postgresql = _compile_visible_match


@SearchTermsField.register_lookup
class _VisibleOverlap(ArrayOverlap):  # type: ignore[misc]
    as_postgresql = _compile_visible_match
