from django.db import migrations, models

# Only the holder of the feed's advisory lock inserts events, so these upserts never contend.
# Creating the trigger blocks inserts until commit, so the backfill after it misses no event.
MAINTAIN_FEED_HEAD = """
CREATE FUNCTION broker_advance_feed_heads() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO feed_head (organization_id, position)
    SELECT organization_id, max(position)
    FROM (SELECT audience_id, max(position) AS position FROM inserted GROUP BY 1) latest,
         unnest((SELECT organization_ids FROM audience WHERE id = audience_id)) organization_id
    GROUP BY 1
    ON CONFLICT (organization_id)
    DO UPDATE SET position = greatest(feed_head.position, excluded.position);
    RETURN NULL;
END $$;

CREATE TRIGGER event_advances_feed_heads AFTER INSERT ON event REFERENCING NEW TABLE AS inserted
FOR EACH STATEMENT EXECUTE FUNCTION broker_advance_feed_heads();

-- Free space in each page lets the frequent updates leave the index untouched.
ALTER TABLE feed_head SET (fillfactor = 50);

INSERT INTO feed_head (organization_id, position)
SELECT organization_id, max(latest.position)
FROM audience, unnest(organization_ids) organization_id, LATERAL (
    SELECT position FROM event WHERE audience_id BETWEEN audience.id AND audience.id
    ORDER BY audience_id DESC, position DESC LIMIT 1
) latest
GROUP BY 1;
"""


class Migration(migrations.Migration):
    dependencies = [("core", "0007_ids_differ_beyond_case")]

    operations = [
        migrations.CreateModel(
            name="FeedHead",
            fields=[
                ("organization_id", models.TextField(primary_key=True, serialize=False)),
                ("position", models.BigIntegerField()),
            ],
            options={"db_table": "feed_head"},
        ),
        migrations.RunSQL([MAINTAIN_FEED_HEAD], "DROP FUNCTION broker_advance_feed_heads CASCADE"),
    ]
