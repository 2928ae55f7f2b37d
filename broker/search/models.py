"""The search index. It is derived from the ledgers, and no digest covers it.

Triggers delete an entry in the transaction that erases, redacts or disposes of its source. They
share the advisory lock that the indexer holds exclusively from its read until its commit, so it
cannot insert a text that was removed meanwhile.
"""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Func, Q


class Entry(models.Model):
    """The identifiers of one row. The effects on a subject share one entry for its text."""

    id = models.BigAutoField(primary_key=True)
    kind = models.SmallIntegerField(help_text="A `rules.Kind`.")
    target_id = models.TextField(db_collation="C", help_text="A UUID, or a subject's key.")
    texts = ArrayField(models.TextField(), help_text="Each as `rules.fold_text` returns it.")

    class Meta:
        db_table = "search_entry"
        constraints = [
            models.UniqueConstraint(fields=["kind", "target_id"], name="search_entry_is_unique")
        ]
        indexes = [
            # Every lookup scans the pending list, so it has PostgreSQL's minimum size, in KB.
            GinIndex(
                Func("id", "kind", "texts", function="broker_list_trigram_keys"),
                name="search_entry_by_trigram",
                gin_pending_list_limit=64,
            )
        ]


class Cursor(models.Model):
    """The indexer's progress, in one row. Without that row, the indexer starts a backfill."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    event_position = models.BigIntegerField(help_text="The last event whose rows are indexed.")
    backfill_kind = models.SmallIntegerField(null=True, help_text="Null once the backfill is done.")
    backfill_after = models.UUIDField(null=True, help_text="The last id of that kind it indexed.")

    class Meta:
        db_table = "search_cursor"
        constraints = [models.CheckConstraint(condition=Q(id=1), name="search_cursor_is_single")]
