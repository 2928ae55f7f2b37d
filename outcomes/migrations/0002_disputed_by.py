from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models

from broker.core.db.constraints import AppendOnly

EMPTY_ARRAY = models.Value("{}")


class Migration(migrations.Migration):
    """Existing references start with no dispute: their records are tallied under rule version 1."""

    dependencies = [("outcomes", "0001_initial")]

    operations = [
        migrations.RemoveConstraint("executionreference", "reference_stays"),
        migrations.AddField(
            "executionreference",
            "disputed_by",
            ArrayField(
                models.TextField(),
                db_default=EMPTY_ARRAY,
                help_text="Who reported a closing status with its own confirmation disputed.",
            ),
        ),
        migrations.AddConstraint(
            "executionreference",
            AppendOnly(
                name="reference_stays",
                mutable=[
                    "status",
                    "version",
                    "head_id",
                    "head_status",
                    "record_count",
                    "last_digest",
                    "last_recorded_at",
                    "corrected_version",
                    "reports",
                    "conflict_sequence",
                    "disputed_by",
                    "noted_sequence",
                ],
                disposal_key="id",
            ),
        ),
        migrations.RemoveIndex("executionreference", "reference_disputed"),
        migrations.AddIndex(
            "executionreference",
            models.Index(
                fields=["id"],
                condition=models.Q(head_status="disputed") | ~models.Q(disputed_by=EMPTY_ARRAY),
                name="reference_disputed",
            ),
        ),
    ]
