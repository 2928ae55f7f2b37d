-- The `PriorEffect` rows of a subject, in one snapshot: those that can affect a new proposal.
-- Each inner query filters only by subject, so that its plan suits a table of any size.
SELECT e.id::text, e.turn, e.organization_id, e.action, e.repeat_digest, e.outcome,
       {is_unresolved}, e.released_at IS NOT NULL, e.needs_follow_up,
       decision.effect_id IS NOT NULL, decision.used_by IS NOT NULL,
       EXISTS (
           SELECT FROM effect_contradiction WHERE effect_id = e.id AND doubt = 'landed-after-all'
       ),
       CASE WHEN e.action = %(action)s AND NOT starts_with(e.repeat_digest, %(identity_prefix)s)
            THEN (SELECT input FROM effect_details WHERE effect_id = e.id) END,
       CASE WHEN e.action = %(action)s AND e.reason = 'approval-required' THEN (
           SELECT CASE status WHEN 'pending' THEN expires_at END
           FROM effect_approval WHERE effect_id = e.id) END
FROM unnest(
    ARRAY(
        SELECT id FROM effect WHERE subject_id = %(subject)s AND turn IS NOT NULL
        ORDER BY turn DESC LIMIT 1
    ) || ARRAY(
        SELECT id FROM effect
        WHERE subject_id = %(subject)s AND turn IS NOT NULL AND outcome <> 'NOT_DISPATCHED'
        ORDER BY turn DESC LIMIT 1
    ) || ARRAY(
        SELECT id FROM effect
        WHERE subject_id = %(subject)s
          AND (outcome = 'DISPROVED' OR needs_follow_up OR released_at IS NOT NULL)
    ) || ARRAY(
        SELECT effect_id FROM effect_approval
        WHERE subject_key = %(subject)s AND action = %(action)s AND status = 'pending'
    ) || ARRAY(
        -- Effects that make the same change, or whose digest covers other fields.
        SELECT id FROM (
            SELECT id, action, outcome, repeat_digest FROM effect
            WHERE subject_id = %(subject)s AND turn IS NOT NULL AND %(compares_every_effect)s
            OFFSET 0
        ) admitted
        WHERE action = %(action)s AND outcome = 'COMMITTED'
          AND (string_to_array(repeat_digest, ':') && %(repeat_hashes)s::text[]
               OR NOT starts_with(repeat_digest, %(identity_prefix)s))
    )
) AS candidate (id)
CROSS JOIN LATERAL (SELECT * FROM effect WHERE id = candidate.id LIMIT 1) e
LEFT JOIN LATERAL (SELECT * FROM effect_decision WHERE effect_id = e.id LIMIT 1) decision ON true
ORDER BY e.turn NULLS FIRST
