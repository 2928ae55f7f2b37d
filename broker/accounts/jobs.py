from django.contrib.sessions.backends.db import SessionStore
from django.db.models.functions import Now

from broker.accounts.models import CacheEntry
from broker.core.jobs import register_periodic_task


@register_periodic_task
def forget_old_sign_ins() -> None:
    CacheEntry.objects.filter(expires__lt=Now()).delete()
    SessionStore.clear_expired()
