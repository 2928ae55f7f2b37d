from django.db import migrations

from broker.core.db.version_fence import build_fence_view

# An older process accepts a token for 0.5 s after reading it. This waits while `api_client` is
# locked, so that none is cached when the migration commits.
WAIT_FOR_TOKEN_CACHES = """
SELECT pg_sleep(0.5) WHERE EXISTS (SELECT FROM oauth2_provider_accesstoken WHERE expires > now())
"""


class Migration(migrations.Migration):
    """An older version can no longer start, authenticate a partner or deliver a webhook."""

    dependencies = [("core", "0013_redacted_reasons")]

    operations = [
        build_fence_view("deployment", renames_table=True),
        migrations.AlterModelTable("apiclient", "api_client_rows"),
        build_fence_view("api_client"),
        migrations.RunSQL(WAIT_FOR_TOKEN_CACHES, migrations.RunSQL.noop),
    ]
