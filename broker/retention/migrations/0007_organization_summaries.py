"""What is retained for each organization."""

from django.db import migrations, models

# The new table is empty until the next scan, and must not be read as a count of zero before then.
RESCAN_SQL = "UPDATE retention_survey SET finished_at = NULL, next_at = now()"


class Migration(migrations.Migration):
    dependencies = [("retention", "0006_export_history")]

    operations = [
        migrations.CreateModel(
            name="OrganizationRetentionSummary",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("scope", models.TextField(help_text="The relationship, or the action.")),
                ("policy", models.TextField(null=True)),
                ("period", models.TextField(null=True)),
                ("chains", models.BigIntegerField(default=0)),
                ("records", models.BigIntegerField(default=0)),
                ("effects", models.BigIntegerField(default=0)),
                ("first_until", models.DateTimeField(null=True)),
                ("last_until", models.DateTimeField(null=True)),
                ("organization_id", models.TextField()),
                (
                    "permanent_count",
                    models.BigIntegerField(
                        default=0,
                        help_text="Chains, or effects with no reference, whose period never ends.",
                    ),
                ),
            ],
            options={
                "db_table": "retention_holding_organization",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("organization_id", "scope", "kind"),
                        name="holding_organization_once",
                    )
                ],
            },
        ),
        migrations.RunSQL([RESCAN_SQL], migrations.RunSQL.noop),
    ]
