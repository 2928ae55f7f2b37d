from django.db import migrations, models

import broker.core.db.constraints


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "position",
                    models.BigIntegerField(
                        help_text="How many events and audit entries there are so far.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("hash", models.TextField()),
                ("signed_at", models.DateTimeField()),
                ("jws", models.TextField()),
                (
                    "digests",
                    models.BinaryField(
                        help_text="Of each event, then each audit entry, that it adds: they tell which one changed."
                    ),
                ),
                ("last_event", models.BigIntegerField(db_default=0)),
            ],
            options={
                "db_table": "checkpoint",
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None, mutable=[], name="checkpoint_is_kept", set_once=[]
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="SigningKey",
            fields=[
                ("generation", models.IntegerField(primary_key=True, serialize=False)),
                ("key_id", models.TextField(unique=True)),
                (
                    "key_list",
                    models.TextField(help_text="A JWS by this key: itself and the keys before it."),
                ),
            ],
            options={
                "db_table": "signing_key",
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None, mutable=[], name="signing_key_stays", set_once=[]
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="checkpoint",
            index=models.Index(fields=["last_event", "position"], name="checkpoint_by_event"),
        ),
    ]
