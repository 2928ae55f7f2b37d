from django.apps import AppConfig


class SupportConfig(AppConfig):
    name = "reconciliation.support"
    label = "desk"  # Stored in django_migrations, and part of the portal's URLs.
