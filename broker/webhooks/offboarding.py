"""Removing an offboarded organization's webhooks."""

from collections.abc import Collection

from broker.core.actors import Actor
from broker.core.services.offboarding import OffboardingStep
from broker.webhooks import services, url_validation
from broker.webhooks.models import Webhook


class WebhookStep(OffboardingStep):
    name, title = "webhooks", "Webhooks"
    consequence = "Each is removed with its secrets. Events that are still waiting are not sent."

    def find_items(self) -> dict[str, str]:
        webhooks = Webhook.objects.filter(organization=self.organization_id).order_by("id")
        # Only the host: a path or a query often contains a partner's token.
        return {str(row.id): url_validation.parse_url(row.url).authority for row in webhooks}

    def lock_items(self) -> None:
        list(Webhook.objects.filter(organization=self.organization_id).select_for_update())

    def end_items(self, ids: Collection[str], *, by: Actor, reason: str) -> None:
        for webhook in Webhook.objects.filter(id__in=ids):
            services.delete_webhook(webhook, by=by, reason=reason)
