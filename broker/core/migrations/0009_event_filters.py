from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("core", "0008_feed_head")]

    operations = [
        migrations.AddIndex(
            "event", models.Index(fields=["type", "audience_id", "position"], name="event_by_type")
        ),
        migrations.AddIndex(
            "event", models.Index(fields=["owner_id", "position"], name="event_by_owner")
        ),
        migrations.RemoveIndex("event", "event_owner"),
    ]
