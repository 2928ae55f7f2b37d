from typing import Any, ClassVar, Self

from django.db import models

from broker.core.db.constraints import AppendOnly
from broker.core.events import DOCUMENT_COLUMNS, DOCUMENT_FUNCTION


class EventManager(models.Manager[Any]):
    def get_queryset(self) -> models.QuerySet[Any]:
        document = models.Func(
            *DOCUMENT_COLUMNS, function=DOCUMENT_FUNCTION, output_field=models.TextField()
        )
        rows: models.QuerySet[Any] = super().get_queryset().annotate(document=document)
        return rows


class EventContent(models.Model):
    """Ids, statuses and digests, never a partner's text, because events are kept after disposal.

    Half of a CloudEvent's text is constant or repeats a column, so only its attributes are stored.
    """

    audience_id = models.UUIDField()
    owner_id = models.UUIDField(help_text="The reference or effect that this event is about.")
    type = models.TextField()
    data = models.TextField(help_text="Canonical JSON.")
    event_id = models.UUIDField()
    subject_id = models.UUIDField()
    occurred_at = models.DateTimeField()

    document: str
    """The CloudEvent, as canonical JSON: an annotation of `objects`."""

    objects: ClassVar[models.Manager[Self]] = EventManager()

    class Meta:
        abstract = True


class PendingEvent(EventContent):
    """An event as its writer commits it, before it has a position in the feed."""

    serial = models.BigAutoField(primary_key=True)

    class Meta:
        db_table = "pending_event"


class Event(EventContent):
    """An event in the feed. Positions are assigned after commit, so a reader skips none."""

    position = models.BigIntegerField(primary_key=True)

    class Meta:
        db_table = "event"
        indexes = [
            models.Index(fields=["audience_id", "position"], name="event_feed"),
            # A type's name would be half of each entry. No two `EventType`s have the same hash.
            models.Index(
                models.Func("type", function="hashtext", output_field=models.IntegerField()),
                "audience_id",
                "position",
                name="event_by_type",
            ),
            models.Index(fields=["owner_id", "position"], name="event_by_owner"),
        ]
        constraints = [AppendOnly(name="event_stays")]

    def __str__(self) -> str:
        return f"event {self.position}"


class FeedHead(models.Model):
    """The position of an organization's last event, which a trigger on `event` maintains.

    With it, polling for new events costs one index probe, not one for each audience.
    """

    organization_id = models.TextField(primary_key=True)
    position = models.BigIntegerField()

    class Meta:
        db_table = "feed_head"
