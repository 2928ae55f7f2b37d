from django.db import migrations, models

import broker.core.db.constraints


class Migration(migrations.Migration):
    dependencies = [
        ("checkpoints", "0001_tables"),
    ]

    operations = [
        migrations.CreateModel(
            name="Countersignature",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "payload_digest",
                    models.TextField(help_text="Hex SHA-256 of the JWS's encoded payload."),
                ),
                ("generation", models.IntegerField(help_text="Of the key that countersigned.")),
                ("jws", models.TextField()),
            ],
            options={
                "db_table": "countersignature",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("payload_digest", "generation"), name="countersignature_is_unique"
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None,
                        mutable=[],
                        name="countersignature_is_append_only",
                        set_once=[],
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="KeyRevocation",
            fields=[
                ("key_id", models.TextField(primary_key=True, serialize=False)),
                ("revoked_at", models.DateTimeField()),
            ],
            options={
                "db_table": "key_revocation",
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None,
                        mutable=[],
                        name="key_revocation_is_append_only",
                        set_once=[],
                    )
                ],
            },
        ),
    ]
