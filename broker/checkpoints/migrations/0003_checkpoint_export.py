from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("checkpoints", "0002_key_revocation")]

    operations = [
        migrations.CreateModel(
            name="CheckpointExport",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("position", models.BigIntegerField(null=True)),
                ("jws", models.TextField(default="")),
                ("succeeded_at", models.DateTimeField(null=True)),
                ("is_read_back", models.BooleanField(default=False)),
                ("failure", models.TextField(default="")),
                ("has_diverged", models.BooleanField(default=False)),
            ],
            options={
                "db_table": "checkpoint_export",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(id=1), name="checkpoint_export_is_single"
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="checkpoint",
            index=models.Index(
                models.F("position") - models.F("last_event"),
                models.F("position"),
                name="checkpoint_by_audit_entry",
            ),
        ),
    ]
