from django.db import migrations, models

from broker.core.db.constraints import DeferredCheck

MODEL = "executionoutcome"
POINTER_SET = "INSERT OR UPDATE OF superseded_by_id"
TARGET_TOOK_HEAD_SQL = """(
    SELECT took_head AND reference_id = NEW.reference_id FROM execution_outcome WHERE id = NEW.{}
)"""
SEQUENCE_BY_KEY_SQL = """(
    SELECT sequence FROM execution_outcome
    WHERE CASE WHEN superseded_by_id IS NULL THEN 0 ELSE sequence END = ANY(ARRAY[{}])
      AND reference_id = NEW.reference_id
    ORDER BY CASE WHEN superseded_by_id IS NULL THEN 0 ELSE sequence END LIMIT 1
)"""
IS_HEAD_SEQUENCE_UNIQUE_SQL = f"""(
    SELECT {SEQUENCE_BY_KEY_SQL.format("head.sequence")} IS NULL
    FROM {SEQUENCE_BY_KEY_SQL.format(0)} head
)"""


class Migration(migrations.Migration):
    """Builds one index and rewrites no row. The old constraints held for the existing rows."""

    dependencies = [("outcomes", "0005_disputes_and_actual_times")]

    operations = [
        migrations.RemoveConstraint(MODEL, "outcome_pointer_within_reference"),
        migrations.RemoveConstraint(MODEL, "outcome_supersedes_within_reference"),
        migrations.RemoveConstraint(MODEL, "outcome_pointer_target"),
        migrations.RemoveConstraint(MODEL, "outcome_sequence_once"),
        migrations.RemoveConstraint(MODEL, "outcome_one_head"),
        migrations.RemoveField(MODEL, "target_took_head"),
        migrations.AddConstraint(
            MODEL,
            models.UniqueConstraint(
                models.Case(models.When(superseded_by_id=None, then=0), default="sequence"),
                "reference",
                name="outcome_one_head",
            ),
        ),
        migrations.AddConstraint(
            MODEL,
            DeferredCheck(
                name="outcome_sequence_once",
                event=POINTER_SET,
                when="NEW.superseded_by_id IS NOT NULL",
                lock="execution_reference WHERE id = NEW.reference_id",
                condition=IS_HEAD_SEQUENCE_UNIQUE_SQL,
            ),
        ),
        migrations.AddConstraint(
            MODEL,
            DeferredCheck(
                name="outcome_pointer_within_reference",
                event=POINTER_SET,
                when="NEW.superseded_by_id IS NOT NULL",
                condition=TARGET_TOOK_HEAD_SQL.format("superseded_by_id"),
            ),
        ),
        migrations.AddConstraint(
            MODEL,
            DeferredCheck(
                name="outcome_supersedes_within_reference",
                event="INSERT",
                when="NEW.supersedes_id IS NOT NULL",
                condition=TARGET_TOOK_HEAD_SQL.format("supersedes_id"),
            ),
        ),
    ]
