from django.db import migrations

# A function, so that the lock is never held across a round trip, and so that each statement has
# a snapshot of its own: the last position is read only once the lock is ours.
POSITION_EVENTS = """
CREATE FUNCTION broker_position_events(batch integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    moved integer;
BEGIN
    IF NOT pg_try_advisory_xact_lock(x'6F625F66'::bigint) THEN
        RETURN NULL;
    END IF;
    WITH taken AS (
        DELETE FROM pending_event
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM pending_event ORDER BY serial LIMIT batch))
        RETURNING *
    )
    INSERT INTO event (position, audience_id, owner_id, type, document)
    SELECT (SELECT coalesce(max(position), 0) FROM event) + row_number() OVER (ORDER BY serial),
           audience_id, owner_id, type, document
    FROM taken;
    GET DIAGNOSTICS moved = ROW_COUNT;
    RETURN moved;
END $$
"""

# Every row here dies within a second. Shrinking the file would take a lock that stops writers.
VACUUM_OFTEN = """
ALTER TABLE pending_event SET (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off
)
"""


class Migration(migrations.Migration):
    dependencies = [("core", "0002_tables")]

    operations = [
        migrations.RunSQL([POSITION_EVENTS], "DROP FUNCTION broker_position_events"),
        migrations.RunSQL(VACUUM_OFTEN, migrations.RunSQL.noop),
    ]
