from typing import Any
from urllib.request import getproxies_environment

import psycopg
from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import CommandError
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import Q

from broker.core.commands import BrokerCommand
from broker.core.models import ApiClient, Organization
from broker.core.startup import has_pending_migrations, open_unpooled_connection
from reconciliation import startup
from reconciliation.actions.catalog import Catalog
from reconciliation.actions.tool_names import get_tool_name
from reconciliation.models import StandingAuthority, VerifierRegistration
from reconciliation.services.controls import has_declared_authority


class Command(BrokerCommand):
    help = "Check the actions file and its examples, and against the database if it is reachable."
    # It runs before a deployment, so it must not migrate, and must work with no database at all.
    needs_database = False

    def handle(self, **_: Any) -> None:
        if not settings.BROKER_ACTIONS:
            raise CommandError("Set BROKER_ACTIONS to the path of the actions file.")
        catalog = startup.load_actions()
        if has_ledger := self._has_ledger():
            startup.check_against_database(catalog)
            self._warn_unresolved_names(catalog)
            # An upgrade runs this before `migrate`, when the clients' table has its old name.
            if not has_pending_migrations():
                self._warn_missing_approvers(catalog)
        self._warn_unused_proxy(catalog)
        self._warn_renamed_tools(catalog)
        self._warn_missing_authorities(catalog, has_ledger=has_ledger)
        for name, action in catalog.actions.items():
            if description := " ".join(action.spec.description.split()):
                self.stdout.write(f"{name}: {description}")
        example_count = sum(len(verifier.spec.examples) for verifier in catalog.verifiers.values())
        self.stdout.write(
            f"{settings.BROKER_ACTIONS} is in order. Actions: {len(catalog.actions)}; "
            f"verifiers: {len(catalog.verifiers)}; examples passed: {example_count}."
        )

    def _has_ledger(self) -> bool:
        # Connecting would create the private database, which a check must not do.
        if (
            settings.BROKER_PRIVATE_DATABASE
            and not (settings.BROKER_DATA_DIR / "postgres").exists()
        ):
            return False
        try:
            open_unpooled_connection().close()
            return VerifierRegistration._meta.db_table in connection.introspection.table_names()
        except psycopg.Error, DatabaseError, ImproperlyConfigured:
            self.stdout.write("Note: the database is unreachable, so only the file was checked.")
            return False

    def _warn_unused_proxy(self, catalog: Catalog) -> None:
        proxies = [a.connection.spec.proxy for a in catalog.actions.values() if a.connection]
        if "https" in getproxies_environment() and proxies and not any(proxies):
            self.stdout.write(
                "Note: HTTPS_PROXY is set, but calls go direct. "
                'To use it, give a connection proxy = "${HTTPS_PROXY}".'
            )

    def _warn_renamed_tools(self, catalog: Catalog) -> None:
        for name in catalog.actions:
            if (tool_name := get_tool_name(name)) != name:
                self.stdout.write(
                    f"Note: actions.{name} is the MCP tool {tool_name}, "
                    "because a built-in tool has its name."
                )

    def _warn_missing_authorities(self, catalog: Catalog, *, has_ledger: bool) -> None:
        # A declared authority ends with this file's deployment, unless the file declares it too.
        granted = StandingAuthority.objects.in_force().exclude(expires_at=None)
        granted_actions = set(granted.values_list("action", flat=True)) if has_ledger else set()
        for name, action in catalog.actions.items():
            has_authority = name in granted_actions or has_declared_authority(catalog, name)
            if action.spec.reverify and not has_authority:
                self.stdout.write(
                    f"Note: actions.{name}.reverify reads nothing without a standing authority. "
                    'Set recovery = "automatic", or grant one in the portal.'
                )

    def _warn_missing_approvers(self, catalog: Catalog) -> None:
        has_role = Q(groups__name="approver") | Q(is_superuser=True)
        if User.objects.filter(has_role, is_active=True).exists():
            return
        clients = ApiClient.objects.filter(scopes__contains=["effects:approve"], revoked_at=None)
        covered_ids = set(clients.values_list("organization_id", flat=True))
        for name, action in catalog.actions.items():
            if action.spec.approval and (ids := set(action.spec.organizations) - covered_ids):
                self.stdout.write(
                    f"Note: nobody can approve {name} for {', '.join(sorted(ids))}. Give a staff "
                    "member the role approver, or a second client the scope effects:approve."
                )

    def _warn_unresolved_names(self, catalog: Catalog) -> None:
        declared_ids = {name for a in catalog.actions.values() for name in a.spec.organizations}
        existing = Organization.objects.filter(id__in=declared_ids).values_list("id", flat=True)
        for name in sorted(declared_ids.difference(existing)):
            self.stdout.write(f"Note: the organization {name} does not exist yet.")
        for registration in VerifierRegistration.objects.exclude(label__in=catalog.verifiers):
            name, _, version = registration.label.partition("@")
            if catalog.find_verifier(name, int(version), registration.digest) is None:
                self.stdout.write(
                    f"Note: {registration.label} was used, and is now neither declared nor "
                    "succeeded. Its effects cannot be read again."
                )
