"""Converts every exception that an endpoint raises into an RFC 9457 problem response."""

import logging

from django.conf import settings
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.http import Http404, HttpResponse, UnreadablePostError
from rest_framework.exceptions import Throttled

from broker.api.responses import build_problem_response
from broker.core.db.errors import is_database_outage
from broker.core.problems import Problem

logger = logging.getLogger(__name__)


def build_error_response(error: Exception, context: object = None) -> HttpResponse:
    """Return the problem response for `error`. This is DRF's `EXCEPTION_HANDLER`."""
    return build_problem_response(convert_to_problem(error))


def convert_to_problem(error: Exception) -> Problem:
    """Return the problem that reports `error`. Logs an outage or an unexpected error."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, Throttled):
        detail = f"A client may send {settings.BROKER_RATE_LIMIT:g} requests a second. Slow down."
        problem = Problem("rate-limited", detail)
        problem.retry_after = error.wait  # type: ignore[attr-defined]
        return problem
    if isinstance(error, Http404):
        return Problem("not-found")
    if isinstance(error, SuspiciousOperation | BadRequest | UnreadablePostError):
        return Problem("bad-request")
    if is_database_outage(error):
        logger.warning("The database is unavailable: %s", error)
        return Problem("unavailable")
    logger.error("A request failed", exc_info=error)
    return Problem("internal-error")
