import django.contrib.postgres.fields
import django.contrib.postgres.indexes
from django.db import migrations, models

# A key holds the entry's segment of 65,536 ids, its kind, and 20 bits of a trigram's hash. GIN
# never deletes a key, so it must not hold the text, which an erasure could not remove.
LIST_TRIGRAM_KEYS = """
CREATE FUNCTION broker_list_trigram_keys(id bigint, kind smallint, texts text[]) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    prefix bigint := ((id >> 16 << 4) | kind) << 20;
BEGIN
    RETURN ARRAY(
        SELECT prefix | (hashtext(substr(whole, generate_series(1, length(whole) - 2), 3)) & 1048575)
        FROM unnest(texts) whole
    );
END $$;
"""

# The numbers are values of `rules.Kind`. The DELETE is a statement after the one that takes
# `LockKey.SEARCH_INDEX`, so it sees the entries of the batch that it waited for.
DELETE_ENTRIES = """
CREATE FUNCTION broker_delete_search_entries(entry_kind integer, target_ids text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF cardinality(target_ids) > 0 THEN
        PERFORM pg_advisory_xact_lock_shared(x'6F625F73'::bigint);
        DELETE FROM search_entry WHERE kind = entry_kind AND target_id = ANY(target_ids);
    END IF;
END $$;

CREATE FUNCTION broker_unindex_deleted_rows() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM broker_delete_search_entries(TG_ARGV[0]::integer, ARRAY(SELECT id::text FROM deleted));
    RETURN NULL;
END $$;

-- A subject's text stays while another of its effects has details.
CREATE FUNCTION broker_unindex_deleted_details() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM broker_delete_search_entries(3, ARRAY(SELECT effect_id::text FROM deleted));
    PERFORM broker_delete_search_entries(1, ARRAY(
        SELECT key FROM (
            SELECT DISTINCT (SELECT subject_id FROM effect WHERE id = effect_id) AS key FROM deleted
        ) subjects
        WHERE (
            SELECT true FROM effect WHERE subject_id = key
            AND (SELECT true FROM effect_details WHERE effect_id = effect.id) LIMIT 1
        ) IS NULL
    ));
    RETURN NULL;
END $$;

-- The redaction's event makes the indexer add what remains.
CREATE FUNCTION broker_unindex_redacted_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM broker_delete_search_entries(
        CASE WHEN NEW.outcome_id IS NULL THEN 4 ELSE 5 END, ARRAY[NEW.target_id::text]
    );
    RETURN NULL;
END $$;

CREATE TRIGGER reference_deletes_search_entries AFTER DELETE ON execution_reference
REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION broker_unindex_deleted_rows(4);
CREATE TRIGGER outcome_deletes_search_entries AFTER DELETE ON execution_outcome
REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION broker_unindex_deleted_rows(5);
CREATE TRIGGER effect_deletes_search_entries AFTER DELETE ON effect
REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION broker_unindex_deleted_rows(2);
CREATE TRIGGER effect_details_deletes_search_entries AFTER DELETE ON effect_details
REFERENCING OLD TABLE AS deleted
FOR EACH STATEMENT EXECUTE FUNCTION broker_unindex_deleted_details();
CREATE TRIGGER redacted_version_deletes_search_entry AFTER INSERT ON redacted_version
FOR EACH ROW EXECUTE FUNCTION broker_unindex_redacted_row();
"""

# ANALYZE would copy sample texts into pg_statistic, where no erasure reaches them.
OMIT_STATISTICS = """
ALTER TABLE search_entry ALTER texts SET STATISTICS 0;
ALTER INDEX search_entry_by_trigram ALTER 1 SET STATISTICS 0;
"""

DROP_FUNCTIONS = """
DROP FUNCTION broker_delete_search_entries, broker_unindex_deleted_rows,
    broker_unindex_deleted_details, broker_unindex_redacted_row CASCADE
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [("outcomes", "0003_redactions"), ("reconciliation", "0008_external_refs")]

    operations = [
        migrations.RunSQL([LIST_TRIGRAM_KEYS], "DROP FUNCTION broker_list_trigram_keys"),
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("kind", models.SmallIntegerField(help_text="A `rules.Kind`.")),
                (
                    "target_id",
                    models.TextField(db_collation="C", help_text="A UUID, or a subject's key."),
                ),
                (
                    "texts",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        help_text="Each as `rules.fold_text` returns it.",
                    ),
                ),
            ],
            options={
                "db_table": "search_entry",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("kind", "target_id"), name="search_entry_is_unique"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Cursor",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                (
                    "event_position",
                    models.BigIntegerField(help_text="The last event whose rows are indexed."),
                ),
                (
                    "backfill_kind",
                    models.SmallIntegerField(
                        help_text="Null once the backfill is done.", null=True
                    ),
                ),
                (
                    "backfill_after",
                    models.UUIDField(help_text="The last id of that kind it indexed.", null=True),
                ),
            ],
            options={
                "db_table": "search_cursor",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("id", 1)), name="search_cursor_is_single"
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="entry",
            index=django.contrib.postgres.indexes.GinIndex(
                models.Func("id", "kind", "texts", function="broker_list_trigram_keys"),
                gin_pending_list_limit=64,
                name="search_entry_by_trigram",
            ),
        ),
        migrations.RunSQL([DELETE_ENTRIES, OMIT_STATISTICS], DROP_FUNCTIONS),
    ]
