from django.db import migrations, models

from broker.core.db.constraints import AppendOnly


class Migration(migrations.Migration):
    dependencies = [("reconciliation", "0004_data_loss")]

    operations = [
        migrations.AddField(
            model_name="recoveryrecord",
            name="dispatcher_clock",
            field=models.JSONField(
                help_text="A HostClock read at submitted_at. Format version 2 has none.", null=True
            ),
        ),
        # The trigger lists the columns that it freezes, so it is created again.
        migrations.RemoveConstraint(
            model_name="recoveryrecord", name="effect_recovery_record_stays"
        ),
        migrations.AddConstraint(
            model_name="recoveryrecord",
            constraint=AppendOnly(name="effect_recovery_record_stays", disposal_key="effect_id"),
        ),
    ]
