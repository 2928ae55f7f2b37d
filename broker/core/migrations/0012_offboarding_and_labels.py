"""Offboarded organizations, and clients' labels and last use."""

from django.db import migrations, models

import broker.core.db.constraints

SQL = """
-- Returns why the organization may not write, or null. The key is `LockKey.ORGANIZATION_ACCESS`.
-- It is volatile, so its query has a snapshot from after the lock, unlike the calling statement.
CREATE FUNCTION broker_check_access(checked_id text) RETURNS text LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared(x'6F625F6F'::int, hashtext(checked_id)) THEN
        RETURN 'offboarding';
    END IF;
    RETURN (SELECT 'offboarded' FROM organization
            WHERE id = checked_id AND offboarded_at IS NOT NULL);
END $$;

CREATE FUNCTION organization_is_active() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- The lock makes a concurrent offboarding commit first, or see the new row.
    IF (SELECT offboarded_at IS NOT NULL FROM organization
        WHERE id = NEW.organization_id FOR SHARE) THEN
        RAISE integrity_constraint_violation USING CONSTRAINT = 'organization_is_active',
            MESSAGE = TG_OP || ' on ' || TG_TABLE_NAME || ' is refused: organization is offboarded';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER organization_is_active
    BEFORE INSERT OR UPDATE OF organization_id, revoked_at ON api_client
    FOR EACH ROW WHEN (NEW.revoked_at IS NULL) EXECUTE FUNCTION organization_is_active();
CREATE TRIGGER organization_is_active BEFORE INSERT OR UPDATE ON partner_relationship_member
    FOR EACH ROW EXECUTE FUNCTION organization_is_active();

CREATE INDEX access_token_by_client_and_time
    ON oauth2_provider_accesstoken (application_id, created);
"""
REVERSE = """
DROP FUNCTION broker_check_access(text), organization_is_active() CASCADE;
DROP INDEX access_token_by_client_and_time;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0011_export_history"),
    ]

    operations = [
        migrations.RemoveConstraint(model_name="organization", name="organization_stays"),
        migrations.AddField(
            model_name="organization",
            name="offboarded_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddConstraint(
            model_name="organization",
            constraint=broker.core.db.constraints.AppendOnly(
                disposal_key=None,
                mutable=["name"],
                name="organization_stays",
                set_once=["offboarded_at"],
            ),
        ),
        migrations.AddField(
            model_name="apiclient",
            name="label",
            field=models.CharField(blank=True, db_default="", default="", max_length=100),
        ),
        migrations.AddField(
            model_name="apiclient",
            name="last_token_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.RunSQL(SQL, REVERSE),
    ]
