"""Registering, replaying, resuming and deleting webhooks, and rotating their secrets."""

from collections.abc import Sequence
from datetime import datetime

from django.db import transaction
from django.db.models.functions import Now

from broker.core import audit, db, feed
from broker.core.actors import Actor, Caller
from broker.core.ids import generate_id
from broker.core.models import ApiClient
from broker.core.problems import Problem, make_validation_error
from broker.core.services.partners import lock_organization
from broker.webhooks import access, signing, url_validation
from broker.webhooks.models import Secret, Webhook
from broker.webhooks.resolver import submit_lookup
from broker.webhooks.retry_policy import SECRET_GRACE_PERIOD

MAX_WEBHOOKS = 20
MAX_SECRETS = 10
DNS_TIMEOUT_SECONDS = 5


def register_webhook(
    caller: Caller, *, url: str, types: Sequence[str] | None
) -> tuple[Webhook, str]:
    """Register `url` for the events committed from now on; `types=None` means every type.

    Returns the webhook and its secret, which is never shown again.
    """
    organization_id, by = caller.organization_id, caller.actor
    _check_url(url, organization_id)
    # An event that was committed earlier and had no position yet would be sent as new.
    if not feed.flush_pending_events():
        raise Problem("unavailable")
    with transaction.atomic():
        lock_organization(organization_id)
        client = _get_active_client(caller)
        if Webhook.objects.filter(organization=organization_id).count() >= MAX_WEBHOOKS:
            detail = f"An organization may have {MAX_WEBHOOKS} webhooks. Delete one first."
            raise Problem("webhook-limit", detail)
        last = feed.get_last_event(organization_id)
        webhook = Webhook.objects.create(
            id=generate_id(),
            organization_id=organization_id,
            registered_by=client,
            url=url,
            types=list(dict.fromkeys(types)) if types else None,
            started_after=last.cursor if last else feed.START,
            position=last.position if last else 0,
        )
        audit.record_entry(
            by, "webhook.added", "webhook", webhook.id, organizationId=organization_id
        )
        return webhook, _add_secret(webhook)


def _get_active_client(caller: Caller) -> ApiClient:
    """Reject a client that was revoked after authentication: its webhook would miss suspension."""
    clients = ApiClient.objects.filter(application__client_id=caller.client_id, revoked_at=None)
    if client := clients.first():
        return client
    raise Problem("unauthenticated")


def _check_url(url: str, organization_id: str) -> None:
    try:
        lookup = submit_lookup(organization_id, url_validation.parse_url(url))
        lookup.result(DNS_TIMEOUT_SECONDS)
    except url_validation.UnsafeUrlError as error:
        raise make_validation_error("/url", str(error)) from None
    except TimeoutError:
        lookup.cancel()
        raise make_validation_error(
            "/url", f"The host name did not resolve in {DNS_TIMEOUT_SECONDS} s."
        ) from None


@transaction.atomic
def rotate_secret(webhook: Webhook, *, by: Actor) -> str:
    """Add a secret and return it.

    Each replaced secret still signs for `SECRET_GRACE_PERIOD`, so a lost response is harmless.
    """
    webhook = _lock_webhook(webhook)
    webhook.secrets.filter(expires_at__lte=Now()).delete()
    if webhook.secrets.count() >= MAX_SECRETS:
        detail = f"{MAX_SECRETS} secrets are signing already. Rotate again when one has expired."
        raise Problem("webhook-limit", detail)
    webhook.secrets.filter(expires_at=None).update(expires_at=Now() + SECRET_GRACE_PERIOD)
    audit.record_entry(by, "webhook.secret-rotated", "webhook", webhook.id)
    return _add_secret(webhook)


@transaction.atomic
def replay_events(webhook: Webhook, *, after: int, by: Actor, reason: str = "") -> None:
    """Send every event past the position `after` again, and every retrying or parked one.

    The cursor never moves forward, which would skip events. Raises `webhook-suspended` for a
    suspended webhook, because partners can call this.
    """
    webhook = _lock_webhook(webhook)
    if webhook.suspended_at:
        raise Problem("webhook-suspended")
    webhook.position = min(webhook.position, after)
    webhook.retries.filter(position__gt=webhook.position).delete()
    _reset_delivery_state(webhook)
    audit.record_entry(by, "webhook.replayed", "webhook", webhook.id, after=after, reason=reason)


def replay_since(webhook: Webhook, *, since: datetime, by: Actor, reason: str) -> None:
    """Replay from the first event whose `time` is `since` or later."""
    _require_authorized_client(webhook)
    if not feed.flush_pending_events():
        raise Problem("unavailable")
    after = feed.find_position_before(since)
    if after is None or not feed.read_events(webhook.organization_id, after=after, limit=1):
        raise make_validation_error("/since", "This partner has no events since that time.")
    replay_events(webhook, after=after, by=by, reason=reason)


@transaction.atomic
def resume_webhook(webhook: Webhook, *, by: Actor, reason: str) -> None:
    """Lift a suspension, enable the webhook, and make every retrying or parked event due now.

    If no delivery is blocked, it changes nothing and writes no audit entry.
    """
    webhook = _lock_webhook(webhook)
    _require_authorized_client(webhook)
    is_stopped = webhook.suspended_at or webhook.disabled_at
    if is_stopped or webhook.failures_in_a_row or webhook.retries.exists():
        webhook.suspended_at = None
        _reset_delivery_state(webhook)
        audit.record_entry(by, "webhook.resumed", "webhook", webhook.id, reason=reason)


@transaction.atomic
def delete_webhook(webhook: Webhook, *, by: Actor, reason: str = "") -> None:
    audit.record_entry(by, "webhook.removed", "webhook", webhook.id, reason=reason)
    _lock_webhook(webhook).delete()


def _lock_webhook(webhook: Webhook) -> Webhook:
    if locked := Webhook.objects.select_for_update().filter(id=webhook.id).first():
        return locked
    raise Problem("not-found")


def _require_authorized_client(webhook: Webhook) -> None:
    authorized = Webhook.objects.filter(db.build_raw_condition(access.HAS_AUTHORIZED_CLIENT_SQL))
    if not authorized.filter(id=webhook.id).exists():
        detail = "This partner has no active API client that may read events. Add one first."
        raise Problem("webhook-suspended", detail)


def _reset_delivery_state(webhook: Webhook) -> None:
    """Save `webhook` as enabled and due, and give each of its retries a new retry period.

    Clearing the lease keeps a batch in flight from overwriting this.
    """
    webhook.lease = webhook.disabled_at = webhook.failing_since = None
    # One failure stays counted, so that the status is `failing` until a delivery succeeds.
    webhook.failures_in_a_row = min(webhook.failures_in_a_row, 1)
    webhook.scheduled_at = webhook.available_at = now = db.get_database_time()
    webhook.save(force_update=True)
    webhook.retries.update(attempts=0, first_failed_at=now, scheduled_at=now, due_at=now)


def _add_secret(webhook: Webhook) -> str:
    secret = signing.generate_secret()
    Secret.objects.create(webhook=webhook, ciphertext=signing.encrypt_secret(secret))
    return secret
