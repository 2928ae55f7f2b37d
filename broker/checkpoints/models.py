from django.db import models

from broker.core.db.constraints import AppendOnly
from broker.core.timestamps import format_time

LAST_AUDIT_ENTRY = models.F("position") - models.F("last_event")


class SigningKey(models.Model):
    """A public key and its signed list of all keys so far. A row alone confers no trust."""

    generation = models.IntegerField(primary_key=True)
    key_id = models.TextField(unique=True)
    key_list = models.TextField(help_text="A JWS by this key: itself and the keys before it.")

    class Meta:
        db_table = "signing_key"
        constraints = [AppendOnly(name="signing_key_stays")]

    def __str__(self) -> str:
        return self.key_id


class KeyRevocation(models.Model):
    """A replaced key that is no longer trusted. `verify_ledger` matches it with its audit entry."""

    key_id = models.TextField(primary_key=True)
    revoked_at = models.DateTimeField()

    class Meta:
        db_table = "key_revocation"
        constraints = [AppendOnly(name="key_revocation_is_append_only")]

    def __str__(self) -> str:
        return self.key_id


class Countersignature(models.Model):
    """A revoked key's checkpoint or certificate, signed again by the key that revoked it."""

    payload_digest = models.TextField(help_text="Hex SHA-256 of the JWS's encoded payload.")
    generation = models.IntegerField(help_text="Of the key that countersigned.")
    jws = models.TextField()

    class Meta:
        db_table = "countersignature"
        constraints = [
            models.UniqueConstraint(
                fields=["payload_digest", "generation"], name="countersignature_is_unique"
            ),
            AppendOnly(name="countersignature_is_append_only"),
        ]

    def __str__(self) -> str:
        return self.payload_digest


class Checkpoint(models.Model):
    """A signed hash of every event and audit entry so far."""

    position = models.BigIntegerField(
        primary_key=True, help_text="How many events and audit entries there are so far."
    )
    last_event = models.BigIntegerField(db_default=0)
    hash = models.TextField()
    signed_at = models.DateTimeField()
    jws = models.TextField()
    digests = models.BinaryField(
        help_text="Of each event, then each audit entry, that it adds: they tell which one changed."
    )

    class Meta:
        db_table = "checkpoint"
        indexes = [
            models.Index(fields=["last_event", "position"], name="checkpoint_by_event"),
            models.Index(LAST_AUDIT_ENTRY, models.F("position"), name="checkpoint_by_audit_entry"),
        ]
        constraints = [AppendOnly(name="checkpoint_is_kept")]

    def __str__(self) -> str:
        return f"checkpoint {self.position}"

    def to_json(self) -> dict[str, object]:
        signed_at = format_time(self.signed_at)
        return {
            "position": self.position,
            "hash": self.hash,
            "signedAt": signed_at,
            "jws": self.jws,
        }


class CheckpointExport(models.Model):
    """The result of the last export, for the portal and metrics. A rollback takes it along.

    `position` and `jws` are those of the checkpoint that the destination held at `succeeded_at`.
    `failure` is the last attempt's error, and `has_diverged` is set if that was a rollback.
    """

    id = models.SmallIntegerField(primary_key=True, default=1)
    position = models.BigIntegerField(null=True)
    jws = models.TextField(default="")
    succeeded_at = models.DateTimeField(null=True)
    is_read_back = models.BooleanField(default=False)
    failure = models.TextField(default="")
    has_diverged = models.BooleanField(default=False)

    class Meta:
        db_table = "checkpoint_export"
        constraints = [
            models.CheckConstraint(condition=models.Q(id=1), name="checkpoint_export_is_single")
        ]

    def __str__(self) -> str:
        return f"export of checkpoint {self.position}"
