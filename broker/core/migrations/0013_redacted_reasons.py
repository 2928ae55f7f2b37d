from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("core", "0012_offboarding_and_labels")]

    operations = [
        migrations.AddField(
            model_name="auditreason",
            name="is_redacted",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
