"""Refuse a new policy or relationship whose id differs from another only in letter case.

Existing rows may differ only in case, and can be neither renamed nor deleted, so a unique index
cannot be built. Ids never change, so a trigger on INSERT is enough.
"""

from django.db import migrations

SQL = """
-- The trigger's argument names the id column.
CREATE FUNCTION id_differs_beyond_case() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    new_id text := to_jsonb(NEW) ->> TG_ARGV[0];
    folded_id text := lower(new_id COLLATE "C");
    is_taken boolean;
BEGIN
    -- The lock makes a concurrent insert of a variant commit before this one looks.
    PERFORM pg_advisory_xact_lock(hashtext(TG_TABLE_NAME), hashtext(folded_id));
    EXECUTE format(
        'SELECT EXISTS (SELECT FROM %1$s WHERE lower(%2$I COLLATE "C") = $1 AND %2$I <> $2)',
        TG_RELID::regclass, TG_ARGV[0]
    ) INTO is_taken USING folded_id, new_id;
    IF is_taken THEN
        RAISE unique_violation USING CONSTRAINT = 'id_differs_beyond_case',
            MESSAGE = TG_TABLE_NAME || ' has this id in another letter case.';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER id_differs_beyond_case BEFORE INSERT ON retention_policy
    FOR EACH ROW EXECUTE FUNCTION id_differs_beyond_case('ref');
CREATE TRIGGER id_differs_beyond_case BEFORE INSERT ON partner_relationship
    FOR EACH ROW EXECUTE FUNCTION id_differs_beyond_case('id');
CREATE INDEX retention_policy_by_folded_id ON retention_policy (lower(ref COLLATE "C"));
CREATE INDEX relationship_by_folded_id ON partner_relationship (lower(id COLLATE "C"));
"""
REVERSE = """
DROP FUNCTION id_differs_beyond_case() CASCADE;
DROP INDEX retention_policy_by_folded_id, relationship_by_folded_id;
"""


class Migration(migrations.Migration):
    dependencies = [("core", "0006_suspension")]
    operations = [migrations.RunSQL([SQL], [REVERSE])]
