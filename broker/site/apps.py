from django.apps import AppConfig
from django.core import checks


class SiteConfig(AppConfig):
    name = "broker.site"
    label = "broker_site"

    def ready(self) -> None:
        from broker.site.postgres.checks import check_standby_names  # It imports models.

        checks.register(check_standby_names, deploy=True)
