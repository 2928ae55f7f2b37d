from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from broker.core.models import ApiClient, Organization


class Webhook(models.Model):
    """A cursor on one organization's feed. Each event up to `position` is sent or in `retries`."""

    id = models.UUIDField(primary_key=True)
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+")
    registered_by = models.ForeignKey(ApiClient, models.PROTECT, null=True, related_name="+")
    url = models.TextField()
    types = ArrayField(models.TextField(), null=True, help_text="Null means every type.")
    created_at = models.DateTimeField(db_default=Now())
    started_after = models.TextField(help_text="The feed's cursor when this was registered.")
    position = models.BigIntegerField()

    lease = models.UUIDField(null=True, help_text="The token of the worker that is sending.")
    scheduled_at = models.DateTimeField(db_default=Now(), help_text="When `available_at` was set.")
    available_at = models.DateTimeField(
        db_default=Now(), help_text="When the lease or the endpoint's backoff ends."
    )

    last_success_at = models.DateTimeField(null=True)
    last_failure_at = models.DateTimeField(null=True)
    last_failure = models.TextField(blank=True, help_text="In our words, never the receiver's.")
    failing_since = models.DateTimeField(null=True, help_text="Cleared by any success.")
    failures_in_a_row = models.IntegerField(default=0)
    disabled_at = models.DateTimeField(null=True)
    suspended_at = models.DateTimeField(null=True, help_text="Only an administrator clears it.")

    class Meta:
        db_table = "webhook"

    def __str__(self) -> str:
        return str(self.id)


class Secret(models.Model):
    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="secrets")
    ciphertext = models.TextField()
    expires_at = models.DateTimeField(null=True, help_text="Set when another replaces it.")

    class Meta:
        db_table = "webhook_secret"
        constraints = [
            models.UniqueConstraint(
                fields=["webhook"], condition=Q(expires_at=None), name="webhook_one_current_secret"
            )
        ]


class Retry(models.Model):
    """An event whose delivery failed. A successful delivery leaves no row."""

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="retries", db_index=False)
    position = models.BigIntegerField()
    attempts = models.IntegerField()
    first_failed_at = models.DateTimeField()
    scheduled_at = models.DateTimeField(db_default=Now(), help_text="When `due_at` was set.")
    due_at = models.DateTimeField(null=True, help_text="Null while parked: a resume sends it.")

    class Meta:
        db_table = "webhook_retry"
        indexes = [
            models.Index(fields=["webhook", "due_at"], name="webhook_retry_due"),
            models.Index(fields=["scheduled_at"], name="webhook_retry_scheduled"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["webhook", "position"], name="webhook_retry_once")
        ]
