from django.db import migrations


class Migration(migrations.Migration):
    """The function that delete guards ask. Until disposal replaces it, nothing may go."""

    operations = [
        migrations.RunSQL(
            "CREATE FUNCTION broker_may_dispose(uuid) RETURNS boolean LANGUAGE sql RETURN false",
            "DROP FUNCTION broker_may_dispose(uuid) CASCADE",
        )
    ]
