from django.apps import AppConfig


class CheckpointsConfig(AppConfig):
    name = "broker.checkpoints"

    def ready(self) -> None:
        from broker.checkpoints.signing import check_signing_key
        from broker.core.startup import database_ready

        database_ready.connect(check_signing_key)
