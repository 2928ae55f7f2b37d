from importlib import import_module

from django.apps import AppConfig


class AccountsConfig(AppConfig):
    name = "broker.accounts"
    label = "sign_in"  # Stored in django_migrations.

    def ready(self) -> None:
        import_module(f"{self.name}.receivers")
