"""Raw SQL that inserts a changed copy of a row, to test constraints."""


def build_copy_sql(table, where, **changes):
    """Return SQL that inserts a copy of the row matching `where`, with `changes` applied."""
    pairs = ", ".join(f"'{column}', {value}" for column, value in changes.items())
    return (
        f"INSERT INTO {table} SELECT (jsonb_populate_record(t, jsonb_build_object({pairs}))).*"
        f" FROM {table} t WHERE {where}"
    )
