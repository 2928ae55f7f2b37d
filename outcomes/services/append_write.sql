-- Writes pointers, records and references. `events.INSERT_EVENTS` completes the statement.
-- The id arrays repeat the joins, so that no plan can scan a whole index. Their subqueries hide
-- their lengths, with which PostgreSQL would plan the statement again for each small group.
WITH updated_pointers AS (
    UPDATE execution_outcome old SET superseded_by_id = pointer.to_id
    FROM json_to_recordset(%(pointers)s) AS pointer (id uuid, to_id uuid)
    WHERE old.id = pointer.id AND old.id = ANY((SELECT %(pointer_ids)s::uuid[])::uuid[])
    RETURNING 1
), inserted_records AS (
    INSERT INTO execution_outcome (
        id, reference_id, audience_id, sequence, reference_version, status, deduplication_key,
        submitted_at, submitted_by, actual_start, actual_end, took_head, conflicting,
        supersedes_id, correction_reason, superseded_by_id, search_terms, digest, document)
    SELECT * FROM ROWS FROM (json_to_recordset(%(outcomes)s) AS (
        id uuid, reference_id uuid, audience_id uuid, sequence int, reference_version int,
        status text, deduplication_key text, submitted_at timestamptz, submitted_by text,
        actual_start timestamptz, actual_end timestamptz, took_head bool, conflicting bool,
        supersedes_id uuid, correction_reason text, superseded_by_id uuid, search_terms text[],
        digest text), string_to_table(%(documents)s, chr(10)))
    -- Always true. It runs the pointer update first: the one-head index cannot be deferred.
    WHERE (SELECT count(*) FROM updated_pointers) >= 0
), updated_references AS (
    UPDATE execution_reference old SET
        status = new.status, version = new.version, head_id = new.head_id,
        head_status = new.head_status, record_count = new.record_count,
        last_digest = new.last_digest, last_recorded_at = new.last_recorded_at,
        corrected_version = new.corrected_version, reports = new.reports,
        conflict_sequence = new.conflict_sequence, disputed_by = new.disputed_by
    FROM json_to_recordset(%(references)s) AS new (
        id uuid, status text, version int, head_id uuid, head_status text, record_count int,
        last_digest text, last_recorded_at timestamptz, corrected_version int, reports text[],
        conflict_sequence int, disputed_by text[])
    WHERE old.id = new.id AND old.id = ANY((SELECT %(reference_ids)s::uuid[])::uuid[])
)
