-- The fields of `rules.RetentionStatus`, in order. One statement, so that they share a snapshot.
SELECT r.id::text, 'reference', r.relationship_id::text, r.participant_ids,
       policy.ref::text, policy.period::text, coalesce(r.last_recorded_at, r.created_at),
       broker_keep_until(coalesce(r.last_recorded_at, r.created_at), policy.period),
       r.record_count, linked.effects, linked.results,
       r.status NOT IN ('completed', 'cancelled'),
       r.head_status IS NOT DISTINCT FROM 'disputed' OR r.disputed_by <> '{{}}',
       r.conflict_sequence IS NOT NULL,
       linked.unresolved, linked.undecided, linked.contradicted,
       broker_holds_on(r.id)::text[], statement_timestamp()
FROM execution_reference r
JOIN partner_relationship relationship ON relationship.id = r.relationship_id
LEFT JOIN retention_policy policy ON policy.ref = relationship.retention_policy_id
CROSS JOIN LATERAL (
    SELECT count(*) AS effects, coalesce(sum(version), 0) AS results,
           coalesce(bool_or({is_unresolved} OR {awaits_approval}), false) AS unresolved,
           coalesce(bool_or(outcome = 'DISPROVED' AND NOT EXISTS (
               SELECT FROM effect_decision WHERE effect_id = e.id)), false) AS undecided,
           coalesce(bool_or({has_unreviewed_contradiction}), false) AS contradicted
    FROM effect e WHERE reference_id = r.id
) linked
WHERE r.id = ANY(%(ids)s::uuid[])
UNION ALL
SELECT e.id::text, 'effect', e.action, ARRAY[e.organization_id],
       NULL, kept.period, e.last_recorded_at, kept.until,
       0, 1, coalesce(e.version, 0),
       false, false, false,
       {is_unresolved} OR {awaits_approval},
       e.outcome = 'DISPROVED' AND NOT EXISTS (SELECT FROM effect_decision WHERE effect_id = e.id),
       {has_unreviewed_contradiction},
       broker_holds_on(e.id)::text[], statement_timestamp()
FROM (SELECT * FROM effect WHERE id = ANY(%(ids)s::uuid[]) OFFSET 0) e
LEFT JOIN LATERAL broker_effect_kept(
    e.last_recorded_at, e.retention, %(periods)s::jsonb -> e.action) kept ON true
WHERE e.reference_id IS NULL
