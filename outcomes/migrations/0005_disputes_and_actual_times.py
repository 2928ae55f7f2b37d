from contextlib import suppress
from dataclasses import asdict
from typing import Any

import orjson
from django.db import migrations, models

from broker.core.db.constraints import AppendOnly
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS
from outcomes.rules.disputes import DisputeTracker

CLOSED_BY_OTHER = models.Q(closed_by__isnull=False) & ~models.Q(closed_by=models.F("raised_by"))


def derive_disputes(apps: Any, _schema_editor: Any) -> None:
    """Fill the table from existing chains, with the rule that `verify_ledger` checks it by."""
    records = apps.get_model("outcomes", "ExecutionOutcome").objects
    dispute_model = apps.get_model("outcomes", "Dispute")
    candidates = records.filter(document__contains='"status":"disputed"')
    for reference_id in set(candidates.values_list("reference_id", flat=True)):
        tracker, head_status = DisputeTracker(), None
        chain = records.filter(reference_id=reference_id).order_by("id")
        for document, status, took_head in chain.values_list("document", "status", "took_head"):
            with suppress(*MALFORMED_DOCUMENT_ERRORS):  # `verify_ledger` reports such a record.
                tracker.add_record(orjson.loads(document), previous_head_status=head_status)
            head_status = status if took_head else head_status
        dispute_model.objects.bulk_create(dispute_model(**asdict(row)) for row in tracker.disputes)


class Migration(migrations.Migration):
    dependencies = [("outcomes", "0004_exchanges")]

    operations = [
        migrations.CreateModel(
            name="Dispute",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        help_text="That of the record that opened it.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "reference",
                    models.ForeignKey(
                        "outcomes.executionreference",
                        models.PROTECT,
                        db_index=False,
                        related_name="+",
                    ),
                ),
                ("raised_by", models.TextField()),
                ("opened_at", models.DateTimeField()),
                ("closed_at", models.DateTimeField(null=True)),
                ("closed_by", models.TextField(null=True)),
                ("closing_outcome_id", models.UUIDField(null=True)),
            ],
            options={
                "db_table": "execution_dispute",
                "indexes": [
                    models.Index(fields=["reference", "opened_at"], name="dispute_by_reference"),
                    models.Index(fields=["opened_at"], name="dispute_opened"),
                    models.Index(fields=["closed_at"], name="dispute_closed"),
                    models.Index(
                        fields=["closing_outcome_id", "id"],
                        condition=CLOSED_BY_OTHER,
                        name="dispute_closed_by_other",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("reference", "raised_by"),
                        condition=models.Q(closed_at=None),
                        name="dispute_open_once",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(closed_at=None, closed_by=None, closing_outcome_id=None)
                        | models.Q(
                            closed_at__isnull=False,
                            closed_by__isnull=False,
                            closing_outcome_id__isnull=False,
                            closing_outcome_id__gt=models.F("id"),
                        ),
                        name="dispute_closed_by_later_record",
                    ),
                    AppendOnly(
                        name="dispute_is_append_only",
                        set_once=["closed_at", "closed_by", "closing_outcome_id"],
                        disposal_key="reference_id",
                    ),
                ],
            },
        ),
        migrations.RunPython(derive_disputes, migrations.RunPython.noop),
        *(
            migrations.AddIndex(
                "executionoutcome",
                models.Index(
                    fields=["audience_id", column, "id"],
                    condition=models.Q(**{f"{column}__isnull": False}),
                    name=f"outcome_by_{column}",
                ),
            )
            for column in ("actual_start", "actual_end")
        ),
    ]
