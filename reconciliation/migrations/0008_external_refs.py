import django.contrib.postgres.fields
import django.contrib.postgres.indexes
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reconciliation", "0007_outputs_and_case_variants"),
    ]

    operations = [
        migrations.AddField(
            model_name="effectdetails",
            name="external_ref_terms",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), null=True
            ),
        ),
        migrations.AddField(
            model_name="effectdetails",
            name="external_refs",
            field=models.TextField(help_text="Canonical JSON; null if it has none.", null=True),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                models.F("organization_id"),
                models.Case(
                    models.When(blocked_by_stranger=True, then=models.Value("unresolved-effect")),
                    default="reason",
                    output_field=models.TextField(),
                ),
                models.F("serial"),
                condition=models.Q(("reason__isnull", False)),
                name="effect_by_visible_reason",
            ),
        ),
        migrations.AddIndex(
            model_name="effectdetails",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("external_ref_terms__isnull", False)),
                fields=["external_ref_terms"],
                name="effect_by_external_ref",
            ),
        ),
    ]
