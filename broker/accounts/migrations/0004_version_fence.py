from django.db import migrations

from broker.core.db.version_fence import build_fence_view


class Migration(migrations.Migration):
    """An older version can no longer read a staff member's session."""

    dependencies = [("sign_in", "0003_entra_identity"), ("sessions", "0001_initial")]

    operations = [build_fence_view("django_session", renames_table=True)]
