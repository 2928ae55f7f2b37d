from django.db import migrations

import broker.core.db.constraints


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0004_period_functions"),
    ]

    operations = [
        migrations.AddConstraint(
            model_name="partnerrelationship",
            constraint=broker.core.db.constraints.Refuse(
                event="UPDATE OF retention_policy_id",
                message="a retention policy can be replaced only by one that is no shorter",
                name="relationship_retention_never_shortens",
                when="broker_policy_shortens(OLD.retention_policy_id, NEW.retention_policy_id)",
            ),
        ),
        migrations.AddConstraint(
            model_name="partnerrelationship",
            constraint=broker.core.db.constraints.AppendOnly(
                disposal_key=None,
                mutable=["retention_policy_id", "completion", "disclose"],
                name="relationship_stays",
                set_once=[],
            ),
        ),
        migrations.AddConstraint(
            model_name="retentionpolicy",
            constraint=broker.core.db.constraints.Refuse(
                event="UPDATE OF period",
                message="a retention period cannot be shortened",
                name="policy_never_shortens",
                when="broker_period_shortens(OLD.period, NEW.period)",
            ),
        ),
        migrations.AddConstraint(
            model_name="retentionpolicy",
            constraint=broker.core.db.constraints.AppendOnly(
                disposal_key=None, mutable=["period"], name="policy_stays", set_once=[]
            ),
        ),
    ]
