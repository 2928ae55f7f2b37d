-- One keyset batch of references, aggregated by relationship, participants and deadline month.
WITH batch AS MATERIALIZED (
    SELECT id, relationship_id, participant_ids, record_count,
           coalesce(last_recorded_at, created_at) AS last_at,
           (SELECT count(*) FROM effect WHERE reference_id = r.id) AS effects
    FROM execution_reference r WHERE id > %(after)s::uuid ORDER BY id LIMIT %(batch_size)s
), dated AS MATERIALIZED (
    SELECT batch.*, policy.ref, policy.period, broker_keep_until(last_at, policy.period) AS until
    FROM batch
    JOIN partner_relationship relationship ON relationship.id = relationship_id
    LEFT JOIN retention_policy policy ON policy.ref = relationship.retention_policy_id
)
SELECT max(id::text COLLATE "C"), participant_ids, relationship_id, ref, period,
       to_char(until AT TIME ZONE 'UTC', 'YYYY-MM') AS month,
       count(*), sum(record_count), sum(effects)::bigint, min(until), max(until),
       array_agg(id::text) FILTER (
           WHERE until <= now() AND (SELECT id FROM retention_review WHERE id = dated.id) IS NULL)
FROM dated GROUP BY participant_ids, relationship_id, ref, period, month
