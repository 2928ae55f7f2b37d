"""A reason's `is_redacted` may be set once. Every other change is still refused."""

from django.db import migrations

FORWARD = """
CREATE OR REPLACE TRIGGER audit_reason_stays BEFORE UPDATE OF entry_id, text OR DELETE
    ON audit_reason FOR EACH ROW EXECUTE FUNCTION audit_reason_stays();
CREATE TRIGGER audit_reason_stays_redacted BEFORE UPDATE OF is_redacted ON audit_reason
    FOR EACH ROW WHEN (NOT NEW.is_redacted) EXECUTE FUNCTION audit_reason_stays();
"""
REVERSE = """
DROP TRIGGER audit_reason_stays_redacted ON audit_reason;
CREATE OR REPLACE TRIGGER audit_reason_stays BEFORE UPDATE OR DELETE
    ON audit_reason FOR EACH ROW EXECUTE FUNCTION audit_reason_stays();
"""


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0013_redacted_reasons"),
        ("retention", "0007_organization_summaries"),
    ]

    operations = [migrations.RunSQL(FORWARD, REVERSE)]
