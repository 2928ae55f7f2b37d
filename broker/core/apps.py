from django.apps import AppConfig
from django.db.models.signals import post_migrate, pre_migrate

from broker.core import converters
from broker.core.db.version_fence import install_fence


class CoreConfig(AppConfig):
    name = "broker.core"
    verbose_name = "Set-up"

    def ready(self) -> None:
        converters.register_converters()
        pre_migrate.connect(install_fence, sender=self)
        post_migrate.connect(install_fence, sender=self)
