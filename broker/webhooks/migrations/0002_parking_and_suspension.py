import django.db.models.deletion
from django.db import migrations, models
from django.db.models.functions import Now

# Registration has always been audited, with the actor `client:ORGANIZATION/CLIENT_ID`.
SET_REGISTERING_CLIENTS = """
    UPDATE webhook SET registered_by_id = application.id
    FROM audit_entry entry, oauth2_provider_application application
    WHERE entry.target_id = webhook.id::text AND entry.action = 'webhook.added'
      AND entry.actor = 'client:' || webhook.organization_id || '/' || application.client_id
"""

# Nothing is being sent to these. Unsuspended, they would restart when a client is added.
SUSPEND_WITHOUT_CLIENT = """
    UPDATE webhook SET suspended_at = now(), lease = NULL WHERE NOT EXISTS (
        SELECT FROM api_client
        WHERE organization_id = webhook.organization_id AND revoked_at IS NULL
    )
"""

# `given_up` counted events without recording which. So every event that such a webhook was ever
# due is parked: from its registration, or from an earlier replay. Delivery is at least once, and
# nothing is sent before a resume. A cursor begins with its position, as eight big-endian bytes.
PARK_GIVEN_UP_EVENTS = """
    INSERT INTO webhook_retry (webhook_id, position, attempts, first_failed_at, due_at)
    SELECT webhook.id, event.position, 0, now(), NULL
    FROM webhook
    CROSS JOIN LATERAL (
        SELECT least(
            CASE WHEN started_after = 'start' THEN 0 ELSE ('x' || left(encode(
                decode(translate(left(started_after, 12), '-_', '+/'), 'base64'), 'hex'
            ), 16))::bit(64)::bigint END,
            min((details::json ->> 'after')::bigint)
        ) AS position
        FROM audit_entry WHERE target_id = webhook.id::text AND action = 'webhook.replayed'
    ) lowest
    JOIN audience ON audience.organization_ids @> ARRAY[webhook.organization_id::text]
    JOIN event ON event.audience_id = audience.id
              AND event.position > lowest.position AND event.position <= webhook.position
    WHERE webhook.given_up > 0 AND (webhook.types IS NULL OR event.type = ANY (webhook.types))
    ON CONFLICT (webhook_id, position) DO NOTHING
"""


class Migration(migrations.Migration):
    dependencies = [("webhooks", "0001_tables")]

    operations = [
        migrations.AddField(
            "webhook",
            "registered_by",
            models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="core.apiclient",
            ),
        ),
        migrations.AddField(
            "webhook",
            "scheduled_at",
            models.DateTimeField(db_default=Now(), help_text="When `available_at` was set."),
        ),
        migrations.AddField(
            "webhook",
            "suspended_at",
            models.DateTimeField(help_text="Only an administrator clears it.", null=True),
        ),
        migrations.AlterField(
            "webhook",
            "lease",
            models.UUIDField(help_text="The token of the worker that is sending.", null=True),
        ),
        migrations.AlterField(
            "webhook",
            "available_at",
            models.DateTimeField(
                db_default=Now(), help_text="When the lease or the endpoint's backoff ends."
            ),
        ),
        migrations.AddField(
            "retry",
            "scheduled_at",
            models.DateTimeField(db_default=Now(), help_text="When `due_at` was set."),
        ),
        migrations.AlterField(
            "retry",
            "due_at",
            models.DateTimeField(help_text="Null while parked: a resume sends it.", null=True),
        ),
        migrations.AddIndex(
            "retry", models.Index(fields=["scheduled_at"], name="webhook_retry_scheduled")
        ),
        # The column stays, because processes of the last release read it during a rolling upgrade.
        migrations.RunSQL(
            "ALTER TABLE webhook ALTER given_up SET DEFAULT 0",
            "ALTER TABLE webhook ALTER given_up DROP DEFAULT",
            state_operations=[migrations.RemoveField("webhook", "given_up")],
        ),
        migrations.RunSQL(
            [
                # A deferred foreign key check would block the index that Django creates last.
                "SET CONSTRAINTS ALL IMMEDIATE",
                SET_REGISTERING_CLIENTS,
                SUSPEND_WITHOUT_CLIENT,
                PARK_GIVEN_UP_EVENTS,
            ],
            "SET CONSTRAINTS ALL IMMEDIATE; UPDATE webhook_retry SET due_at = now()",
        ),
    ]
