from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Verification",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("requested_by", models.TextField()),
                ("requested_at", models.DateTimeField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("intact", "Intact"),
                            ("damaged", "Damaged"),
                            ("interrupted", "Interrupted"),
                        ]
                    ),
                ),
                (
                    "heard_at",
                    models.DateTimeField(help_text="When it last made progress, or ended."),
                ),
                ("percent", models.SmallIntegerField(default=0)),
                (
                    "checked",
                    models.JSONField(
                        default=list, help_text="Pairs of what was checked, and how many."
                    ),
                ),
                ("flaw_count", models.BigIntegerField(default=0)),
                ("flaws", models.JSONField(default=list, help_text="The first of them.")),
                ("notes", models.JSONField(default=list)),
            ],
            options={
                "db_table": "ledger_verification",
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("state", "waiting")),
                        fields=("state",),
                        name="verification_waits_once",
                    )
                ],
            },
        ),
    ]
