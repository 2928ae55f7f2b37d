from django.apps import AppConfig


class WebhooksConfig(AppConfig):
    name = "broker.webhooks"
    offboarding_step = "broker.webhooks.offboarding.WebhookStep"

    def ready(self) -> None:
        from broker.core.services.partners import client_revoked
        from broker.webhooks.access import suspend_dependent_webhooks

        client_revoked.connect(suspend_dependent_webhooks)
