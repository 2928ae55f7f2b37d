import django.contrib.postgres.fields
from django.db import migrations, models

import broker.core.db.constraints
import broker.core.models.partners


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0009_event_filters"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="partnerrelationship",
            name="relationship_stays",
        ),
        migrations.AddField(
            model_name="partnerrelationship",
            name="allowed_keys",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                blank=True,
                db_default=[],
                default=list,
                validators=[broker.core.models.partners.validate_allowed_keys],
            ),
        ),
        migrations.AddConstraint(
            model_name="partnerrelationship",
            constraint=broker.core.db.constraints.AppendOnly(
                disposal_key=None,
                mutable=["retention_policy_id", "completion", "disclose", "allowed_keys"],
                name="relationship_stays",
                set_once=[],
            ),
        ),
    ]
