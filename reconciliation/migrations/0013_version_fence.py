from django.db import migrations

from broker.core.db.version_fence import build_fence_view


class Migration(migrations.Migration):
    """An older version's Python API can no longer replay, recover or decide an effect."""

    dependencies = [("reconciliation", "0012_fewer_indexes")]

    operations = [
        build_fence_view("effect_subject", renames_table=True),
        migrations.AlterModelTable("pause", "effect_pause_rows"),
        build_fence_view("effect_pause"),
    ]
