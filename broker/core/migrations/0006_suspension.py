import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0005_periods_never_shorten"),
    ]

    operations = [
        migrations.CreateModel(
            name="Suspension",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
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
                "db_table": "suspension",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("id", 1)), name="suspension_is_single"
                    )
                ],
            },
        ),
    ]
