import django.db.models.deletion
from django.db import migrations, models

import broker.core.db.constraints
import reconciliation.models.constraints


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0008_feed_head"),
        ("reconciliation", "0008_external_refs"),
    ]

    operations = [
        migrations.CreateModel(
            name="Approval",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="approval",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                ("serial", models.UUIDField(unique=True)),
                ("subject_key", models.TextField(db_collation="C")),
                ("action", models.TextField()),
                ("organization_id", models.TextField()),
                ("proposed_by", models.TextField()),
                ("requested_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                (
                    "preview_digest",
                    models.TextField(help_text="A keyed hash of the request that may be sent."),
                ),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "pending"),
                            ("approved", "approved"),
                            ("denied", "denied"),
                            ("withdrawn", "withdrawn"),
                            ("expired", "expired"),
                        ]
                    ),
                ),
                ("decided_by", models.TextField(null=True)),
                ("decided_at", models.DateTimeField(null=True)),
                ("approved_effect_id", models.UUIDField(null=True, unique=True)),
                (
                    "data_loss_id",
                    models.UUIDField(
                        help_text="A restore or failover that may have lost an earlier approval of it.",
                        null=True,
                    ),
                ),
            ],
            options={
                "db_table": "effect_approval",
            },
        ),
        migrations.CreateModel(
            name="RequestPreview",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="preview",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                ("document", models.TextField(help_text="JSON, with the secrets masked.")),
            ],
            options={
                "db_table": "effect_request_preview",
            },
        ),
        migrations.RemoveConstraint(
            model_name="result",
            name="effect_result_has_grounds",
        ),
        migrations.AlterField(
            model_name="effect",
            name="reason",
            field=models.TextField(
                choices=[
                    ("unknown-action", "unknown-action"),
                    ("not-authorized", "not-authorized"),
                    ("invalid-input", "invalid-input"),
                    ("unresolved-effect", "unresolved-effect"),
                    ("decision-required", "decision-required"),
                    ("already-committed", "already-committed"),
                    ("precondition-failed", "precondition-failed"),
                    ("clarification-needed", "clarification-needed"),
                    ("provider-unreachable", "provider-unreachable"),
                    ("deadline-passed", "deadline-passed"),
                    ("approval-required", "approval-required"),
                    ("approval-pending", "approval-pending"),
                    ("verifier-unavailable", "verifier-unavailable"),
                    ("evidence-inconclusive", "evidence-inconclusive"),
                    ("evidence-contradictory", "evidence-contradictory"),
                    ("absence-not-final", "absence-not-final"),
                    ("process-lost", "process-lost"),
                    ("projection-failed", "projection-failed"),
                ],
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="result",
            name="reason",
            field=models.TextField(
                choices=[
                    ("unknown-action", "unknown-action"),
                    ("not-authorized", "not-authorized"),
                    ("invalid-input", "invalid-input"),
                    ("unresolved-effect", "unresolved-effect"),
                    ("decision-required", "decision-required"),
                    ("already-committed", "already-committed"),
                    ("precondition-failed", "precondition-failed"),
                    ("clarification-needed", "clarification-needed"),
                    ("provider-unreachable", "provider-unreachable"),
                    ("deadline-passed", "deadline-passed"),
                    ("approval-required", "approval-required"),
                    ("approval-pending", "approval-pending"),
                    ("verifier-unavailable", "verifier-unavailable"),
                    ("evidence-inconclusive", "evidence-inconclusive"),
                    ("evidence-contradictory", "evidence-contradictory"),
                    ("absence-not-final", "absence-not-final"),
                    ("process-lost", "process-lost"),
                    ("projection-failed", "projection-failed"),
                ],
                null=True,
            ),
        ),
        migrations.AddConstraint(
            model_name="result",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("outcome__in", ["COMMITTED", "DISPROVED"]),
                        ("read__isnull", False),
                        ("reason", None),
                    ),
                    models.Q(
                        ("outcome", "UNKNOWN"),
                        (
                            "reason__in",
                            [
                                "verifier-unavailable",
                                "evidence-inconclusive",
                                "evidence-contradictory",
                                "absence-not-final",
                                "process-lost",
                            ],
                        ),
                        ("reason__isnull", False),
                    ),
                    models.Q(
                        ("number", 1),
                        ("outcome", "NOT_DISPATCHED"),
                        (
                            "reason__in",
                            [
                                "unknown-action",
                                "not-authorized",
                                "invalid-input",
                                "unresolved-effect",
                                "decision-required",
                                "already-committed",
                                "precondition-failed",
                                "clarification-needed",
                                "provider-unreachable",
                                "deadline-passed",
                                "approval-required",
                                "approval-pending",
                            ],
                        ),
                        ("reason__isnull", False),
                    ),
                    _connector="OR",
                ),
                name="effect_result_has_grounds",
            ),
        ),
        migrations.AddField(
            model_name="approval",
            name="entry",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="core.auditentry",
            ),
        ),
        migrations.AddConstraint(
            model_name="requestpreview",
            constraint=reconciliation.models.constraints.Erasable(
                disposal_key=None,
                mutable=[],
                name="effect_request_preview_is_erasable",
                set_once=[],
            ),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["status", "serial"], name="approval_by_status"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                condition=models.Q(("status", "pending")),
                fields=["expires_at"],
                name="approval_to_expire",
            ),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "pending")),
                fields=("subject_key", "action"),
                name="approval_one_pending",
            ),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("status", "pending"),
                        ("decided_at", None),
                        ("decided_by", None),
                        ("entry", None),
                    ),
                    models.Q(
                        ("decided_at__isnull", False),
                        ("decided_by__isnull", False),
                        ("entry__isnull", False),
                        models.Q(
                            models.Q(
                                ("status__in", ["approved", "denied"]),
                                models.Q(("decided_by", models.F("proposed_by")), _negated=True),
                                models.Q(
                                    ("decided_by__startswith", "staff:"),
                                    models.Func(
                                        "decided_by",
                                        models.Func(
                                            models.F("organization_id"),
                                            output_field=models.TextField(),
                                            template="'client:' || %(expressions)s || '/'",
                                        ),
                                        function="starts_with",
                                        output_field=models.BooleanField(),
                                    ),
                                    _connector="OR",
                                ),
                            ),
                            models.Q(
                                ("decided_by", models.F("proposed_by")), ("status", "withdrawn")
                            ),
                            ("status", "expired"),
                            _connector="OR",
                        ),
                    ),
                    _connector="OR",
                ),
                name="approval_has_valid_decider",
            ),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("approved_effect_id__isnull", False), ("status", "approved")),
                    models.Q(
                        models.Q(("status", "approved"), _negated=True),
                        ("approved_effect_id", None),
                    ),
                    _connector="OR",
                ),
                name="approval_has_effect_if_approved",
            ),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=broker.core.db.constraints.Refuse(
                event="UPDATE",
                message="only a pending approval can change",
                name="approval_is_resolved_once",
                when="OLD.status <> 'pending'",
            ),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=broker.core.db.constraints.AppendOnly(
                disposal_key="effect_id",
                mutable=["status", "decided_by", "decided_at", "entry_id", "approved_effect_id"],
                name="effect_approval_is_append_only",
                set_once=["data_loss_id"],
            ),
        ),
    ]
