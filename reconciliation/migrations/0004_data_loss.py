import django.db.models.deletion
from django.db import migrations, models

import broker.core.db.constraints

# The row exists from the start, so that even a standby that lacks every effect has one to compare.
STORE_IDENTITY = """
    INSERT INTO database_identity (id, identity, timeline, synchronous)
    SELECT 1,
           concat_ws(
               '/', system_identifier,
               (SELECT oid FROM pg_database WHERE datname = current_database()),
               'database_identity'::regclass::oid
           ),
           ('x' || left(pg_walfile_name('0/1'), 8))::bit(32)::bigint,
           current_setting('synchronous_standby_names') <> ''
    FROM pg_control_system()
"""
# Each action keeps its latest grant among those in force. Inside a restore's transaction the update
# queues deferred foreign key checks, which must run before the table can be indexed.
END_DUPLICATE_AUTHORITIES = """
    UPDATE standing_authority SET ended_at = least(now(), expires_at)
    WHERE ended_at IS NULL AND id NOT IN (
        SELECT DISTINCT ON (action) id FROM standing_authority WHERE ended_at IS NULL
        ORDER BY action, expires_at > now() DESC, granted_at DESC
    );
    SET CONSTRAINTS ALL IMMEDIATE;
    SET CONSTRAINTS ALL DEFERRED;
"""
PURPOSES = (
    "precondition",
    "original",
    "live",
    "durable",
    "before-retry",
    "late",
    "after-data-loss",
)


class Migration(migrations.Migration):
    dependencies = [("core", "0006_suspension"), ("reconciliation", "0003_one_subject_index")]

    operations = [
        migrations.CreateModel(
            name="DatabaseIdentity",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("identity", models.TextField()),
                ("timeline", models.BigIntegerField()),
                ("synchronous", models.BooleanField(help_text="Commits waited for a standby.")),
            ],
            options={
                "db_table": "database_identity",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("id", 1)), name="database_identity_is_single"
                    )
                ],
            },
        ),
        migrations.RunSQL(STORE_IDENTITY, migrations.RunSQL.noop),
        migrations.CreateModel(
            name="DataLoss",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "cause",
                    models.TextField(
                        choices=[
                            ("restore", "Restore"),
                            ("failover", "Failover"),
                            ("reported", "Reported"),
                        ]
                    ),
                ),
                (
                    "entry",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
                (
                    "detected_at",
                    models.DateTimeField(help_text="Every lost effect was admitted before this."),
                ),
                ("wait_waived_at", models.DateTimeField(null=True)),
                (
                    "checks_end_at",
                    models.DateTimeField(help_text="Null until dispatch is resumed.", null=True),
                ),
            ],
            options={"verbose_name_plural": "data losses", "db_table": "data_loss"},
        ),
        migrations.AddConstraint(
            model_name="dataloss",
            constraint=broker.core.db.constraints.AppendOnly(
                disposal_key=None,
                mutable=["checks_end_at"],
                name="data_loss_is_append_only",
                set_once=["wait_waived_at"],
            ),
        ),
        migrations.AlterField(
            model_name="read",
            name="purpose",
            field=models.TextField(choices=[(purpose, purpose) for purpose in PURPOSES]),
        ),
        migrations.RunSQL(END_DUPLICATE_AUTHORITIES, migrations.RunSQL.noop),
        migrations.AlterField(
            model_name="standingauthority",
            name="expires_at",
            field=models.DateTimeField(
                help_text="Null if the actions file declares it.", null=True
            ),
        ),
        migrations.AddConstraint(
            model_name="standingauthority",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)),
                fields=("action",),
                name="standing_authority_per_action",
            ),
        ),
    ]
