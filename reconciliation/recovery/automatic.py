"""Automatic recovery by the jobs process, only for actions that have a standing authority."""

import logging
import threading
from collections import deque
from uuid import UUID

from django.db import transaction

from broker.core import db
from broker.core.db.errors import log_failure
from broker.core.models import Organization
from broker.core.problems import Problem
from broker.core.suspension import is_suspended
from reconciliation import registry
from reconciliation.actions.catalog import Catalog
from reconciliation.models import Effect, StandingAuthority
from reconciliation.recovery.groups import GroupSizer, recover_group
from reconciliation.rules.evidence import MAX_BACKOFF, compute_backoff
from reconciliation.services.controls import has_declared_authority, sync_declared_authorities

logger = logging.getLogger(__name__)

# Per action and round.
BATCH_SIZE = 32
MAX_THREADS = 4

_rounds: dict[str, list[threading.Thread]] = {}
_synced_catalog: Catalog | None = None


def start_due_recoveries() -> list[threading.Thread]:
    """Start a round for each action that has none running, and return the rounds' threads.

    Each action has its own threads, so it never waits for another action's verifier.
    """
    authorities = load_usable_authorities()
    for action, authority in authorities.items():
        if not any(thread.is_alive() for thread in _rounds.get(action, ())):
            _rounds[action] = _start_round(_acquire_due_effects(action), authority)
    return [thread for action in authorities for thread in _rounds[action]]


def load_usable_authorities() -> dict[str, StandingAuthority]:
    """Return the authorities that the jobs may use now, by action: none during a suspension."""
    if is_suspended():
        return {}
    _sync_actions_file()
    return get_authorities_in_force()


def get_authorities_in_force() -> dict[str, StandingAuthority]:
    """Return authorities by action. A declared one counts only if this process's file has it."""
    catalog = registry.get_catalog()
    return {
        authority.action: authority
        for authority in StandingAuthority.objects.in_force()
        if not authority.is_declared or has_declared_authority(catalog, authority.action)
    }


def _sync_actions_file() -> None:
    """Sync once per process, so that the newest actions file wins during a rolling deployment."""
    global _synced_catalog
    catalog = registry.get_catalog()
    # Without a partner there is no effect, and an audit entry would make `restore` refuse a
    # database that was only started.
    if catalog is not _synced_catalog and Organization.objects.exists():
        sync_declared_authorities(catalog)
        _synced_catalog = catalog


def _start_round(effects: list[Effect], authority: StandingAuthority) -> list[threading.Thread]:
    arguments = [deque(effect.id for effect in effects), authority]
    # Daemon threads, so that a hung verifier cannot keep the process from stopping.
    threads = [
        threading.Thread(target=_recover_effects, args=arguments, daemon=True)
        for _ in effects[:MAX_THREADS]
    ]
    for thread in threads:
        thread.start()
    return threads


def _recover_effects(pending: deque[UUID], authority: StandingAuthority) -> None:
    sizer = GroupSizer()
    try:
        for group in sizer.iter_groups(pending):
            results = recover_group(group, sizer, by=authority)
            pending.extend(id for id in group if id not in results)
            for effect_id, result in results.items():
                if isinstance(result, Exception):
                    _handle_failure(effect_id, result)
    except Exception as error:
        log_failure(logger, error, "Recovering the effects of %s failed", authority.action)


@transaction.atomic
def _acquire_due_effects(action: str) -> list[Effect]:
    """Return due effects, postponed first, so that a crash or another host causes no busy loop."""
    now = db.get_database_time()
    due = Effect.objects.unknown().filter(action=action, recover_after__lte=now, erased_at=None)
    effects = list(
        due.order_by("recover_after").select_for_update(no_key=True, skip_locked=True)[:BATCH_SIZE]
    )
    for effect in effects:
        effect.recover_after = now + compute_backoff((effect.version or 0) + 1)
    Effect.objects.bulk_update(effects, ["recover_after"])
    return effects


def _handle_failure(effect_id: UUID, error: Exception) -> None:
    if not isinstance(error, Problem):
        log_failure(logger, error, "Recovering effect %s failed", effect_id)
    elif error.code not in ("recovery-in-progress", "recovery-superseded"):
        logger.warning("Effect %s cannot be recovered: %s", effect_id, error)
        _postpone_recovery(effect_id, error)


def _postpone_recovery(effect_id: UUID, problem: Problem) -> None:
    """Apply the longest backoff: `problem` persists until an operator changes something."""
    if problem.code != "authority-not-accepted":
        recover_after = db.get_database_time() + MAX_BACKOFF
        Effect.objects.filter(id=effect_id).update(recover_after=recover_after)
