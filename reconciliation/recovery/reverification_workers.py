"""The jobs' threads that reverify `COMMITTED` effects, only under a standing authority."""

import logging
import threading

from broker.core.db.errors import log_failure
from reconciliation import registry
from reconciliation.actions.catalog import Action
from reconciliation.models import StandingAuthority
from reconciliation.recovery.automatic import MAX_THREADS, load_usable_authorities
from reconciliation.recovery.reverification import reverify_next, select_due

logger = logging.getLogger(__name__)

_workers: dict[str, list[threading.Thread]] = {}


def start_due_reverifications() -> list[threading.Thread]:
    """Start workers for each action that has due reads, and return all that are running.

    Each action has its own threads, so it never waits for another action's verifier. The rows of
    an action without `reverify` stay: a process with a newer actions file may have written them.
    """
    actions = [action for action in registry.get_catalog().actions.values() if action.spec.reverify]
    authorities = load_usable_authorities() if actions else {}
    return [
        thread
        for action in actions
        if action.name in authorities
        for thread in _start_workers(action, authorities[action.name])
    ]


def _start_workers(action: Action, authority: StandingAuthority) -> list[threading.Thread]:
    """Start a thread for each due read of `action`, up to `MAX_THREADS` with those that run."""
    running = [thread for thread in _workers.get(action.name, ()) if thread.is_alive()]
    _workers[action.name] = running
    for _ in select_due(action.name).values("pk")[: MAX_THREADS - len(running)]:
        # A daemon thread, so that a hung verifier cannot keep the process from stopping.
        running.append(threading.Thread(target=_run_worker, args=[action, authority], daemon=True))
        running[-1].start()
    return running


def _run_worker(action: Action, authority: StandingAuthority) -> None:
    try:
        while reverify_next(action, authority):
            pass
    except Exception as error:
        log_failure(logger, error, "Reverifying an effect of %s failed", action.name)
