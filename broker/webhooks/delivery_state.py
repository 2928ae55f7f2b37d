"""Delivery state in the database: leases, the events that are due, and each batch's results.

Results are written only after the endpoint has responded, so a crash can repeat a delivery but
never lose one. They are written only under the lease, which a replay or another runner can take.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain, zip_longest
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from broker.core import audit, db, feed
from broker.core.actors import Actor
from broker.core.models import Event
from broker.webhooks import retry_policy
from broker.webhooks.access import HAS_AUTHORIZED_CLIENT_SQL
from broker.webhooks.http_client import DeliveryResult
from broker.webhooks.models import Retry, Secret, Webhook
from broker.webhooks.signing import Signer

LEASE_DURATION = timedelta(seconds=10)
BATCH_SIZE = 500

# Runs four times a second, so it reads no event and no audience. Each scalar subquery stays an
# index probe, whatever the planner estimates.
_ACQUIRE_LEASES_SQL = f"""
    UPDATE webhook SET lease = gen_random_uuid(), scheduled_at = now(), available_at = now() + %s
    WHERE id = ANY (ARRAY(
        SELECT id FROM webhook
        WHERE disabled_at IS NULL AND suspended_at IS NULL AND available_at <= now() AND (
            position < {feed.build_head_position_sql("webhook.organization_id")}
            OR (SELECT min(due_at) FROM webhook_retry WHERE webhook_id = webhook.id) <= now()
        ) AND {HAS_AUTHORIZED_CLIENT_SQL}
        FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id, lease, url, organization_id
"""
# The tolerance of one second covers a transaction that began after this one and has committed.
_REBASE_TIMERS_SQL = """
    UPDATE {table} SET scheduled_at = now(), {deadline} = now() + ({deadline} - scheduled_at)
    WHERE id = ANY (ARRAY(
        SELECT id FROM {table} WHERE scheduled_at > now() + interval '1 second'
        FOR NO KEY UPDATE SKIP LOCKED
    ))
"""


class Lease(NamedTuple):
    webhook_id: UUID
    token: UUID
    url: str
    organization_id: str

    def select_webhook(self) -> QuerySet[Webhook]:
        """Return the webhook as a queryset, which is empty once the lease is lost."""
        return Webhook.objects.filter(id=self.webhook_id, lease=self.token)


@dataclass
class Delivery:
    event: feed.FeedEvent
    retry: Retry | None = None
    result: DeliveryResult | None = None


@dataclass
class DeliveryBatch:
    """The events that are due. A delivery whose `result` stays None was not sent, and stays due."""

    deliveries: list[Delivery]
    last_position: int | None
    """The position of the last new event that was read, even if its type is filtered out."""
    is_end_of_feed: bool
    signer: Signer
    consecutive_failures: int


def acquire_leases() -> list[Lease]:
    """Lease every available webhook that has a new event or a due retry, and return the leases."""
    return [Lease(*row) for row in db.execute_sql(_ACQUIRE_LEASES_SQL, [LEASE_DURATION])]


def renew_leases(tokens: Collection[UUID]) -> None:
    """Extend each lease. A locked row is left for the next call, so that it delays no other."""
    if tokens:
        with transaction.atomic():
            leased = Webhook.objects.filter(lease__in=tokens)
            unlocked = leased.select_for_update(no_key=True, skip_locked=True).values("id")
            renewable = Webhook.objects.filter(id__in=unlocked)
            renewable.update(scheduled_at=Now(), available_at=Now() + LEASE_DURATION)


def release_lease(lease: Lease) -> None:
    lease.select_webhook().update(lease=None, scheduled_at=Now(), available_at=Now())


def rebase_future_timers() -> None:
    """Restart, with its original length, each lease or backoff whose start is in the future.

    That happens when the database clock steps back, which would otherwise add the step to it.
    """
    db.execute_sql(_REBASE_TIMERS_SQL.format(table="webhook", deadline="available_at"))
    db.execute_sql(_REBASE_TIMERS_SQL.format(table="webhook_retry", deadline="due_at"))


def load_batch(lease: Lease) -> DeliveryBatch | None:
    """Return the due retries and new events, or None if the lease or the access has ended."""
    webhook = (
        lease.select_webhook().filter(db.build_raw_condition(HAS_AUTHORIZED_CLIENT_SQL)).first()
    )
    if not webhook:
        return None
    page = feed.read_events(webhook.organization_id, after=webhook.position, limit=BATCH_SIZE)
    new_deliveries = [
        Delivery(event) for event in page if not webhook.types or event.type in webhook.types
    ]
    # Interleaved, so that neither kind can starve the other.
    interleaved = chain.from_iterable(zip_longest(_load_due_retries(webhook), new_deliveries))
    # Read last, so that an event committed after a deletion or a rotation respects it.
    valid = Secret.objects.filter(Q(expires_at=None) | Q(expires_at__gt=Now()), webhook=webhook)
    if not (ciphertexts := list(valid.order_by("-id").values_list("ciphertext", flat=True))):
        return None
    return DeliveryBatch(
        [delivery for delivery in interleaved if delivery],
        last_position=page[-1].position if page else None,
        is_end_of_feed=len(page) < BATCH_SIZE,
        signer=Signer(ciphertexts),
        consecutive_failures=webhook.failures_in_a_row,
    )


def _load_due_retries(webhook: Webhook) -> list[Delivery]:
    due = webhook.retries.filter(due_at__lte=Now()).order_by("due_at")[:BATCH_SIZE]
    retries = {retry.position: retry for retry in due}
    events = Event.objects.filter(position__in=retries).order_by("position")
    rows = events.values_list("position", "type", "document")
    return [Delivery(feed.FeedEvent(*row), retries[row[0]]) for row in rows]


@transaction.atomic
def record_batch(lease: Lease, batch: DeliveryBatch) -> bool:
    """Store the results of `batch`. Return whether the caller still holds `lease`."""
    if not (webhook := lease.select_webhook().select_for_update(no_key=True).first()):
        return False
    now = db.get_database_time()
    results = [delivery.result for delivery in batch.deliveries if delivery.result]
    unsent = [
        item.event.position for item in batch.deliveries if not item.retry and not item.result
    ]
    webhook.position = unsent[0] - 1 if unsent else batch.last_position or webhook.position
    _update_health(webhook, results, batch.consecutive_failures, now)
    _replace_retries(webhook, batch.deliveries, now)
    _apply_endpoint_backoff(webhook, results, now)
    webhook.save(force_update=True)
    return webhook.lease is not None


def _update_health(
    webhook: Webhook, results: list[DeliveryResult], consecutive_failures: int, now: datetime
) -> None:
    failures = [result.failure for result in results if result.failure]
    if len(failures) < len(results):
        if webhook.failures_in_a_row >= retry_policy.DOWN_AFTER_FAILURES:
            # The endpoint has recovered, so its retries need not wait for their backoff.
            webhook.retries.filter(due_at__gt=now).update(scheduled_at=now, due_at=now)
        webhook.last_success_at, webhook.failing_since = now, None
    if failures:
        webhook.last_failure_at, webhook.last_failure = now, failures[-1]
    webhook.failures_in_a_row = consecutive_failures
    webhook.failing_since = (webhook.failing_since or now) if consecutive_failures else None


def _replace_retries(webhook: Webhook, deliveries: list[Delivery], now: datetime) -> None:
    """Delete the row of each retry that was sent, and add one for each delivery that failed."""
    retried_ids = [item.retry.pk for item in deliveries if item.retry and item.result]
    Retry.objects.filter(pk__in=retried_ids).delete()
    failed = [item for item in deliveries if item.result and item.result.failure]
    Retry.objects.bulk_create(_build_retry(webhook, delivery, now) for delivery in failed)


def _build_retry(webhook: Webhook, delivery: Delivery, now: datetime) -> Retry:
    previous = delivery.retry
    attempts = previous.attempts + 1 if previous else 1
    first_failed_at = previous.first_failed_at if previous else now
    is_parked = now - first_failed_at >= retry_policy.RETRY_PERIOD
    return Retry(
        webhook=webhook,
        position=delivery.event.position,
        attempts=attempts,
        first_failed_at=first_failed_at,
        scheduled_at=now,
        due_at=None if is_parked else now + retry_policy.compute_retry_backoff(attempts),
    )


def _apply_endpoint_backoff(webhook: Webhook, results: list[DeliveryResult], now: datetime) -> None:
    """Disable or pause `webhook` if `results` require it. Either one ends the lease."""
    failing_for = now - (webhook.failing_since or now)
    has_timed_out = failing_for >= retry_policy.RETRY_PERIOD and any(
        item.failure for item in results
    )
    if has_timed_out or any(result.is_gone for result in results):
        webhook.disabled_at = now
        audit.record_entry(Actor("system", "webhooks"), "webhook.disabled", "webhook", webhook.id)
    backoff = retry_policy.compute_endpoint_backoff(
        consecutive_failures=webhook.failures_in_a_row,
        failing_for=failing_for,
        retry_after=max((result.retry_after for result in results), default=0),
    )
    if backoff or webhook.disabled_at:
        webhook.lease, webhook.scheduled_at, webhook.available_at = None, now, now + backoff
