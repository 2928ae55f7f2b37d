from django.db import migrations, models

from broker.core.db.constraints import AppendOnly

MUTABLE_COLUMNS = [
    *("status", "version", "head_id", "head_status", "record_count", "last_digest"),
    *("last_recorded_at", "corrected_version", "reports", "conflict_sequence", "disputed_by"),
    "noted_sequence",
]


class Migration(migrations.Migration):
    dependencies = [("outcomes", "0003_redactions")]

    operations = [
        migrations.RemoveConstraint("executionreference", "reference_stays"),
        migrations.RemoveConstraint("disposedid", "execution_disposed_stays"),
        migrations.AddField(
            "executionreference",
            "exchange_id",
            models.TextField(
                db_collation="C", help_text="The id that its participants share, if any.", null=True
            ),
        ),
        migrations.AddField(
            "disposedid",
            "exchange_hash",
            models.TextField(
                db_collation="C", help_text="A keyed hash of a reference's exchange.", null=True
            ),
        ),
        migrations.AddConstraint(
            "executionreference",
            models.UniqueConstraint(
                fields=("exchange_id", "relationship", "audience_id"),
                condition=models.Q(exchange_id__isnull=False),
                name="reference_exchange_once",
            ),
        ),
        migrations.AddConstraint(
            "disposedid",
            models.UniqueConstraint(
                fields=("exchange_hash",),
                condition=models.Q(exchange_hash__isnull=False),
                name="disposed_exchange_once",
            ),
        ),
        migrations.AddConstraint(
            "executionreference",
            AppendOnly(name="reference_stays", mutable=MUTABLE_COLUMNS, disposal_key="id"),
        ),
        migrations.AddConstraint("disposedid", AppendOnly(name="execution_disposed_stays")),
    ]
