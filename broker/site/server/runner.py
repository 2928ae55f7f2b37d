"""Configures and runs granian, the HTTP server."""

import os
import shutil

from django.conf import settings
from django.db import connection
from granian.constants import HTTPModes, Interfaces, Loops, RuntimeModes
from granian.http import HTTP1Settings
from granian.log import LogLevels

from broker.core.jobs import start_polling_thread
from broker.core.processes import PARENT_VARIABLE, call_import_path
from broker.site.environment import make_private_directory
from broker.site.postgres.cluster import Cluster
from broker.site.server.cpu_affinity import WORKERS_VARIABLE
from broker.site.server.ports import PortReservation
from broker.site.server.sockets import raise_open_file_limit
from broker.site.server.supervisor import Supervisor

DRAIN_SECONDS = 60
# A connection's read buffer, which also limits the size of a request's headers.
READ_BUFFER_BYTES = 64 * 1024


def run_server(reservation: PortReservation, *, workers: int) -> None:
    """Run `workers` processes until SIGTERM or SIGINT, then drain for up to `DRAIN_SECONDS`."""
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
    os.environ[PARENT_VARIABLE] = str(os.getpid())
    if settings.BROKER_PRIVATE_DATABASE:
        start_polling_thread(Cluster(settings.BROKER_DATA_DIR).restart_if_stopped, seconds=2)
    _create_metrics_directory(f"{reservation.address}-{reservation.port}")
    raise_open_file_limit()
    # Otherwise each of glibc's arenas retains a large batch's memory, and a worker exceeds 400 MB.
    os.environ.setdefault("MALLOC_ARENA_MAX", "1")
    os.environ[WORKERS_VARIABLE] = str(workers)
    # granian's own loader would put the working directory before the installed packages.
    Supervisor(
        "broker.site.wsgi:start_worker",
        reservation,
        interface=Interfaces.WSGI,
        http=HTTPModes.http1,
        http1_settings=HTTP1Settings(max_buffer_size=READ_BUFFER_BYTES),
        loop=Loops.asyncio,
        websockets=False,
        runtime_mode=RuntimeModes.st,
        workers=workers,
        blocking_threads=settings.BROKER_THREADS,
        log_level=LogLevels.error,
        log_dictconfig={"loggers": {}},  # Through the root logger, as JSON.
        workers_kill_timeout=DRAIN_SECONDS,
    ).serve(target_loader=call_import_path)


def _create_metrics_directory(name: str) -> None:
    """Create an empty directory for the workers' metrics, before they import prometheus_client."""
    directory = make_private_directory(settings.BROKER_DATA_DIR / "metrics") / name
    shutil.rmtree(directory, ignore_errors=True)
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(make_private_directory(directory))
