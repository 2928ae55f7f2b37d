from django.apps import AppConfig


class ReconciliationConfig(AppConfig):
    name = "reconciliation"
    verbose_name = "Effects"
    offboarding_step = "reconciliation.services.offboarding.ApprovalStep"

    def ready(self) -> None:
        from broker.core.startup import service_starting, worker_started

        service_starting.connect(_check_actions)
        worker_started.connect(_load_actions)


def _check_actions(**_: object) -> None:
    # Imported here so that other commands do not load the HTTP and schema libraries.
    from reconciliation import startup

    startup.check_against_database(startup.load_actions())


def _load_actions(**_: object) -> None:
    from reconciliation import startup

    startup.load_actions()
