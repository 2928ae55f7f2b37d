import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models
from django.db.models.functions import Now

BACKFILL_SQL = """
    UPDATE effect_assignment SET assigned_at = coalesce(
        (SELECT max(at) FROM audit_entry
         WHERE target_id = effect_id::text AND action = 'effect.assign'),
        assigned_at)
"""


class Migration(migrations.Migration):
    dependencies = [("desk", "0002_alert_failure")]

    operations = [
        migrations.AddField(
            model_name="assignment",
            name="assigned_at",
            field=models.DateTimeField(db_default=Now()),
        ),
        migrations.AlterField(
            model_name="assignment",
            name="assignee",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddIndex(
            model_name="assignment",
            index=models.Index(fields=["assigned_at", "effect"], name="assignment_by_time"),
        ),
        migrations.AddIndex(
            model_name="assignment",
            index=models.Index(
                fields=["assignee", "assigned_at", "effect"], name="assignment_by_assignee"
            ),
        ),
        migrations.RunSQL(BACKFILL_SQL, migrations.RunSQL.noop),
    ]
