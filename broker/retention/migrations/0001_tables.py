import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
from django.db import migrations, models

import broker.core.db.constraints


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("core", "0005_periods_never_shorten"),
    ]

    operations = [
        migrations.CreateModel(
            name="ActionPeriod",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("action", models.TextField()),
                ("period", models.TextField(help_text="Empty means for ever.", null=True)),
            ],
            options={
                "db_table": "retention_action_period",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("action", "period"), name="action_period_once", nulls_distinct=False
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None, mutable=[], name="action_period_stays", set_once=[]
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Disposal",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("proposed_by", models.TextField()),
                ("proposed_at", models.DateTimeField()),
                ("approved_by", models.TextField(null=True)),
                ("approved_at", models.DateTimeField(null=True)),
                ("withdrawn_by", models.TextField(null=True)),
                ("withdrawn_at", models.DateTimeField(null=True)),
                ("total", models.IntegerField()),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "proposal",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
            ],
            options={
                "db_table": "disposal",
                "indexes": [
                    models.Index(
                        condition=models.Q(("finished_at", None)),
                        fields=["id"],
                        name="disposal_unfinished",
                    )
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("proposed_by__startswith", "staff:"),
                            models.Q(
                                models.Q(("approved_at", None), ("approved_by", None)),
                                models.Q(
                                    ("approved_at__isnull", False),
                                    ("approved_by__isnull", False),
                                    ("approved_by__startswith", "staff:"),
                                    models.Q(
                                        ("approved_by", models.F("proposed_by")), _negated=True
                                    ),
                                ),
                                _connector="OR",
                            ),
                        ),
                        name="disposal_takes_two_staff_members",
                    ),
                    models.UniqueConstraint(
                        fields=("id", "proposed_by", "approved_by"), name="disposal_as_approved"
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None,
                        mutable=[],
                        name="disposal_stays",
                        set_once=[
                            "approved_by",
                            "approved_at",
                            "withdrawn_by",
                            "withdrawn_at",
                            "finished_at",
                        ],
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Certificate",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "target_id",
                    models.UUIDField(help_text="A reference, or an effect with none.", unique=True),
                ),
                ("kind", models.TextField()),
                ("scope", models.TextField(help_text="The relationship, or the action.")),
                ("policy", models.TextField(null=True)),
                ("period", models.TextField()),
                ("kept_until", models.DateTimeField()),
                ("records", models.IntegerField()),
                (
                    "effect_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), size=None
                    ),
                ),
                ("proposed_by", models.TextField()),
                ("approved_by", models.TextField()),
                ("disposed_at", models.DateTimeField()),
                (
                    "digest",
                    models.TextField(help_text="Of the signed payload. The audit log repeats it."),
                ),
                ("jws", models.TextField()),
                (
                    "disposal",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="certificates",
                        to="retention.disposal",
                    ),
                ),
            ],
            options={
                "db_table": "disposal_certificate",
                "indexes": [
                    django.contrib.postgres.indexes.GinIndex(
                        fastupdate=False, fields=["effect_ids"], name="certificate_by_effect"
                    ),
                    models.Index(fields=["disposal", "id"], name="certificate_by_disposal"),
                    models.Index(fields=["scope", "id"], name="certificate_by_scope"),
                ],
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None,
                        mutable=[],
                        name="disposal_certificate_stays",
                        set_once=[],
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="DisposalItem",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("target_id", models.UUIDField()),
                ("kind", models.TextField()),
                (
                    "extent",
                    models.TextField(help_text="How many records, effects and results it had."),
                ),
                ("fate", models.TextField(db_default="waiting")),
                (
                    "disposal",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="items",
                        to="retention.disposal",
                    ),
                ),
            ],
            options={
                "db_table": "disposal_item",
                "indexes": [
                    models.Index(
                        fields=["disposal", "fate", "target_id"], name="disposal_item_by_fate"
                    ),
                    models.Index(
                        condition=models.Q(("fate", "held")),
                        fields=["id"],
                        name="disposal_item_held",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("disposal", "target_id"), name="disposal_item_once"
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("fate__in", ["waiting", "held"])),
                        fields=("target_id",),
                        name="proposed_once",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None, mutable=["fate"], name="disposal_item_stays", set_once=[]
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Erasure",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("proposed_by", models.TextField()),
                ("proposed_at", models.DateTimeField()),
                ("approved_by", models.TextField(null=True)),
                ("approved_at", models.DateTimeField(null=True)),
                ("withdrawn_by", models.TextField(null=True)),
                ("withdrawn_at", models.DateTimeField(null=True)),
                (
                    "kind",
                    models.TextField(
                        help_text="'subject', or 'effect' for one that has no subject."
                    ),
                ),
                (
                    "target",
                    models.TextField(help_text="The subject's keyed hash, or the effect's id."),
                ),
                ("effects", models.IntegerField(help_text="How many were erased.", null=True)),
                (
                    "proposal",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
            ],
            options={
                "db_table": "erasure",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("proposed_by__startswith", "staff:"),
                            models.Q(
                                models.Q(("approved_at", None), ("approved_by", None)),
                                models.Q(
                                    ("approved_at__isnull", False),
                                    ("approved_by__isnull", False),
                                    ("approved_by__startswith", "staff:"),
                                    models.Q(
                                        ("approved_by", models.F("proposed_by")), _negated=True
                                    ),
                                ),
                                _connector="OR",
                            ),
                        ),
                        name="erasure_takes_two_staff_members",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("approved_at", None), ("withdrawn_at", None)),
                        fields=("target",),
                        name="erasure_requested_once",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None,
                        mutable=[],
                        name="erasure_stays",
                        set_once=[
                            "approved_by",
                            "approved_at",
                            "withdrawn_by",
                            "withdrawn_at",
                            "effects",
                        ],
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Holding",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("scope", models.TextField(help_text="The relationship, or the action.")),
                ("policy", models.TextField(null=True)),
                ("period", models.TextField(null=True)),
                ("chains", models.BigIntegerField(default=0)),
                ("records", models.BigIntegerField(default=0)),
                ("effects", models.BigIntegerField(default=0)),
                ("first_until", models.DateTimeField(null=True)),
                ("last_until", models.DateTimeField(null=True)),
            ],
            options={
                "db_table": "retention_holding",
                "constraints": [
                    models.UniqueConstraint(fields=("scope", "kind"), name="holding_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="HoldingMonth",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("scope", models.TextField(help_text="The relationship, or the action.")),
                ("policy", models.TextField(null=True)),
                ("period", models.TextField(null=True)),
                ("chains", models.BigIntegerField(default=0)),
                ("records", models.BigIntegerField(default=0)),
                ("effects", models.BigIntegerField(default=0)),
                ("month", models.TextField(db_collation="C", help_text="Such as 2031-04, in UTC.")),
            ],
            options={
                "db_table": "retention_holding_month",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("scope", "kind", "month"), name="holding_month_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="LegalHold",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("reference", "Reference"),
                            ("subject", "Effect subject"),
                            ("relationship", "Relationship"),
                            ("organization", "Organization"),
                        ]
                    ),
                ),
                ("target", models.TextField(help_text="An id, or a subject's keyed hash.")),
                ("placed_by", models.TextField()),
                ("placed_at", models.DateTimeField()),
                ("lifted_by", models.TextField(null=True)),
                ("lifted_at", models.DateTimeField(null=True)),
                (
                    "lifting",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
                (
                    "placing",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
            ],
            options={
                "db_table": "legal_hold",
                "indexes": [
                    models.Index(fields=["target", "id"], name="hold_by_target"),
                    models.Index(
                        condition=models.Q(("lifted_at", None)), fields=["id"], name="hold_in_force"
                    ),
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("lifted_at", None), ("lifted_by", None), ("lifting", None)),
                            models.Q(
                                ("lifted_at__isnull", False),
                                ("lifted_by__isnull", False),
                                ("lifting__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="hold_lifted_on_record",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None,
                        mutable=[],
                        name="legal_hold_stays",
                        set_once=["lifted_by", "lifted_at", "lifting_id"],
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("kind", models.TextField()),
                (
                    "stage",
                    models.TextField(
                        choices=[("due", "Due"), ("blocked", "Blocked"), ("proposed", "Proposed")]
                    ),
                ),
                ("scope", models.TextField(help_text="The relationship, or the action.")),
                (
                    "organization_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                ("policy", models.TextField(null=True)),
                ("period", models.TextField()),
                ("last_at", models.DateTimeField()),
                ("keep_until", models.DateTimeField()),
                ("records", models.IntegerField()),
                ("effects", models.IntegerField()),
                ("left_open", models.BooleanField()),
                (
                    "blockers",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
            ],
            options={
                "db_table": "retention_review",
                "indexes": [
                    models.Index(fields=["stage", "keep_until", "id"], name="review_list"),
                    models.Index(
                        fields=["stage", "scope", "keep_until", "id"], name="review_by_scope"
                    ),
                    models.Index(
                        fields=["stage", "policy", "keep_until", "id"], name="review_by_policy"
                    ),
                    models.Index(
                        fields=["stage", "kind", "keep_until", "id"], name="review_by_kind"
                    ),
                    models.Index(
                        fields=["stage", "left_open", "keep_until", "id"],
                        name="review_by_left_open",
                    ),
                    django.contrib.postgres.indexes.GinIndex(
                        fields=["blockers"], name="review_by_blocker"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Survey",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("finished_at", models.DateTimeField(null=True)),
                ("next_at", models.DateTimeField()),
            ],
            options={
                "db_table": "retention_survey",
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("id", 1)), name="survey_is_single")
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="certificate",
            constraint=broker.core.db.constraints.CompositeForeignKey(
                columns=["disposal_id", "proposed_by", "approved_by"],
                name="certificate_names_who_agreed",
                table="disposal",
                to=["id", "proposed_by", "approved_by"],
            ),
        ),
    ]
