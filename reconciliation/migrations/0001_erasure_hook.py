from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("core", "0001_disposal_hook")]

    # For the delete triggers on erasable rows. PL/pgSQL looks the table up only when it runs.
    operations = [
        migrations.RunSQL(
            "CREATE FUNCTION effect_is_erased(uuid) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN"
            " RETURN EXISTS (SELECT FROM effect WHERE id = $1 AND erased_at IS NOT NULL); END $$",
            "DROP FUNCTION effect_is_erased(uuid) CASCADE",
        )
    ]
