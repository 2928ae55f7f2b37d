from django.apps import AppConfig


class RetentionConfig(AppConfig):
    name = "broker.retention"

    def ready(self) -> None:
        from broker.core.startup import service_starting

        service_starting.connect(_store_declared_periods)


def _store_declared_periods(**_: object) -> None:
    # Imported lazily, so that other commands do not load the actions file.
    from broker.retention.services.policies import store_declared_periods

    store_declared_periods()
