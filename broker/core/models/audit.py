from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now, Right

from broker.core.db.constraints import AppendOnly

TARGET_SUFFIX_LENGTH = 8
"""How many characters of an id the audit log shows, and its filter finds."""


class AuditEntry(models.Model):
    """An actor's action on a target. It has no free text, so it never needs erasing."""

    id = models.UUIDField(primary_key=True)
    at = models.DateTimeField(db_default=Now())
    actor = models.TextField()
    action = models.TextField()
    target_type = models.TextField()
    target_id = models.TextField()
    details = models.TextField(help_text="Canonical JSON: ids, names of settings, counts.")
    reason_hash = models.TextField(blank=True)
    position = models.BigIntegerField(
        null=True, unique=True, help_text="Its place in the signed checkpoints, once it has one."
    )
    target_name = ""
    """Not a column: the admin's `prefetch_rows` sets it, if the target still has a name."""

    class Meta:
        db_table = "audit_entry"
        verbose_name_plural = "audit log"
        indexes = [
            models.Index(fields=["target_id", "id"], name="audit_by_target"),
            models.Index(Right("target_id", TARGET_SUFFIX_LENGTH), name="audit_by_target_suffix"),
            models.Index(fields=["actor", "id"], name="audit_by_actor"),
            models.Index(fields=["action", "id"], name="audit_by_action"),
            models.Index(fields=["id"], condition=Q(position=None), name="audit_unsealed"),
        ]
        constraints = [AppendOnly(name="audit_entry_stays", set_once=["position"])]

    def __str__(self) -> str:
        return f"{self.action} {self.target_id}"


class AuditReason(models.Model):
    """An entry's reason. It may name a person, so it is stored separately and can be erased."""

    entry = models.OneToOneField(
        AuditEntry, models.PROTECT, primary_key=True, related_name="reason"
    )
    text = models.TextField()
    is_redacted = models.BooleanField(default=False, db_default=False)

    class Meta:
        db_table = "audit_reason"

    def __str__(self) -> str:
        return self.visible_text

    @property
    def visible_text(self) -> str:
        """What pages and exports show. `text` itself stays, for verification and legal holds."""
        return "(hidden: it repeats redacted text)" if self.is_redacted else self.text


class ExportChunk(models.Model):
    """The ids of the chains, records and effects in one chunk of a list's export."""

    entry = models.ForeignKey(AuditEntry, models.PROTECT, db_index=False, related_name="+")
    row_ids = ArrayField(models.UUIDField())
    seal = models.TextField(help_text="A keyed hash of the entry's id and `row_ids`.")

    class Meta:
        db_table = "export_chunk"
        indexes = [GinIndex(fields=["row_ids"], name="export_chunk_by_row", fastupdate=False)]
        constraints = [AppendOnly(name="export_chunk_is_append_only")]
