import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.datetime
import django.db.models.functions.text
from django.conf import settings
from django.db import migrations, models

import broker.core.db.constraints


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("core", "0001_disposal_hook"),
        ("oauth2_provider", "0022_refreshtoken_token_family_index"),
    ]

    operations = [
        migrations.CreateModel(
            name="ApiClient",
            fields=[
                (
                    "application",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="api_client",
                        serialize=False,
                        to=settings.OAUTH2_PROVIDER_APPLICATION_MODEL,
                    ),
                ),
                (
                    "scopes",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=32), size=None
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("revoked_at", models.DateTimeField(editable=False, null=True)),
            ],
            options={"verbose_name": "API client", "db_table": "api_client"},
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("actor", models.TextField()),
                ("action", models.TextField()),
                ("target_type", models.TextField()),
                ("target_id", models.TextField()),
                (
                    "details",
                    models.TextField(help_text="Canonical JSON: ids, names of settings, counts."),
                ),
                ("reason_hash", models.TextField(blank=True)),
                (
                    "position",
                    models.BigIntegerField(
                        help_text="Its place in the signed checkpoints, once it has one.",
                        null=True,
                        unique=True,
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "audit log",
                "db_table": "audit_entry",
                "indexes": [
                    models.Index(fields=["target_id", "id"], name="audit_by_target"),
                    models.Index(fields=["actor", "id"], name="audit_by_actor"),
                    models.Index(fields=["action", "id"], name="audit_by_action"),
                    models.Index(
                        condition=models.Q(("position", None)), fields=["id"], name="audit_unsealed"
                    ),
                ],
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None,
                        mutable=[],
                        name="audit_entry_stays",
                        set_once=["position"],
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Deployment",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("secret_key_check", models.TextField()),
            ],
            options={
                "db_table": "deployment",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("id", 1)), name="deployment_is_single"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("audience_id", models.UUIDField()),
                (
                    "owner_id",
                    models.UUIDField(help_text="The reference or effect that this event is about."),
                ),
                ("type", models.TextField()),
                ("document", models.TextField(help_text="The CloudEvent, as canonical JSON.")),
                ("position", models.BigIntegerField(primary_key=True, serialize=False)),
            ],
            options={
                "db_table": "event",
                "indexes": [
                    models.Index(fields=["audience_id", "position"], name="event_feed"),
                    models.Index(fields=["owner_id"], name="event_owner"),
                ],
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None, mutable=[], name="event_stays", set_once=[]
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
            ],
            options={"db_table": "heartbeat"},
        ),
        migrations.CreateModel(
            name="Organization",
            fields=[
                (
                    "id",
                    models.CharField(
                        max_length=64,
                        primary_key=True,
                        serialize=False,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9][A-Za-z0-9._-]*\\Z",
                                "Use letters, digits, '.', '_' and '-', starting with a letter or a digit.",
                            )
                        ],
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
            ],
            options={
                "db_table": "organization",
                "constraints": [
                    models.UniqueConstraint(
                        django.db.models.functions.text.Lower("id"),
                        name="organization_id_differs_beyond_case",
                        violation_error_message="An organization has this id in another letter case.",
                    ),
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None, mutable=["name"], name="organization_stays", set_once=[]
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="PartnerRelationship",
            fields=[
                (
                    "id",
                    models.CharField(
                        max_length=64,
                        primary_key=True,
                        serialize=False,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9][A-Za-z0-9._-]*\\Z",
                                "Use letters, digits, '.', '_' and '-', starting with a letter or a digit.",
                            )
                        ],
                    ),
                ),
                (
                    "completion",
                    models.CharField(
                        choices=[
                            ("head", "The head alone closes a reference"),
                            ("all-confirmed", "Every participant must report the head's status"),
                        ],
                        default="head",
                        max_length=16,
                    ),
                ),
                (
                    "disclose",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(
                            choices=[
                                ("customer-identity", "Customer Identity"),
                                ("address", "Address"),
                                ("price", "Price"),
                                ("goods-details", "Goods Details"),
                            ],
                            max_length=32,
                        ),
                        blank=True,
                        default=list,
                        size=None,
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
            ],
            options={
                "db_table": "partner_relationship",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("completion__in", ["head", "all-confirmed"])),
                        name="relationship_completion_known",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="PendingEvent",
            fields=[
                ("audience_id", models.UUIDField()),
                (
                    "owner_id",
                    models.UUIDField(help_text="The reference or effect that this event is about."),
                ),
                ("type", models.TextField()),
                ("document", models.TextField(help_text="The CloudEvent, as canonical JSON.")),
                ("serial", models.BigAutoField(primary_key=True, serialize=False)),
            ],
            options={"db_table": "pending_event"},
        ),
        migrations.CreateModel(
            name="RetentionPolicy",
            fields=[
                (
                    "ref",
                    models.CharField(
                        max_length=64,
                        primary_key=True,
                        serialize=False,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9][A-Za-z0-9._-]*\\Z",
                                "Use letters, digits, '.', '_' and '-', starting with a letter or a digit.",
                            )
                        ],
                    ),
                ),
                (
                    "period",
                    models.CharField(
                        blank=True,
                        help_text="Such as P7Y. Empty means for ever.",
                        max_length=32,
                        null=True,
                    ),
                ),
            ],
            options={"verbose_name_plural": "retention policies", "db_table": "retention_policy"},
        ),
        migrations.CreateModel(
            name="Audience",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "organization_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
            ],
            options={
                "db_table": "audience",
                "indexes": [
                    django.contrib.postgres.indexes.GinIndex(
                        fastupdate=False, fields=["organization_ids"], name="audience_members"
                    )
                ],
                "constraints": [
                    broker.core.db.constraints.AppendOnly(
                        disposal_key=None, mutable=[], name="audience_stays", set_once=[]
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="AuditReason",
            fields=[
                (
                    "entry",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="reason",
                        serialize=False,
                        to="core.auditentry",
                    ),
                ),
                ("text", models.TextField()),
            ],
            options={"db_table": "audit_reason"},
        ),
        migrations.AddField(
            model_name="apiclient",
            name="organization",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="clients",
                to="core.organization",
            ),
        ),
        migrations.AddField(
            model_name="partnerrelationship",
            name="organizations",
            field=models.ManyToManyField(
                db_table="partner_relationship_member",
                related_name="relationships",
                to="core.organization",
            ),
        ),
        migrations.AddField(
            model_name="partnerrelationship",
            name="retention_policy",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="relationships",
                to="core.retentionpolicy",
            ),
        ),
    ]
