from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("reconciliation", "0002_effects")]

    # Django gives a text key a second index for LIKE, which under collation C repeats the first.
    operations = [
        migrations.RunSQL(
            "DROP INDEX IF EXISTS effect_subject_key_0c2028fb_like", migrations.RunSQL.noop
        )
    ]
