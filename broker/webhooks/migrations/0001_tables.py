import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("core", "0003_position_events"),
    ]

    operations = [
        migrations.CreateModel(
            name="Webhook",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("url", models.TextField()),
                (
                    "types",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        help_text="Null means every type.",
                        null=True,
                        size=None,
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "started_after",
                    models.TextField(help_text="The feed's cursor when this was registered."),
                ),
                ("position", models.BigIntegerField()),
                (
                    "lease",
                    models.UUIDField(
                        help_text="Held by the one courier that is sending.", null=True
                    ),
                ),
                (
                    "available_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        help_text="When the lease runs out, or the endpoint's rest ends.",
                    ),
                ),
                ("last_success_at", models.DateTimeField(null=True)),
                ("last_failure_at", models.DateTimeField(null=True)),
                (
                    "last_failure",
                    models.TextField(blank=True, help_text="In our words, never the receiver's."),
                ),
                (
                    "failing_since",
                    models.DateTimeField(help_text="Cleared by any success.", null=True),
                ),
                ("failures_in_a_row", models.IntegerField(default=0)),
                (
                    "given_up",
                    models.BigIntegerField(default=0, help_text="Events whose three days ran out."),
                ),
                ("disabled_at", models.DateTimeField(null=True)),
                (
                    "organization",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.organization",
                    ),
                ),
            ],
            options={
                "db_table": "webhook",
            },
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("ciphertext", models.TextField()),
                (
                    "expires_at",
                    models.DateTimeField(help_text="Set when another replaces it.", null=True),
                ),
                (
                    "webhook",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="secrets",
                        to="webhooks.webhook",
                    ),
                ),
            ],
            options={
                "db_table": "webhook_secret",
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("expires_at", None)),
                        fields=("webhook",),
                        name="webhook_one_current_secret",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Retry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.BigIntegerField()),
                ("attempts", models.IntegerField()),
                ("first_failed_at", models.DateTimeField()),
                ("due_at", models.DateTimeField()),
                (
                    "webhook",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="retries",
                        to="webhooks.webhook",
                    ),
                ),
            ],
            options={
                "db_table": "webhook_retry",
                "indexes": [models.Index(fields=["webhook", "due_at"], name="webhook_retry_due")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("webhook", "position"), name="webhook_retry_once"
                    )
                ],
            },
        ),
    ]
