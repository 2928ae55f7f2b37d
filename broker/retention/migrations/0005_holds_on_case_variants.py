"""A hold on a case-folded subject also covers the effects on each of its case variants."""

from django.db import migrations

SQL = """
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
            UNION SELECT 'subject',
                (SELECT folded_key FROM effect_subject WHERE key = subject_id) COLLATE "default"
            FROM effects
        )
        SELECT hold.id FROM names CROSS JOIN LATERAL (
            SELECT id FROM legal_hold
            WHERE target = names.target AND kind = names.kind AND lifted_at IS NULL OFFSET 0
        ) hold ORDER BY hold.id);
END $$;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("retention", "0004_model_names"),
        ("reconciliation", "0007_outputs_and_case_variants"),
    ]
    operations = [migrations.RunSQL([SQL])]
