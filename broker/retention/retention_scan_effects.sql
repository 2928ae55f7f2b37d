-- One keyset batch of effects with no reference, aggregated by organization, action and month.
WITH batch AS MATERIALIZED (
    SELECT serial, id, organization_id, action, last_recorded_at, retention FROM effect
    WHERE serial > %(after)s::uuid AND reference_id IS NULL ORDER BY serial LIMIT %(batch_size)s
)
SELECT max(serial::text COLLATE "C"), ARRAY[organization_id], action, NULL, period,
       to_char(until AT TIME ZONE 'UTC', 'YYYY-MM') AS month,
       0, 0, count(*), min(until), max(until),
       array_agg(id::text) FILTER (
           WHERE until <= now() AND (SELECT id FROM retention_review WHERE id = batch.id) IS NULL)
FROM batch
LEFT JOIN LATERAL broker_effect_kept(last_recorded_at, retention, %(periods)s::jsonb -> action) kept
    ON true
GROUP BY organization_id, action, period, month
