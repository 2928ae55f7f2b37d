import re
from collections.abc import Callable
from typing import Any

from django.core.management.commands import migrate
from django.db import connection

from broker.core.db.replication import disable_standby_timeout
from broker.core.startup import acquire_migration_lock, check_server, open_unpooled_connection
from broker.site.postgres.migration_state import render_models_lazily

_CONCURRENTLY = re.compile(r"(?<=INDEX) CONCURRENTLY(?= (IF (NOT )?EXISTS )?procrastinate_)")


class Command(migrate.Command):
    """Django's `migrate`, under the migration lock unless the caller passes `holds_lock`."""

    help = "Bring the database's tables up to date, and do nothing else."
    stealth_options = ("holds_lock",)

    def execute(self, *args: Any, **options: Any) -> str | None:
        # The pool would report a connection error only as a timeout.
        with open_unpooled_connection() as session:
            check_server(session)
            if options.get("holds_lock"):
                session.close()
            else:
                acquire_migration_lock(session)
            with (
                disable_standby_timeout(),
                connection.execute_wrapper(_strip_concurrently),
                render_models_lazily(),
            ):
                return super().execute(*args, **options)


def _strip_concurrently(execute: Callable[..., object], sql: str, *rest: object) -> object:
    """Remove CONCURRENTLY from the index statements of Procrastinate's tables, which are small.

    It cannot run in a restore's transaction. If it times out behind a backup, it leaves an invalid
    index that fails every later attempt.
    """
    return execute(_CONCURRENTLY.sub("", sql), *rest)
