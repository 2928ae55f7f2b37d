from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("desk", "0001_tables")]

    operations = [
        migrations.AddField(
            model_name="overduealert",
            name="failure",
            field=models.TextField(
                db_default="", help_text="Why the last attempt failed, if it did."
            ),
        ),
    ]
