import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
from django.db import migrations, models

import broker.core.db.constraints


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("core", "0003_position_events"),
    ]

    operations = [
        migrations.CreateModel(
            name="ExecutionReference",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "participant_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                ("audience_id", models.UUIDField()),
                ("created_by", models.TextField(help_text="The organization that made it.")),
                ("created_at", models.DateTimeField()),
                ("deduplication_key", models.TextField(db_collation="C")),
                ("external_refs", models.TextField(help_text="Canonical JSON.")),
                (
                    "search_terms",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(db_collation="C"), size=None
                    ),
                ),
                (
                    "completion",
                    models.TextField(
                        choices=[
                            ("head", "The head alone closes a reference"),
                            ("all-confirmed", "Every participant must report the head's status"),
                        ],
                        help_text="Copied at creation: only a correction may reopen.",
                    ),
                ),
                ("status", models.TextField(db_default="created")),
                ("version", models.IntegerField(db_default=1)),
                ("head_id", models.UUIDField(null=True)),
                ("head_status", models.TextField(null=True)),
                ("record_count", models.IntegerField(db_default=0)),
                ("last_digest", models.TextField(null=True)),
                ("last_recorded_at", models.DateTimeField(null=True)),
                (
                    "corrected_version",
                    models.IntegerField(
                        db_default=1, help_text="The version after the latest correction."
                    ),
                ),
                (
                    "reports",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        db_default=models.Value("{}"),
                        help_text="Who has reported which closing status, in the latest correction or since.",
                        size=None,
                    ),
                ),
                (
                    "conflict_sequence",
                    models.IntegerField(
                        help_text="The latest conflicting record, until a correction resolves it.",
                        null=True,
                    ),
                ),
                (
                    "relationship",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.partnerrelationship",
                    ),
                ),
                (
                    "noted_sequence",
                    models.IntegerField(
                        db_default=0,
                        help_text="The latest conflicting record that a staff note has answered.",
                    ),
                ),
                ("seal", models.TextField(help_text="A keyed hash of the columns above.")),
            ],
            options={
                "db_table": "execution_reference",
                "indexes": [
                    models.Index(fields=["audience_id", "id"], name="reference_list"),
                    models.Index(
                        fields=["audience_id", "status", "id"], name="reference_list_status"
                    ),
                    models.Index(
                        fields=["audience_id", "relationship", "id"],
                        name="reference_by_relationship",
                    ),
                    django.contrib.postgres.indexes.GinIndex(
                        fastupdate=False, fields=["search_terms"], name="reference_search"
                    ),
                    models.Index(
                        condition=models.Q(("head_status", "disputed")),
                        fields=["id"],
                        name="reference_disputed",
                    ),
                    models.Index(
                        condition=models.Q(("conflict_sequence__gt", models.F("noted_sequence"))),
                        fields=["id"],
                        name="reference_to_note",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("deduplication_key", "created_by"), name="reference_key_once"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("status__in", ["created", "linked", "completed", "cancelled"])
                        ),
                        name="reference_status_known",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(
                                ("head_id", None), ("head_status", None), ("status", "created")
                            ),
                            models.Q(
                                models.Q(("status", "created"), _negated=True),
                                ("head_id__isnull", False),
                                ("head_status__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="reference_has_head_once_linked",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("status__in", ("completed", "cancelled")), _negated=True),
                            ("status", models.F("head_status")),
                            _connector="OR",
                        ),
                        name="reference_closed_by_its_head",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        name="reference_stays",
                        mutable=[
                            "status",
                            "version",
                            "head_id",
                            "head_status",
                            "record_count",
                            "last_digest",
                            "last_recorded_at",
                            "corrected_version",
                            "reports",
                            "conflict_sequence",
                            "noted_sequence",
                        ],
                        disposal_key="id",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="ExecutionOutcome",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("audience_id", models.UUIDField()),
                ("sequence", models.IntegerField()),
                ("reference_version", models.IntegerField()),
                ("status", models.TextField()),
                ("deduplication_key", models.TextField(db_collation="C")),
                ("submitted_at", models.DateTimeField()),
                ("submitted_by", models.TextField(help_text="The organization that reported it.")),
                ("actual_start", models.DateTimeField(null=True)),
                ("actual_end", models.DateTimeField(null=True)),
                (
                    "took_head",
                    models.BooleanField(help_text="False for a record born beside the head."),
                ),
                ("conflicting", models.BooleanField()),
                ("supersedes_id", models.UUIDField(null=True)),
                ("correction_reason", models.TextField(null=True)),
                ("superseded_by_id", models.UUIDField(null=True)),
                (
                    "search_terms",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(db_collation="C"), size=None
                    ),
                ),
                ("digest", models.TextField()),
                ("document", models.TextField()),
                (
                    "head_status",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(models.When(superseded_by_id=None, then="status")),
                        output_field=models.TextField(null=True),
                    ),
                ),
                (
                    "target_took_head",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Value(True),
                        output_field=models.BooleanField(),
                    ),
                ),
                (
                    "reference",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="outcomes",
                        to="outcomes.executionreference",
                    ),
                ),
            ],
            options={
                "db_table": "execution_outcome",
                "indexes": [
                    models.Index(fields=["audience_id", "id"], name="outcome_list"),
                    models.Index(
                        fields=["audience_id", "status", "id"], name="outcome_list_status"
                    ),
                    models.Index(
                        condition=models.Q(("superseded_by_id__isnull", False)),
                        fields=["audience_id", "id"],
                        name="outcome_list_superseded",
                    ),
                    django.contrib.postgres.indexes.GinIndex(
                        fastupdate=False, fields=["search_terms"], name="outcome_search"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("deduplication_key", "reference"), name="outcome_key_once"
                    ),
                    models.UniqueConstraint(
                        fields=("sequence", "reference"), name="outcome_sequence_once"
                    ),
                    models.UniqueConstraint(
                        fields=("id", "reference", "took_head"), name="outcome_pointer_target"
                    ),
                    models.UniqueConstraint(
                        fields=("reference", "id", "head_status"), name="outcome_chain"
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("superseded_by_id", None)),
                        fields=("reference",),
                        name="outcome_one_head",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("supersedes_id__isnull", False)),
                        fields=("supersedes_id",),
                        name="outcome_corrected_once",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("superseded_by_id", None), ("took_head", True)),
                            models.Q(("superseded_by_id__gt", models.F("id")), ("took_head", True)),
                            models.Q(("superseded_by_id__isnull", False), ("took_head", False)),
                            _connector="OR",
                        ),
                        name="outcome_points_forwards",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("supersedes_id", None),
                            models.Q(
                                ("correction_reason__isnull", False),
                                ("correction_reason__regex", "[^ \\t\\r\\n]"),
                                ("supersedes_id__lt", models.F("id")),
                                ("took_head", True),
                            ),
                            _connector="OR",
                        ),
                        name="outcome_corrects_earlier_with_reason",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "status__in",
                                ["planned", "inProgress", "completed", "cancelled", "disputed"],
                            )
                        ),
                        name="outcome_status_known",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("status", "completed"), _negated=True),
                            models.Q(
                                ("actual_end__isnull", False), ("actual_start__isnull", False)
                            ),
                            _connector="OR",
                        ),
                        name="outcome_completed_has_range",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key="reference_id",
                        mutable=[],
                        name="outcome_stays",
                        set_once=["superseded_by_id"],
                    ),
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="executionreference",
            constraint=broker.core.db.constraints.CompositeForeignKey(
                columns=["id", "head_id", "head_status"],
                name="reference_head_is_the_head",
                table="execution_outcome",
                to=["reference_id", "id", "head_status"],
            ),
        ),
        migrations.AddConstraint(
            model_name="executionoutcome",
            constraint=broker.core.db.constraints.CompositeForeignKey(
                columns=["superseded_by_id", "reference_id", "target_took_head"],
                name="outcome_pointer_within_reference",
                table="execution_outcome",
                to=["id", "reference_id", "took_head"],
            ),
        ),
        migrations.AddConstraint(
            model_name="executionoutcome",
            constraint=broker.core.db.constraints.CompositeForeignKey(
                columns=["supersedes_id", "reference_id", "target_took_head"],
                name="outcome_supersedes_within_reference",
                table="execution_outcome",
                to=["id", "reference_id", "took_head"],
            ),
        ),
        migrations.CreateModel(
            name="DisposedId",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("reference_id", models.UUIDField()),
                ("audience_id", models.UUIDField()),
                (
                    "key_hash",
                    models.TextField(
                        db_collation="C",
                        help_text="A keyed hash of a reference's creator and key.",
                        null=True,
                    ),
                ),
            ],
            options={
                "db_table": "execution_disposed",
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("key_hash__isnull", False)),
                        fields=("key_hash",),
                        name="disposed_key_once",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None, mutable=[], name="execution_disposed_stays", set_once=[]
                    ),
                ],
            },
        ),
    ]
