"""The ids that each list export contained, and an index of the audit log's shortened ids."""

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.functions.text
from django.db import migrations, models

import broker.core.db.constraints


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0010_allowed_keys"),
    ]

    operations = [
        migrations.CreateModel(
            name="ExportChunk",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "row_ids",
                    django.contrib.postgres.fields.ArrayField(base_field=models.UUIDField()),
                ),
                (
                    "seal",
                    models.TextField(help_text="A keyed hash of the entry's id and `row_ids`."),
                ),
            ],
            options={
                "db_table": "export_chunk",
            },
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(
                django.db.models.functions.text.Right("target_id", 8), name="audit_by_target_suffix"
            ),
        ),
        migrations.AddField(
            model_name="exportchunk",
            name="entry",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="core.auditentry",
            ),
        ),
        migrations.AddIndex(
            model_name="exportchunk",
            index=django.contrib.postgres.indexes.GinIndex(
                fastupdate=False, fields=["row_ids"], name="export_chunk_by_row"
            ),
        ),
        migrations.AddConstraint(
            model_name="exportchunk",
            constraint=broker.core.db.constraints.AppendOnly(
                disposal_key=None, mutable=[], name="export_chunk_is_append_only", set_once=[]
            ),
        ),
    ]
