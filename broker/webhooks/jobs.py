from django.db.models.functions import Now

from broker.core.jobs import register_periodic_task, register_polling_job
from broker.core.suspension import is_suspended
from broker.webhooks.delivery_workers import DeliveryWorkerPool
from broker.webhooks.models import Secret

_workers = DeliveryWorkerPool()


@register_polling_job(seconds=0.25, impact="Webhooks are not being delivered.")
def deliver_webhooks() -> None:
    if not is_suspended():
        _workers.start_due_workers()


@register_periodic_task
def forget_old_webhook_secrets() -> None:
    Secret.objects.filter(expires_at__lt=Now()).delete()
