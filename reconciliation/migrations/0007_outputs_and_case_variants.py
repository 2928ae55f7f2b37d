import django.db.models.deletion
from django.db import migrations, models

from broker.core.db.constraints import AppendOnly, CompositeForeignKey, Refuse
from reconciliation.models.constraints import Erasable


class Migration(migrations.Migration):
    dependencies = [("reconciliation", "0006_reverification")]

    operations = [
        migrations.CreateModel(
            name="Output",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="output",
                        serialize=False,
                        to="reconciliation.effect",
                    ),
                ),
                (
                    "document",
                    models.TextField(help_text="JSON: the output, and any claim that it fills."),
                ),
            ],
            options={
                "db_table": "effect_output",
                "constraints": [
                    Erasable(name="effect_output_stays"),
                    Refuse(
                        name="erased_effect_takes_no_output",
                        event="INSERT",
                        when="effect_is_erased(NEW.effect_id)",
                        message="the effect is erased",
                    ),
                ],
            },
        ),
        migrations.AddField(
            model_name="result",
            name="output_digest",
            field=models.TextField(help_text="A keyed hash of its output, if any.", null=True),
        ),
        # The trigger lists the columns that it freezes, so it is created again.
        migrations.RemoveConstraint(model_name="result", name="effect_result_stays"),
        migrations.AddConstraint(
            model_name="result",
            constraint=AppendOnly(name="effect_result_stays", disposal_key="effect_id"),
        ),
        migrations.AddField(
            model_name="subject",
            name="folded_key",
            field=models.TextField(
                db_collation="C",
                help_text="For a case variant: the key of its case-folded text.",
                null=True,
            ),
        ),
        migrations.AddIndex(
            model_name="subject",
            index=models.Index(
                condition=models.Q(folded_key__isnull=False),
                fields=["folded_key"],
                name="subject_case_variants",
            ),
        ),
        migrations.AddConstraint(
            model_name="subject",
            constraint=CompositeForeignKey(
                name="subject_has_folded_row",
                columns=["folded_key"],
                table="effect_subject",
                to=["key"],
            ),
        ),
        migrations.AddConstraint(
            model_name="subject",
            constraint=Refuse(
                name="subject_keeps_folded_key",
                event="UPDATE OF folded_key",
                when="true",
                message="legal holds and admission depend on it",
            ),
        ),
    ]
