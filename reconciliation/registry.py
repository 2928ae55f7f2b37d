"""This process's action catalog, and the stored digests of the verifiers that were used."""

import threading
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from django.conf import settings

from broker.core import db
from reconciliation.actions.catalog import Catalog, Verifier
from reconciliation.actions.config_errors import ConfigError
from reconciliation.actions.loader import load_catalog
from reconciliation.models import VerifierRegistration

_load_lock = threading.Lock()


def get_catalog() -> Catalog:
    """Return the catalog of the file that BROKER_ACTIONS names. It is loaded once."""
    with _load_lock:
        return _load_cached(settings.BROKER_ACTIONS)


@lru_cache(maxsize=1)
def _load_cached(path: str | None) -> Catalog:
    return load_catalog(Path(path)) if path else Catalog()


def register_verifier(verifier: Verifier) -> bool:
    """Store the digest of `verifier` on first use. Return whether it equals the stored one."""
    if not (registration := db.find_one(VerifierRegistration, "label = %s", verifier.label)):
        registration, _ = VerifierRegistration.objects.get_or_create(
            label=verifier.label, defaults={"digest": verifier.digest}
        )
    return registration.digest == verifier.digest


def find_modified_verifiers(catalog: Catalog) -> Iterator[ConfigError]:
    """Yield an error for each verifier in `catalog` whose digest differs from the stored one."""
    for registration in VerifierRegistration.objects.filter(label__in=catalog.verifiers):
        verifier = catalog.verifiers[registration.label]
        if verifier.digest != registration.digest:
            cause = (
                "has been used, and its read or rules have changed since; put it back and add "
                f"{verifier.name}@{verifier.version + 1} with succeeds = {verifier.version}"
            )
            yield ("verifiers", registration.label), cause
