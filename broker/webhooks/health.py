"""Each webhook's delivery status, for the API, the portal and the metrics."""

from typing import TYPE_CHECKING, Literal, TypedDict, get_args

from django.db.models import Case, Exists, FloatField, IntegerField, OuterRef, QuerySet, Value, When
from django.db.models.expressions import RawSQL

from broker.core import db, feed
from broker.webhooks.access import HAS_AUTHORIZED_CLIENT_SQL
from broker.webhooks.models import Retry, Webhook

Status = Literal["healthy", "delayed", "failing", "disabled"]
STATUSES: tuple[Status, ...] = get_args(Status)

MAX_COUNTED = 10_000
MAX_HEALTHY_LAG_SECONDS = 60

_RETRY_COUNT_SQL = f"""
    SELECT count(*) FROM (
        SELECT FROM webhook_retry WHERE webhook_id = webhook.id AND due_at {{}} LIMIT {MAX_COUNTED}
    ) counted
"""
_LAG_SQL = f"""
    coalesce((
        SELECT {feed.AGE_SQL} FROM event WHERE position = least(
            (SELECT min(position) FROM webhook_retry WHERE webhook_id = webhook.id),
            ({feed.build_positions_sql("webhook.organization_id", "webhook.position", "1")})
        )
    ), 0)
"""


class Health(TypedDict):
    status: Status
    has_authorized_client: bool
    retrying: int
    parked: int
    lag_seconds: float


if TYPE_CHECKING:
    from django_stubs_ext import WithAnnotations

    WebhookWithHealth = WithAnnotations[Webhook, Health]


def annotate_health() -> QuerySet[WebhookWithHealth]:
    """Return all webhooks, annotated with `Health`. The lag is the oldest unsent event's age.

    A webhook is `healthy` only if no event is retrying or parked, its last delivery succeeded, and
    its lag is at most `MAX_HEALTHY_LAG_SECONDS`.
    """
    return Webhook.objects.annotate(
        has_authorized_client=db.build_raw_condition(HAS_AUTHORIZED_CLIENT_SQL),
        retrying=RawSQL(_RETRY_COUNT_SQL.format("IS NOT NULL"), [], IntegerField()),
        parked=RawSQL(_RETRY_COUNT_SQL.format("IS NULL"), [], IntegerField()),
        lag_seconds=RawSQL(_LAG_SQL, [], FloatField()),
        status=Case(
            When(disabled_at__isnull=False, then=Value("disabled")),
            When(suspended_at__isnull=False, then=Value("disabled")),
            When(has_authorized_client=False, then=Value("disabled")),
            When(failures_in_a_row__gt=0, then=Value("failing")),
            When(Exists(Retry.objects.filter(webhook=OuterRef("pk"))), then=Value("failing")),
            When(lag_seconds__gt=MAX_HEALTHY_LAG_SECONDS, then=Value("delayed")),
            default=Value("healthy"),
        ),
    )
