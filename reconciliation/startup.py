"""Startup checks: an error in the actions file stops a process before it accepts work."""

from reconciliation import registry
from reconciliation.actions.catalog import Catalog
from reconciliation.actions.loader import ActionsFileError
from reconciliation.dispatch.providers import get_provider_client


def load_actions() -> Catalog:
    """Load the catalog and build every provider client. Raises `ActionsFileError`."""
    catalog = registry.get_catalog()
    for action in catalog.actions.values():
        get_provider_client(action)
    return catalog


def check_against_database(catalog: Catalog) -> None:
    """Raise `ActionsFileError` if a verifier in `catalog` was modified after its first use."""
    if errors := list(registry.find_modified_verifiers(catalog)):
        raise ActionsFileError(errors)
