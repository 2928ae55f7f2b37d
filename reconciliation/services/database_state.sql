-- Identifies this database. No function here needs a special privilege.
-- `identity` changes with initdb or pg_upgrade, with a copy of the database, and with a reload of
-- its tables from a dump. `timeline` changes with a promotion or an archive recovery; a WAL file's
-- name shows that at once, whereas pg_control_checkpoint() lags until the next checkpoint.
SELECT concat_ws(
           '/', system_identifier,
           (SELECT oid FROM pg_database WHERE datname = current_database()),
           'database_identity'::regclass::oid
       ) AS identity,
       ('x' || left(pg_walfile_name('0/1'), 8))::bit(32)::bigint AS timeline,
       current_setting('synchronous_standby_names') <> '' AS synchronous
FROM pg_control_system()
