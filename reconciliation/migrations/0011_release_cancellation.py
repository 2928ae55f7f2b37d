import django.db.models.deletion
from django.db import migrations, models

import broker.core.db.constraints


class Migration(migrations.Migration):
    dependencies = [("reconciliation", "0010_effects_without_reference")]

    operations = [
        migrations.RemoveConstraint(model_name="release", name="effect_release_stays"),
        migrations.RemoveIndex(model_name="release", name="release_to_approve"),
        migrations.AlterField(
            model_name="release",
            name="effect",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="releases",
                to="reconciliation.effect",
            ),
        ),
        migrations.AlterField(
            model_name="release",
            name="request_entry",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.PROTECT,
                primary_key=True,
                related_name="+",
                serialize=False,
                to="core.auditentry",
            ),
        ),
        migrations.AddField(
            model_name="release", name="cancelled_by", field=models.TextField(null=True)
        ),
        migrations.AddField(
            model_name="release", name="cancelled_at", field=models.DateTimeField(null=True)
        ),
        migrations.AddField(
            model_name="release",
            name="cancellation_entry",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="core.auditentry",
            ),
        ),
        migrations.AddIndex(
            model_name="release",
            index=models.Index(
                condition=models.Q(approved_at=None, cancelled_at=None),
                fields=["requested_at"],
                name="release_to_approve",
            ),
        ),
        migrations.AddConstraint(
            model_name="release",
            constraint=models.UniqueConstraint(
                condition=models.Q(cancelled_at=None),
                fields=("effect",),
                name="release_one_per_effect",
            ),
        ),
        migrations.AddConstraint(
            model_name="release",
            constraint=models.CheckConstraint(
                condition=models.Q(cancelled_by=None, cancelled_at=None, cancellation_entry=None)
                | models.Q(
                    approved_at=None,
                    cancelled_by__isnull=False,
                    cancelled_by__startswith="staff:",
                    cancelled_at__isnull=False,
                    cancellation_entry__isnull=False,
                ),
                name="release_approved_or_cancelled",
            ),
        ),
        migrations.AddConstraint(
            model_name="release",
            constraint=broker.core.db.constraints.AppendOnly(
                name="effect_release_stays",
                mutable=["overtaken_by"],
                set_once=[
                    *("approved_by", "approved_at", "approval_entry_id"),
                    *("cancelled_by", "cancelled_at", "cancellation_entry_id"),
                ],
                disposal_key="effect_id",
            ),
        ),
    ]
