"""Calendar arithmetic for retention periods, always in UTC. A NULL period is for ever."""

from django.db import migrations

SQL = """
-- A day that the last month lacks becomes that month's last: 31 January + P1M is 28 February.
CREATE FUNCTION broker_keep_until(since timestamptz, period text) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN (since AT TIME ZONE 'UTC' + period::interval) AT TIME ZONE 'UTC';

-- Whether `after` ends sooner than `before` from any day at all. Comparing the two intervals
-- would not do, since PostgreSQL takes every month for 30 days. The calendar repeats in 400 years.
CREATE FUNCTION broker_period_shortens(before text, after text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    was interval := before;
    becomes interval := after;
BEGIN
    IF after IS NULL OR before IS NULL THEN
        RETURN after IS NOT NULL;
    END IF;
    IF date_trunc('month', becomes) >= date_trunc('month', was)
       AND becomes - date_trunc('month', becomes) >= was - date_trunc('month', was) THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        SELECT FROM generate_series(timestamp '2000-01-01', '2399-12-31', '1 day') AS day
        WHERE day + becomes < day + was);
END $$;

-- Going back to no policy is refused too, since any policy could follow that.
CREATE FUNCTION broker_policy_shortens(before text, after text) RETURNS boolean
LANGUAGE plpgsql AS $$ BEGIN
    IF before IS NULL THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM retention_policy WHERE ref = after) OR broker_period_shortens(
        (SELECT period FROM retention_policy WHERE ref = before FOR SHARE),
        (SELECT period FROM retention_policy WHERE ref = after));
END $$;
"""
REVERSE = "DROP FUNCTION broker_policy_shortens, broker_period_shortens, broker_keep_until"


class Migration(migrations.Migration):
    dependencies = [("core", "0003_position_events")]
    operations = [migrations.RunSQL([SQL], [REVERSE])]
