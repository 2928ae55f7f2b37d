"""An export's filter values can be erased, and a target's past disposals can be found."""

from django.db import migrations, models

SQL = """
CREATE OR REPLACE FUNCTION audit_reason_stays() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    entry audit_entry;
    is_erased boolean;
BEGIN
    IF TG_OP = 'DELETE' THEN
        SELECT * INTO entry FROM audit_entry WHERE id = OLD.entry_id;
        IF entry.action = 'list.exported' THEN
            IF EXISTS (SELECT FROM audit_entry
                       WHERE target_id = entry.id::text AND action = 'export.erase-filters') THEN
                RETURN OLD;
            END IF;
        ELSIF entry.target_type IN ('reference', 'effect') THEN
            IF broker_may_dispose(entry.target_id::uuid) THEN
                RETURN OLD;
            END IF;
            is_erased := effect_is_erased(entry.target_id::uuid) OR EXISTS (
                SELECT FROM audit_entry
                WHERE target_id = entry.target_id AND action = 'reference.erase-reasons'
                  AND strpos(details, entry.id::text) > 0);
        ELSIF entry.target_type = 'subject' THEN
            is_erased := NOT EXISTS (
                SELECT FROM effect WHERE subject_id = entry.target_id AND erased_at IS NULL);
        END IF;
        IF is_erased THEN
            IF NOT broker_is_held(entry.target_type, entry.target_id) THEN
                RETURN OLD;
            END IF;
        END IF;
    END IF;
    RAISE integrity_constraint_violation USING CONSTRAINT = 'audit_reason_stays',
        MESSAGE = 'Only erasure or disposal removes a note or a reason.';
END $$;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("retention", "0005_holds_on_case_variants"),
    ]

    operations = [
        migrations.RunSQL([SQL]),
        migrations.AddIndex(
            model_name="disposalitem",
            index=models.Index(fields=["target_id"], name="disposal_item_by_target"),
        ),
    ]
