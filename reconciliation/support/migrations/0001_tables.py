import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("reconciliation", "0002_effects"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Assignment",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="assignment",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                (
                    "assignee",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "db_table": "effect_assignment",
            },
        ),
        migrations.CreateModel(
            name="OverdueAlert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("action", models.TextField()),
                ("channel", models.TextField()),
                ("due_at", models.DateTimeField()),
            ],
            options={
                "db_table": "overdue_alert",
                "constraints": [
                    models.UniqueConstraint(fields=("action", "channel"), name="one_alert_each")
                ],
            },
        ),
        migrations.CreateModel(
            name="VerifyRun",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("requested_by", models.TextField(help_text="A staff member's name.")),
                ("requested_at", models.DateTimeField()),
                (
                    "reason",
                    models.TextField(
                        help_text="Emptied at the end. Each effect keeps its own copy, which can be erased."
                    ),
                ),
                ("total", models.IntegerField()),
                ("finished_at", models.DateTimeField(null=True)),
            ],
            options={
                "db_table": "verify_run",
                "indexes": [
                    models.Index(
                        condition=models.Q(("finished_at", None)),
                        fields=["id"],
                        name="verify_run_unfinished",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="VerifyItem",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "effect_id",
                    models.UUIDField(help_text="No foreign key: the effect may be disposed of."),
                ),
                ("claimed_until", models.DateTimeField(null=True)),
                (
                    "answer",
                    models.TextField(
                        help_text="An outcome, a problem's code, or 'stopped'.", null=True
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="items",
                        to="desk.verifyrun",
                    ),
                ),
            ],
            options={
                "db_table": "verify_item",
                "indexes": [
                    models.Index(fields=["run", "answer", "id"], name="verify_item_by_answer")
                ],
            },
        ),
    ]
