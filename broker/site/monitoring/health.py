import time

from django.db import OperationalError
from django.http import HttpRequest, HttpResponse

from broker.api.responses import build_json_response
from broker.api.views import require_safe_method
from broker.core import db
from broker.core.db import replication
from broker.core.db.replicated_commit import ReplicationError
from broker.core.problems import Problem
from broker.core.startup import has_pending_migrations

_is_migrated = False


@require_safe_method
def liveness_view(request: HttpRequest) -> HttpResponse:
    """Serve `/healthz`: 200 while the process runs, without a database query."""
    return build_json_response({"status": "ok"})


@require_safe_method
def readiness_view(request: HttpRequest) -> HttpResponse:
    """Serve `/readyz`: 200 if the database is a migrated primary whose commits can replicate."""
    try:
        _check_database()
        replication.wait_for_standby(since=time.monotonic())
    except OperationalError as error:
        if isinstance(error.__cause__, ReplicationError):
            raise Problem("unavailable", str(error)) from None
        raise
    return build_json_response({"status": "ok"})


def _check_database() -> None:
    global _is_migrated
    if db.execute_sql("SELECT pg_is_in_recovery()")[0][0]:
        raise Problem("unavailable", "The database is a read-only standby.")
    _is_migrated = _is_migrated or not has_pending_migrations()
    if not _is_migrated:
        raise Problem("unavailable", "The database has unapplied migrations.")
