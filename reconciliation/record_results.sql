-- Inserts results with their observations, reads, evidence and events, and updates their effects.
-- The unique (effect, number) is the compare-and-swap: on a conflict the whole statement fails.
WITH {inserts}events AS (
    {insert_events}
)
-- The main statement runs first, so each effect is locked before its event is inserted.
UPDATE effect
SET outcome = new.outcome,
    reason = new.reason,
    version = new.version,
    last_recorded_at = new.last_recorded_at,
    needs_follow_up = new.needs_follow_up,
    recover_after = new.recover_after
FROM json_to_recordset(%(states)s) AS new (
    id uuid, outcome text, reason text, version int, last_recorded_at timestamptz,
    needs_follow_up bool, recover_after timestamptz)
-- ANY(ARRAY[...]) allows no join method but an index lookup, even in a plan for a small table.
WHERE effect.id = ANY(ARRAY[new.id]) AND coalesce(effect.version, 0) = new.version - 1
  -- Always true. It keeps the prepared plan in use, as in admission_facts.sql.
  AND new.version BETWEEN 1 AND 2147483647
  AND {set_lock_timeout}
