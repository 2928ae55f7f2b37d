from django.db import migrations, models

from broker.core.db.constraints import AppendOnly

# Checkpoints cover this text, so it must never change. `concat` tolerates a tampered time.
EVENT_DOCUMENT = """
CREATE FUNCTION broker_event_document(
    event_id uuid, type text, subject_id uuid, occurred_at timestamptz, data text
) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE AS $$ SELECT concat(
    '{"data":', data, ',"datacontenttype":"application/json","id":"', event_id,
    '","source":"/outcome-broker","specversion":"1.0","subject":"', subject_id, '","time":"',
    replace(to_char(occurred_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), '.000000', ''),
    '","type":"', type, '"}') $$
"""

UUID_SHAPE = "00000000-0000-0000-0000-000000000000"
TIME = r"2\d{3}-(0[1-9]|1[012])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{6})?Z"
# A tampered document is kept whole, as the data of a new envelope, for `verify_ledger` to report.
# One regular expression for the whole envelope would be several times slower.
WRAP_MALFORMED = """
UPDATE {table} SET document = broker_event_document(owner_id, type, owner_id, 'epoch', document)
WHERE NOT starts_with(document, '{{"data":') OR strpos(type, '"') > 0 OR (
    SELECT envelope = concat(
            '"application/json","id":"', id_text, '","source":"/outcome-broker","specversion":"1.0",',
            '"subject":"', subject_text, '","time":"', time_text, '","type":"', type, '"}}')
       AND translate(id_text || subject_text, '123456789abcdef', '000000000000000')
           = '{uuid_shape}{uuid_shape}'
       AND time_text COLLATE "C" ~ '^{time}$'
    FROM (
        SELECT envelope, split_part(envelope, '"', 6) AS id_text,
               split_part(envelope, '"', 18) AS subject_text,
               split_part(envelope, '"', 22) AS time_text
        FROM (SELECT split_part(document, ',"datacontenttype":', -1) AS envelope OFFSET 0) tail
        OFFSET 0
    ) parts
    WHERE length(id_text) = 36
) IS NOT TRUE
"""
# One rewrite of the table, which leaves no dead rows. Each USING reads the old row, and the
# envelope's members follow `data`, so the last occurrence of a name is the envelope's.
SPLIT_DOCUMENTS = """
ALTER TABLE {table} ADD event_id uuid, ADD subject_id uuid, ADD occurred_at timestamptz;
ALTER TABLE {table}
    ALTER event_id TYPE uuid USING left(split_part(document, '"id":"', -1), 36)::uuid,
    ALTER subject_id TYPE uuid USING left(split_part(document, '"subject":"', -1), 36)::uuid,
    ALTER occurred_at TYPE timestamptz
        USING split_part(split_part(document, '"time":"', -1), '"', 1)::timestamptz,
    ALTER document TYPE text USING substr(left(document, -length(
        ',"datacontenttype":' || split_part(document, ',"datacontenttype":', -1))), 9),
    ALTER event_id SET NOT NULL, ALTER subject_id SET NOT NULL, ALTER occurred_at SET NOT NULL;
ALTER TABLE {table} RENAME document TO data
"""

POSITION_EVENTS = """
CREATE OR REPLACE FUNCTION broker_position_events(batch integer) RETURNS integer
LANGUAGE plpgsql AS $$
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
    INSERT INTO event (position, audience_id, owner_id, type, data, event_id, subject_id, occurred_at)
    SELECT (SELECT coalesce(max(position), 0) FROM event) + row_number() OVER (ORDER BY serial),
           audience_id, owner_id, type, data, event_id, subject_id, occurred_at
    FROM taken;
    GET DIAGNOSTICS moved = ROW_COUNT;
    RETURN moved;
END $$
"""


def build_split_operation(model: str, table: str) -> migrations.RunSQL:
    return migrations.RunSQL(
        [
            WRAP_MALFORMED.format(table=table, uuid_shape=UUID_SHAPE, time=TIME),
            SPLIT_DOCUMENTS.format(table=table),
        ],
        state_operations=[
            migrations.RemoveField(model, "document"),
            migrations.AddField(model, "data", models.TextField(help_text="Canonical JSON.")),
            migrations.AddField(model, "event_id", models.UUIDField()),
            migrations.AddField(model, "subject_id", models.UUIDField()),
            migrations.AddField(model, "occurred_at", models.DateTimeField()),
        ],
    )


class Migration(migrations.Migration):
    """Stores a CloudEvent's attributes as columns, from which its text is rebuilt byte for byte."""

    dependencies = [("core", "0014_version_fence")]

    operations = [
        migrations.RunSQL([EVENT_DOCUMENT, POSITION_EVENTS]),
        migrations.RemoveConstraint("event", "event_stays"),
        migrations.RemoveIndex("event", "event_by_type"),
        build_split_operation("pendingevent", "pending_event"),
        build_split_operation("event", "event"),
        migrations.AddIndex(
            "event",
            models.Index(
                models.Func("type", function="hashtext", output_field=models.IntegerField()),
                "audience_id",
                "position",
                name="event_by_type",
            ),
        ),
        migrations.AddConstraint("event", AppendOnly(name="event_stays")),
    ]
