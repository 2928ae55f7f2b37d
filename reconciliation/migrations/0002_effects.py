import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

import broker.core.db.constraints
import reconciliation.models.constraints


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("core", "0003_position_events"),
        ("outcomes", "0001_initial"),
        ("reconciliation", "0001_erasure_hook"),
    ]

    operations = [
        migrations.CreateModel(
            name="Effect",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "serial",
                    models.UUIDField(
                        help_text="Sorts by time, which the id does not.", unique=True
                    ),
                ),
                ("organization_id", models.TextField()),
                ("client_id", models.TextField()),
                ("deduplication_key", models.TextField()),
                ("key_term", models.BigIntegerField(help_text="The key as it is searched for.")),
                ("action", models.TextField()),
                (
                    "turn",
                    models.IntegerField(
                        help_text="Its place among the effects admitted on its subject, if it was.",
                        null=True,
                    ),
                ),
                ("follows", models.UUIDField(null=True)),
                ("blocked_by", models.UUIDField(null=True)),
                (
                    "blocked_by_stranger",
                    models.BooleanField(help_text="The blocker is another organization's."),
                ),
                (
                    "request_digest",
                    models.TextField(help_text="A keyed hash that tells a replay from a conflict."),
                ),
                ("input_digest", models.TextField()),
                (
                    "repeat_digest",
                    models.TextField(help_text="Of the input, with the subject's values folded."),
                ),
                ("submitted_at", models.DateTimeField()),
                (
                    "attempt_deadline",
                    models.DateTimeField(
                        help_text="With no result by now, its process is taken to be lost.",
                        null=True,
                    ),
                ),
                ("overdue_at", models.DateTimeField(null=True)),
                (
                    "digest",
                    models.TextField(
                        help_text="Of the columns above and the recovery record's digest."
                    ),
                ),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("NOT_DISPATCHED", "NOT_DISPATCHED"),
                            ("COMMITTED", "COMMITTED"),
                            ("DISPROVED", "DISPROVED"),
                            ("UNKNOWN", "UNKNOWN"),
                        ]
                    ),
                ),
                (
                    "reason",
                    models.TextField(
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
                (
                    "version",
                    models.IntegerField(
                        help_text="How many results; none while in flight.", null=True
                    ),
                ),
                ("last_recorded_at", models.DateTimeField()),
                (
                    "needs_follow_up",
                    models.BooleanField(help_text="It did not happen, and nobody has acted."),
                ),
                (
                    "recover_after",
                    models.DateTimeField(help_text="A standing authority's backoff.", null=True),
                ),
                (
                    "retention",
                    models.TextField(help_text="The action's period; empty for ever.", null=True),
                ),
                ("released_at", models.DateTimeField(null=True)),
                ("erased_at", models.DateTimeField(null=True)),
                (
                    "reference",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="outcomes.executionreference",
                    ),
                ),
            ],
            options={
                "db_table": "effect",
                "indexes": [
                    models.Index(
                        fields=["organization_id", "serial"], name="effect_by_organization"
                    ),
                    models.Index(fields=["action", "serial"], name="effect_by_action"),
                    models.Index(fields=["outcome", "serial"], name="effect_by_outcome"),
                    models.Index(fields=["key_term"], name="effect_by_key"),
                    models.Index(
                        condition=models.Q(("reference__isnull", False)),
                        fields=["reference", "serial"],
                        name="effect_by_reference",
                    ),
                    models.Index(
                        condition=models.Q(("blocked_by__isnull", False)),
                        fields=["blocked_by", "serial"],
                        name="effect_by_blocker",
                    ),
                    models.Index(
                        condition=models.Q(("version", None)),
                        fields=["attempt_deadline"],
                        name="effect_in_flight",
                    ),
                    models.Index(
                        condition=models.Q(("outcome", "UNKNOWN"), ("version__isnull", False)),
                        fields=["action", "serial"],
                        name="effect_unknown",
                    ),
                    models.Index(
                        condition=models.Q(("needs_follow_up", True)),
                        fields=["serial"],
                        name="effect_to_follow_up",
                    ),
                    models.Index(
                        condition=models.Q(("outcome", "UNKNOWN"), ("version__isnull", False)),
                        fields=["reason", "serial"],
                        name="effect_unknown_why",
                    ),
                    models.Index(
                        condition=models.Q(("outcome", "UNKNOWN"), ("version__isnull", False)),
                        fields=["organization_id", "serial"],
                        name="effect_unknown_whose",
                    ),
                    models.Index(
                        condition=models.Q(("outcome", "UNKNOWN"), ("version__isnull", False)),
                        fields=["action", "recover_after"],
                        name="effect_to_recover",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("outcome", "UNKNOWN"),
                            ("version__isnull", False),
                            ("released_at", None),
                        ),
                        fields=["serial"],
                        name="effect_waiting",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("version__gt", 1),
                            models.Q(("outcome", "UNKNOWN"), ("version__isnull", False)),
                            _connector="OR",
                        ),
                        fields=["serial"],
                        name="effect_ever_unknown",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("organization_id", "deduplication_key"), name="effect_key_used_once"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("version__isnull", False),
                            models.Q(("outcome", "UNKNOWN"), ("released_at", None)),
                            _connector="OR",
                        ),
                        name="effect_in_flight_blocks",
                    ),
                    broker.core.db.constraints.Refuse(
                        event="UPDATE OF outcome, reason, version",
                        message="only the next result changes an outcome, and none follows a final one",
                        name="effect_only_moves_on",
                        when="OLD.outcome <> 'UNKNOWN' OR NEW.version IS DISTINCT FROM coalesce(OLD.version, 0) + 1",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Subject",
            fields=[
                (
                    "key",
                    models.TextField(
                        db_collation="C",
                        help_text="A keyed hash.",
                        primary_key=True,
                        serialize=False,
                    ),
                )
            ],
            options={"db_table": "effect_subject"},
        ),
        migrations.CreateModel(
            name="DisposedEffect",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("organization_id", models.TextField()),
            ],
            options={
                "db_table": "effect_disposed",
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None, mutable=[], name="effect_disposed_stays", set_once=[]
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("token", models.IntegerField()),
                ("effect_version", models.IntegerField()),
                ("record_digest", models.TextField()),
                ("taken_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "effect",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="leases",
                        to="reconciliation.effect",
                    ),
                ),
                (
                    "entry",
                    models.ForeignKey(
                        db_index=False,
                        help_text="Who, and why.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
            ],
            options={
                "db_table": "effect_lease",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("effect", "token"), name="effect_lease_token_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                (
                    "action",
                    models.TextField(
                        help_text="Or *, for all actions and disposal.",
                        primary_key=True,
                        serialize=False,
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
            ],
            options={"db_table": "effect_pause"},
        ),
        migrations.CreateModel(
            name="Read",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "purpose",
                    models.TextField(
                        choices=[
                            ("precondition", "precondition"),
                            ("original", "original"),
                            ("live", "live"),
                            ("durable", "durable"),
                            ("before-retry", "before-retry"),
                            ("late", "late"),
                        ]
                    ),
                ),
                (
                    "verifier",
                    models.TextField(
                        help_text="name@version; empty for a precondition.", null=True
                    ),
                ),
                (
                    "finding",
                    models.TextField(
                        choices=[
                            ("present", "present"),
                            ("absent", "absent"),
                            ("inconclusive", "inconclusive"),
                            ("contradictory", "contradictory"),
                            ("unavailable", "unavailable"),
                        ]
                    ),
                ),
                (
                    "verdict",
                    models.TextField(
                        choices=[
                            ("PRESENT", "PRESENT"),
                            ("ABSENT_FINAL", "ABSENT_FINAL"),
                            ("INDETERMINATE", "INDETERMINATE"),
                        ],
                        null=True,
                    ),
                ),
                ("status", models.SmallIntegerField(null=True)),
                ("began_at", models.DateTimeField()),
                (
                    "effect",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="reads",
                        to="reconciliation.effect",
                    ),
                ),
                (
                    "evidence_digest",
                    models.TextField(null=True, help_text="A keyed hash of its bytes, if any."),
                ),
                ("seal", models.TextField(help_text="A keyed hash of the other columns.")),
            ],
            options={
                "db_table": "effect_read",
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        name="effect_read_stays", disposal_key="effect_id"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Evidence",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("content", models.BinaryField()),
                (
                    "effect",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="evidence",
                        to="reconciliation.effect",
                    ),
                ),
                (
                    "read",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="evidence",
                        to="reconciliation.read",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "evidence",
                "db_table": "effect_evidence",
                "constraints": [
                    reconciliation.models.constraints.Erasable(
                        disposal_key=None, mutable=[], name="effect_evidence_stays", set_once=[]
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Result",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "number",
                    models.IntegerField(help_text="1 for the original, then 2, 3 and so on."),
                ),
                (
                    "kind",
                    models.TextField(
                        choices=[("original", "original"), ("live", "live"), ("durable", "durable")]
                    ),
                ),
                ("related_to", models.UUIDField(help_text="The original result.", null=True)),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("NOT_DISPATCHED", "NOT_DISPATCHED"),
                            ("COMMITTED", "COMMITTED"),
                            ("DISPROVED", "DISPROVED"),
                            ("UNKNOWN", "UNKNOWN"),
                        ]
                    ),
                ),
                (
                    "reason",
                    models.TextField(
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
                ("verifier", models.TextField(null=True)),
                (
                    "authority",
                    models.TextField(
                        help_text="Such as staff:NAME, client:ORG/ID, command:USER or standing:ID.",
                        null=True,
                    ),
                ),
                ("recorded_at", models.DateTimeField()),
                (
                    "digest",
                    models.TextField(
                        help_text="Of this row and its effect's digest; its event has it."
                    ),
                ),
                (
                    "effect",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="results",
                        to="reconciliation.effect",
                    ),
                ),
                (
                    "lease",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="results",
                        to="reconciliation.lease",
                    ),
                ),
                (
                    "read",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="result",
                        to="reconciliation.read",
                    ),
                ),
            ],
            options={
                "db_table": "effect_result",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("effect", "number"), name="effect_result_number_once"
                    ),
                    models.UniqueConstraint(
                        fields=("effect", "number", "outcome"), name="effect_result_as_repeated"
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("outcome", "UNKNOWN"), _negated=True),
                        fields=("effect",),
                        name="effect_resolved_once",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("lease__isnull", False)),
                        fields=("lease",),
                        name="effect_lease_used_once",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("kind", "original"), ("number", 1), ("related_to", None)),
                            models.Q(
                                ("kind", "live"),
                                ("number__gt", 1),
                                ("read__isnull", False),
                                ("related_to__isnull", False),
                            ),
                            models.Q(
                                ("authority__isnull", False),
                                ("kind", "durable"),
                                ("lease__isnull", False),
                                ("number__gt", 1),
                                ("read__isnull", False),
                                ("related_to__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="effect_result_fits_its_kind",
                    ),
                    models.CheckConstraint(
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
                                    ],
                                ),
                                ("reason__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="effect_result_has_grounds",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key="effect_id",
                        mutable=[],
                        name="effect_result_stays",
                        set_once=[],
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="StandingAuthority",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("action", models.TextField()),
                ("granted_by", models.TextField()),
                ("granted_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "entry",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "standing authorities",
                "db_table": "standing_authority",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("expires_at__gt", models.F("granted_at"))),
                        name="standing_authority_expires_later",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None,
                        mutable=[],
                        name="standing_authority_stays",
                        set_once=["ended_at"],
                    ),
                ],
            },
        ),
        migrations.AddField(
            model_name="lease",
            name="standing_authority",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="leases",
                to="reconciliation.standingauthority",
            ),
        ),
        migrations.AddField(
            model_name="effect",
            name="subject",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="effects",
                to="reconciliation.subject",
            ),
        ),
        migrations.CreateModel(
            name="VerifierRegistration",
            fields=[
                (
                    "label",
                    models.TextField(help_text="name@version", primary_key=True, serialize=False),
                ),
                ("digest", models.TextField()),
                (
                    "registered_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
            options={
                "db_table": "verifier_registration",
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None,
                        mutable=[],
                        name="verifier_registration_stays",
                        set_once=[],
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="decision",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                ("decided_by", models.TextField()),
                ("decided_at", models.DateTimeField()),
                ("used_by", models.UUIDField(help_text="The effect that it admitted.", null=True)),
                (
                    "entry",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
            ],
            options={
                "db_table": "effect_decision",
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key="effect_id",
                        mutable=["used_by"],
                        name="effect_decision_stays",
                        set_once=[],
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="EffectDetails",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="details",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                ("input", models.TextField(help_text="Canonical JSON.")),
                ("subject", models.TextField(null=True)),
                ("on_behalf_of", models.TextField(null=True)),
                (
                    "claims",
                    models.JSONField(help_text="The action's wording: committed and disproved."),
                ),
                ("errors", models.JSONField(help_text="What was wrong with the input.")),
                (
                    "search_terms",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), size=None
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "effect details",
                "db_table": "effect_details",
                "indexes": [
                    django.contrib.postgres.indexes.GinIndex(
                        fields=["search_terms"], name="effect_by_subject_value"
                    )
                ],
                "constraints": [
                    reconciliation.models.constraints.Erasable(
                        disposal_key=None, mutable=[], name="effect_details_stay", set_once=[]
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Observation",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="observation",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                (
                    "observed",
                    models.TextField(
                        choices=[
                            ("ACKNOWLEDGED", "ACKNOWLEDGED"),
                            ("REJECTED", "REJECTED"),
                            ("PRECONDITION_FAILED", "PRECONDITION_FAILED"),
                            ("UNCERTAIN", "UNCERTAIN"),
                            ("NOT_SENT", "NOT_SENT"),
                        ]
                    ),
                ),
                ("status", models.SmallIntegerField(null=True)),
                ("sent_at", models.DateTimeField()),
                ("observed_at", models.DateTimeField()),
                (
                    "late",
                    models.BooleanField(
                        help_text="The dispatcher had already been given up for lost."
                    ),
                ),
                (
                    "evidence_digest",
                    models.TextField(null=True, help_text="A keyed hash of its bytes, if any."),
                ),
                ("seal", models.TextField(help_text="A keyed hash of the other columns.")),
            ],
            options={
                "db_table": "effect_observation",
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        name="effect_observation_stays", disposal_key="effect_id"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="RecoveryRecord",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="recovery_record",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                ("document", models.TextField()),
                ("digest", models.TextField()),
            ],
            options={
                "db_table": "effect_recovery_record",
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key="effect_id",
                        mutable=[],
                        name="effect_recovery_record_stays",
                        set_once=[],
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Release",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="release",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                ("requested_by", models.TextField()),
                ("requested_at", models.DateTimeField()),
                ("approved_by", models.TextField(null=True)),
                ("approved_at", models.DateTimeField(null=True)),
                (
                    "overtaken_by",
                    models.UUIDField(help_text="The next effect sent on the subject.", null=True),
                ),
                (
                    "approval_entry",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
                (
                    "request_entry",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.auditentry",
                    ),
                ),
            ],
            options={
                "db_table": "effect_release",
                "indexes": [
                    models.Index(
                        condition=models.Q(("approved_at", None)),
                        fields=["requested_at"],
                        name="release_to_approve",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("effect", "approved_at"), name="release_as_approved"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("requested_by__startswith", "staff:"),
                            models.Q(
                                models.Q(("approved_at", None), ("approved_by", None)),
                                models.Q(
                                    ("approval_entry__isnull", False),
                                    ("approved_at__isnull", False),
                                    ("approved_by__isnull", False),
                                    ("approved_by__startswith", "staff:"),
                                    models.Q(
                                        ("approved_by", models.F("requested_by")), _negated=True
                                    ),
                                ),
                                _connector="OR",
                            ),
                        ),
                        name="release_takes_two_staff_members",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key="effect_id",
                        mutable=["overtaken_by"],
                        name="effect_release_stays",
                        set_once=["approved_by", "approved_at", "approval_entry_id"],
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Contradiction",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "doubt",
                    models.TextField(
                        choices=[
                            ("landed-after-all", "landed-after-all"),
                            ("acknowledged-late", "acknowledged-late"),
                            ("never-sent", "never-sent"),
                            ("absent-after-all", "absent-after-all"),
                        ]
                    ),
                ),
                ("found_at", models.DateTimeField()),
                ("reviewed_at", models.DateTimeField(null=True)),
                (
                    "effect",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="contradictions",
                        to="reconciliation.effect",
                    ),
                ),
            ],
            options={
                "db_table": "effect_contradiction",
                "indexes": [
                    models.Index(
                        condition=models.Q(("reviewed_at", None)),
                        fields=["found_at"],
                        name="contradiction_to_review",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("effect", "doubt"), name="contradiction_found_once"
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key="effect_id",
                        mutable=[],
                        name="effect_contradiction_stays",
                        set_once=["reviewed_at"],
                    ),
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="lease",
            constraint=broker.core.db.constraints.AppendOnly(
                disposal_key="effect_id",
                mutable=[],
                name="effect_lease_stays",
                set_once=["ended_at"],
            ),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(
                    ("outcome", "DISPROVED"),
                    ("needs_follow_up", True),
                    ("released_at__isnull", False),
                    _connector="OR",
                ),
                fields=["subject"],
                name="effect_loose_ends",
            ),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=models.UniqueConstraint(
                fields=("subject", "turn"), name="effect_turn_taken_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=models.UniqueConstraint(
                condition=models.Q(("outcome", "UNKNOWN"), ("released_at", None)),
                fields=("subject",),
                name="effect_one_unresolved_per_subject",
            ),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("outcome", "NOT_DISPATCHED"),
                    models.Q(
                        ("attempt_deadline__isnull", False),
                        ("subject__isnull", False),
                        ("turn__isnull", False),
                    ),
                    _connector="OR",
                ),
                name="effect_dispatched_on_a_subject",
            ),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=broker.core.db.constraints.CompositeForeignKey(
                columns=["id", "version", "outcome"],
                name="effect_repeats_a_result",
                table="effect_result",
                to=["effect_id", "number", "outcome"],
            ),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=broker.core.db.constraints.CompositeForeignKey(
                columns=["id", "released_at"],
                name="effect_released_by_two",
                table="effect_release",
                to=["effect_id", "approved_at"],
            ),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=broker.core.db.constraints.AppendOnly(
                disposal_key="id",
                mutable=[
                    "outcome",
                    "reason",
                    "version",
                    "last_recorded_at",
                    "needs_follow_up",
                    "recover_after",
                    "retention",
                ],
                name="effect_stays",
                set_once=["released_at", "erased_at"],
            ),
        ),
        migrations.CreateModel(
            name="ConnectionPace",
            fields=[
                ("connection", models.TextField(primary_key=True, serialize=False)),
                ("next_turn", models.DateTimeField()),
                (
                    "next_rested",
                    models.DateTimeField(help_text="For a read that is in no hurry.", null=True),
                ),
            ],
            options={"db_table": "connection_pace"},
        ),
    ]
