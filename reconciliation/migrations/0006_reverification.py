import django.db.models.deletion
from django.db import migrations, models

from broker.core.db.constraints import AppendOnly

READ_PURPOSES = [
    *("precondition", "original", "live", "durable", "before-retry", "late"),
    *("after-data-loss", "reverify"),
]


class Migration(migrations.Migration):
    dependencies = [("reconciliation", "0005_dispatcher_clock")]

    operations = [
        migrations.CreateModel(
            name="Reverification",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="reverification",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                ("action", models.TextField()),
                (
                    "scheduled_at",
                    models.DateTimeField(help_text="A read of an older state is stale."),
                ),
                (
                    "due_at",
                    models.DateTimeField(
                        help_text="scheduled_at, or the end of a lease or a backoff."
                    ),
                ),
                (
                    "attempt_count",
                    models.IntegerField(help_text="Reads begun for this scheduled_at."),
                ),
                (
                    "has_disposed_successor",
                    models.BooleanField(
                        help_text="A later effect was dispatched on the subject, and has been disposed of."
                    ),
                ),
            ],
            options={
                "db_table": "effect_reverification",
                "indexes": [models.Index(fields=["action", "due_at"], name="reverification_due")],
            },
        ),
        migrations.AlterField(
            model_name="read",
            name="purpose",
            field=models.TextField(choices=[(purpose, purpose) for purpose in READ_PURPOSES]),
        ),
        migrations.AddField(
            model_name="contradiction",
            name="has_event",
            field=models.BooleanField(
                default=False, help_text="False if it was stored before the event existed."
            ),
            preserve_default=False,
        ),
        # The trigger lists the columns that it freezes, so it is created again.
        migrations.RemoveConstraint(model_name="contradiction", name="effect_contradiction_stays"),
        migrations.AddConstraint(
            model_name="contradiction",
            constraint=AppendOnly(
                name="effect_contradiction_stays",
                set_once=["reviewed_at"],
                disposal_key="effect_id",
            ),
        ),
    ]
