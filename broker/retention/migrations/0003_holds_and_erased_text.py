"""One definition of what a hold covers, and guards for the text about erased targets."""

from django.db import migrations

SQL = """
-- The ids of the holds in force on `held`, a reference or an effect. A chain and its effects are
-- retained as one unit, so a hold on any part of the unit covers all of it.
CREATE OR REPLACE FUNCTION broker_holds_on(held uuid) RETURNS uuid[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    unit_id uuid;
BEGIN
    IF NOT EXISTS (SELECT FROM legal_hold WHERE lifted_at IS NULL) THEN
        RETURN '{}';
    END IF;
    unit_id := coalesce((SELECT reference_id FROM effect WHERE id = held), held);
    RETURN ARRAY(
        WITH effects AS MATERIALIZED (
            SELECT subject_id, organization_id FROM effect WHERE id = unit_id
            UNION ALL
            SELECT subject_id, organization_id FROM effect WHERE reference_id = unit_id
        ), chain AS MATERIALIZED (
            SELECT id, relationship_id, participant_ids FROM execution_reference WHERE id = unit_id
        ), names (kind, target) AS (
            SELECT 'reference', id::text FROM chain
            UNION SELECT 'relationship', relationship_id FROM chain
            UNION SELECT 'organization', unnest(participant_ids) FROM chain
            UNION SELECT 'organization', organization_id FROM effects
            UNION SELECT 'subject', subject_id COLLATE "default" FROM effects
        )
        SELECT hold.id FROM names CROSS JOIN LATERAL (
            SELECT id FROM legal_hold
            WHERE target = names.target AND kind = names.kind AND lifted_at IS NULL OFFSET 0
        ) hold ORDER BY hold.id);
END $$;

-- Whether a hold covers an audit target: a reference, an effect, or a subject, which may have
-- no effects.
CREATE FUNCTION broker_is_held(target_type text, target_id text)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
    IF target_type <> 'subject' THEN
        RETURN broker_holds_on(target_id::uuid) <> '{}';
    END IF;
    RETURN EXISTS (
        SELECT FROM legal_hold WHERE target = target_id AND kind = 'subject' AND lifted_at IS NULL
    ) OR EXISTS (
        SELECT FROM (
            SELECT DISTINCT coalesce(reference_id, id) FROM effect WHERE subject_id = target_id
        ) unit (id) WHERE broker_holds_on(unit.id) <> '{}');
END $$;

-- Whether an audit target is an erased effect, or an erased subject with no newer effect.
CREATE FUNCTION broker_is_erased(text, text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
    IF $1 = 'effect' THEN
        RETURN effect_is_erased($2::uuid);
    END IF;
    RETURN $1 = 'subject'
        AND EXISTS (SELECT FROM audit_entry WHERE target_id = $2 AND action = 'erasure.approve')
        AND NOT EXISTS (SELECT FROM effect WHERE subject_id = $2 AND erased_at IS NULL);
END $$;

CREATE FUNCTION erased_target_takes_no_text() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF (SELECT broker_is_erased(target_type, target_id) FROM audit_entry WHERE id = NEW.entry_id)
    THEN
        RAISE integrity_constraint_violation USING CONSTRAINT = 'erased_target_takes_no_text',
            MESSAGE = 'The target of this audit entry is erased, so it takes no reason.';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER erased_target_takes_no_text BEFORE INSERT ON audit_reason
    FOR EACH ROW EXECUTE FUNCTION erased_target_takes_no_text();

CREATE OR REPLACE FUNCTION audit_reason_stays() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    entry audit_entry;
    is_erased boolean;
BEGIN
    IF TG_OP = 'DELETE' THEN
        SELECT * INTO entry FROM audit_entry WHERE id = OLD.entry_id;
        IF entry.target_type IN ('reference', 'effect') THEN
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
    dependencies = [("retention", "0002_guards")]
    operations = [migrations.RunSQL([SQL])]
