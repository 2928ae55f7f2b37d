-- Inserts references, and an event for each that does not conflict on its key or its exchange.
-- The inserts are sorted, so that overlapping batches block instead of deadlocking. The exchange
-- comes first, because two participants send it under different keys.
WITH audiences AS (
    INSERT INTO audience (id, organization_ids)
    SELECT * FROM json_to_recordset(%(audiences)s) AS (id uuid, organization_ids text[])
    ORDER BY id
    ON CONFLICT DO NOTHING
), inserted AS (
    INSERT INTO execution_reference (
        id, relationship_id, participant_ids, audience_id, created_by, created_at,
        deduplication_key, external_refs, search_terms, completion, exchange_id, seal)
    SELECT * FROM json_to_recordset(%(drafts)s) AS (
        id uuid, relationship_id text, participant_ids text[], audience_id uuid, created_by text,
        created_at timestamptz, deduplication_key text, external_refs text, search_terms text[],
        completion text, exchange_id text, seal text)
    ORDER BY exchange_id COLLATE "C", relationship_id COLLATE "C", audience_id,
             deduplication_key COLLATE "C"
    ON CONFLICT DO NOTHING
    RETURNING id
)
{insert_events}
-- IS TRUE makes it a hashed filter. A join could reorder the events.
WHERE (owner_id IN (SELECT id FROM inserted)) IS TRUE
