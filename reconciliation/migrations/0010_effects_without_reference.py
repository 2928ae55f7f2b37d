"""An index that lists an organization's effects that have no reference."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("reconciliation", "0009_approvals")]

    operations = [
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("reference", None)),
                fields=["organization_id", "serial", "action"],
                name="effect_without_reference",
            ),
        ),
    ]
