-- Inserts the missing `subject_keys`, and returns the `AdmissionFacts` of each proposal, in order.
-- No subquery is an EXISTS, for which a plan made while a table was small would scan it.
WITH inserted AS (
    INSERT INTO effect_subject
    SELECT * FROM json_array_elements_text(%(subject_keys)s) WHERE {set_lock_timeout}
    ON CONFLICT DO NOTHING RETURNING key
)
SELECT
    -- The first column, so that the clock is read after the insert.
    subject_key = ANY(ARRAY(SELECT key FROM inserted)),
    coalesce(
        (SELECT CASE request_digest WHEN proposal.request_digest THEN 'replay'
                ELSE 'key-conflict' END
         FROM effect WHERE id = proposal.id),
        (SELECT 'disposed' FROM effect_disposed WHERE id = proposal.id),
        CASE WHEN (SELECT true FROM organization WHERE id = proposal.organization_id) IS NULL
             THEN 'unknown-organization' END,
        broker_check_access(proposal.organization_id),
        (SELECT 'paused' FROM effect_pause WHERE action IN ('*', proposal.action) LIMIT 1),
        -- The negation of `Shares.has_capacity`. Each count stops at its limit.
        CASE WHEN (SELECT true FROM effect
                   WHERE action = proposal.action AND {is_waiting} AND shared_unknown IS NOT NULL
                   OFFSET shared_unknown - 1 LIMIT 1)
              AND (SELECT count(*) FROM (
                       SELECT FROM effect
                       WHERE organization_id = proposal.organization_id
                         AND action = proposal.action AND {is_waiting}
                       LIMIT reserved_unknown) own) = reserved_unknown
             THEN 'max-unknown-reached' END
    ),
    clock_timestamp(),
    {accepted_database},
    (SELECT digest FROM verifier_registration WHERE label = proposal.verifier),
    {data_loss_id},
    date_part('epoch', clock_timestamp() - statement_timestamp())
FROM ROWS FROM (json_to_recordset(%(proposals)s) AS (
    id uuid, organization_id text, action text, request_digest text, subject_key text,
    shared_unknown int, reserved_unknown int, verifier text)) WITH ORDINALITY AS proposal
-- Always true. It lowers the estimate from 100 rows to one. Otherwise, after each ANALYZE of a
-- growing table, the prepared plan would look costly, and PostgreSQL would plan each execution.
WHERE ordinality BETWEEN 1 AND 2147483647
ORDER BY ordinality
