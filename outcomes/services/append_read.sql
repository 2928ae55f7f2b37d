-- The facts that the chain rules need besides the locked rows: one row per (reference, key).
-- It is a separate statement, because the locking statement's snapshot predates its wait.
-- Each LIMIT 1 keeps its subquery an index probe, whatever the table's statistics.
-- A reference without a head has no record, so `has_records` skips three probes for its first.
WITH clock AS MATERIALIZED (
    SELECT now, rpad(lpad(to_hex(greatest(0, floor(
               (extract(epoch FROM now) - %(race_window)s::numeric) * 1000
           ))::bigint), 12, '0'), 32, '0')::uuid AS first_id_in_window
    FROM clock_timestamp() AS now
)
SELECT reference.id::text, requested.key, requested.supersedes::text, target.took_head, clock.now,
       (SELECT json_object_agg(caller.id, denial)
        FROM json_array_elements_text(%(organization_ids)s) AS caller (id),
             broker_check_access(caller.id) AS denial
        WHERE denial IS NOT NULL),
       reference.participant_ids, relationship.disclose, relationship.allowed_keys,
       coalesce(before_window.reference_version, 1),
       (SELECT true FROM redaction
        WHERE reference.has_records AND reference_id = reference.id AND status = 'approved' LIMIT 1),
       existing.id::text, coalesce(existing.redacted, existing.document), existing.digest,
       existing.took_head, existing.superseded_by_id::text,
       CASE WHEN existing.redacted IS NOT NULL THEN existing.document END
FROM clock
CROSS JOIN json_to_recordset(%(requested)s) AS requested (reference_id uuid, supersedes uuid, key text)
LEFT JOIN LATERAL (
    SELECT reference_id, took_head FROM execution_outcome WHERE id = requested.supersedes LIMIT 1
) target ON true
CROSS JOIN LATERAL (
    SELECT id, participant_ids, relationship_id, head_id IS NOT NULL AS has_records
    FROM execution_reference
    WHERE id = CASE WHEN requested.supersedes IS NULL THEN requested.reference_id
                    ELSE target.reference_id END
    LIMIT 1
) reference
CROSS JOIN LATERAL (
    SELECT disclose, allowed_keys FROM partner_relationship
    WHERE id = reference.relationship_id LIMIT 1
) relationship
LEFT JOIN LATERAL (
    SELECT reference_version FROM execution_outcome
    WHERE reference.has_records AND reference_id = reference.id AND id < clock.first_id_in_window
    ORDER BY reference_id DESC, id DESC LIMIT 1
) before_window ON true
LEFT JOIN LATERAL (
    SELECT *, {redacted_document} AS redacted FROM execution_outcome
    WHERE reference.has_records AND deduplication_key = requested.key AND reference_id = reference.id
    LIMIT 1
) existing ON true
