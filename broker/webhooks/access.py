"""Suspending the webhooks that depend on an API client when that client is revoked."""

from collections.abc import Collection

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from broker.core import audit
from broker.core.actors import Actor
from broker.core.models import ApiClient
from broker.webhooks.models import Webhook

# An organization is sent events only while one of its clients has one of these scopes.
EVENT_SCOPES = ["events:read", "webhooks:write"]
HAS_AUTHORIZED_CLIENT_SQL = f"""EXISTS (
    SELECT FROM api_client WHERE organization_id = webhook.organization_id
    AND revoked_at IS NULL AND scopes && '{{{",".join(EVENT_SCOPES)}}}'
)"""


def select_dependent_webhooks(client: ApiClient) -> QuerySet[Webhook]:
    """Return the unsuspended webhooks that revoking `client` affects, oldest first.

    They are those that it registered; or all of its organization's, if no other client has one of
    `EVENT_SCOPES`. A client that is added later would otherwise restart them unnoticed.
    """
    organization = Q(organization=client.organization_id)
    others = ApiClient.objects.filter(organization, revoked_at=None).exclude(pk=client.pk)
    webhooks = Webhook.objects.filter(organization, suspended_at=None).order_by("id")
    if others.filter(scopes__overlap=EVENT_SCOPES).exists():
        return webhooks.filter(registered_by=client)
    return webhooks


def suspend_dependent_webhooks(
    client: ApiClient, *, keep_ids: Collection[str], by: Actor, reason: str, **_: object
) -> int:
    """Suspend the dependent webhooks of `client`, except those in `keep_ids`. Return how many.

    This receives `client_revoked`, so it runs under the organization's lock.
    """
    webhooks = select_dependent_webhooks(client).exclude(id__in=keep_ids)
    return sum(suspend_webhook(webhook, by=by, reason=reason) for webhook in webhooks)


@transaction.atomic
def suspend_webhook(webhook: Webhook, *, by: Actor, reason: str) -> bool:
    """Stop deliveries until an administrator resumes them. Return False if nothing changed."""
    running = Webhook.objects.filter(id=webhook.id, suspended_at=None)
    # Clearing the lease stops a running worker before its next batch.
    if not running.update(suspended_at=Now(), lease=None):
        return False
    audit.record_entry(by, "webhook.suspended", "webhook", webhook.id, reason=reason)
    return True
