"""Classifies database errors: an outage, a lock that was not available, or else a bug."""

import logging

from django.db import InterfaceError, InternalError, OperationalError
from psycopg.errors import LockNotAvailable

# A session terminated for idling in a transaction, and a write sent to a demoted primary.
_TRANSIENT_SQLSTATES = {"25P03", "25006"}


def is_database_outage(error: BaseException) -> bool:
    """Return whether `error` means an unreachable, full or busy database, so a retry can help."""
    if isinstance(error, InternalError):
        return getattr(error.__cause__, "sqlstate", None) in _TRANSIENT_SQLSTATES
    return isinstance(error, OperationalError | InterfaceError)


def is_lock_unavailable(error: BaseException) -> bool:
    """Return whether Django's `error` reports an expired `lock_timeout`, or a failed NOWAIT."""
    return isinstance(error.__cause__, LockNotAvailable)


def log_failure(log: logging.Logger, error: Exception, message: str, *arguments: object) -> None:
    """Log `message % arguments`: as a warning if `error` is an outage, otherwise as an error."""
    if is_database_outage(error):
        log.warning(f"{message}: %s", *arguments, error)
    else:
        log.error(message, *arguments, exc_info=error)
