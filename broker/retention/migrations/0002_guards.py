"""What the database itself holds about holds, certificates and erasure."""

from django.db import migrations

SQL = """
CREATE FUNCTION broker_lock_retention() RETURNS void LANGUAGE sql
BEGIN ATOMIC SELECT pg_advisory_xact_lock(x'6F625F72'::bigint); END;

CREATE OR REPLACE FUNCTION broker_may_dispose(uuid) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
    RETURN EXISTS (SELECT FROM disposal_certificate WHERE target_id = $1)
        OR EXISTS (SELECT FROM disposal_certificate WHERE effect_ids @> ARRAY[$1]);
END $$;

-- The longest of an effect's own period and its action's (a JSON array, where null is for ever).
CREATE FUNCTION broker_effect_kept(since timestamptz, own text, others jsonb)
RETURNS TABLE (period text, until timestamptz) LANGUAGE sql STABLE ROWS 1
BEGIN ATOMIC
    SELECT each, broker_keep_until(since, each)
    FROM (SELECT own WHERE own IS NOT NULL UNION ALL SELECT jsonb_array_elements_text(others))
        AS periods (each)
    ORDER BY 2 DESC NULLS FIRST LIMIT 1;
END;

-- The holds in force on a reference and its effects, or on an effect and its reference.
CREATE FUNCTION broker_holds_on(held uuid) RETURNS uuid[] LANGUAGE plpgsql STABLE AS $$ BEGIN
    IF NOT EXISTS (SELECT FROM legal_hold WHERE lifted_at IS NULL) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        WITH effects AS MATERIALIZED (
            SELECT subject_id, organization_id, reference_id FROM effect WHERE id = held
            UNION ALL
            SELECT subject_id, organization_id, reference_id FROM effect WHERE reference_id = held
        ), chain AS MATERIALIZED (
            SELECT id, relationship_id, participant_ids FROM execution_reference
            WHERE id = coalesce((SELECT reference_id FROM effects LIMIT 1), held)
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

CREATE FUNCTION certificate_is_earned() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM broker_lock_retention();
    IF (SELECT fate FROM disposal_item
        WHERE disposal_id = NEW.disposal_id AND target_id = NEW.target_id) IS DISTINCT FROM 'waiting'
       OR broker_holds_on(NEW.target_id) <> '{}'
       OR NOT NEW.effect_ids <@ ARRAY(
           SELECT id FROM effect WHERE id = NEW.target_id OR reference_id = NEW.target_id) THEN
        RAISE integrity_constraint_violation USING CONSTRAINT = 'certificate_is_earned',
            MESSAGE = 'A certificate is only for what was approved and is not held.';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER certificate_is_earned BEFORE INSERT ON disposal_certificate
    FOR EACH ROW EXECUTE FUNCTION certificate_is_earned();

-- Foreign keys then see to it that every dependent row has gone too.
CREATE FUNCTION certificate_is_carried_out() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF EXISTS (SELECT FROM execution_reference WHERE id = NEW.target_id)
       OR EXISTS (SELECT FROM effect WHERE id = NEW.target_id) THEN
        RAISE integrity_constraint_violation USING CONSTRAINT = 'certificate_is_carried_out',
            MESSAGE = 'All that a certificate covers must go in its own transaction.';
    END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER certificate_is_carried_out AFTER INSERT ON disposal_certificate
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION certificate_is_carried_out();

CREATE FUNCTION held_effect_is_not_erased() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE integrity_constraint_violation USING CONSTRAINT = 'held_effect_is_not_erased',
        MESSAGE = 'A legal hold covers this effect.';
END $$;
CREATE TRIGGER held_effect_is_not_erased BEFORE UPDATE OF erased_at ON effect
    FOR EACH ROW WHEN (broker_holds_on(OLD.id) <> '{}')
    EXECUTE FUNCTION held_effect_is_not_erased();

-- Notes and reasons are evidence too: they go only with what they are about.
CREATE FUNCTION audit_reason_stays() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    entry audit_entry;
BEGIN
    IF TG_OP = 'DELETE' THEN
        SELECT * INTO entry FROM audit_entry WHERE id = OLD.entry_id;
        IF entry.target_type IN ('reference', 'effect') THEN
            IF broker_may_dispose(entry.target_id::uuid)
               OR effect_is_erased(entry.target_id::uuid) THEN
                RETURN OLD;
            END IF;
        ELSIF entry.target_type = 'subject' AND NOT EXISTS (
            SELECT FROM effect WHERE subject_id = entry.target_id AND erased_at IS NULL) THEN
            RETURN OLD;
        END IF;
    END IF;
    RAISE integrity_constraint_violation USING CONSTRAINT = 'audit_reason_stays',
        MESSAGE = 'Only erasure or disposal removes a note or a reason.';
END $$;
CREATE TRIGGER audit_reason_stays BEFORE UPDATE OR DELETE ON audit_reason
    FOR EACH ROW EXECUTE FUNCTION audit_reason_stays();
CREATE TRIGGER audit_reason_stays_whole BEFORE TRUNCATE ON audit_reason
    EXECUTE FUNCTION audit_reason_stays();
"""
REVERSE = """
DROP FUNCTION audit_reason_stays, held_effect_is_not_erased, certificate_is_carried_out,
    certificate_is_earned, broker_holds_on, broker_effect_kept, broker_lock_retention CASCADE;
CREATE OR REPLACE FUNCTION broker_may_dispose(uuid) RETURNS boolean LANGUAGE sql RETURN false;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("retention", "0001_tables"),
        ("outcomes", "0001_initial"),
        ("reconciliation", "0002_effects"),
    ]
    operations = [migrations.RunSQL([SQL], [REVERSE])]
