"""The `jobs` process: every app's polling jobs, and a Procrastinate worker."""

import asyncio
import logging
import os
import signal
import threading
import time
from contextlib import suppress

from procrastinate import App
from procrastinate.contrib.django import app
from procrastinate.contrib.django.django_connector import DjangoConnector
from procrastinate.exceptions import ConnectorException

from broker.core import db
from broker.core.db.errors import is_database_outage
from broker.core.jobs import POLLING_JOBS, record_runner_start
from broker.core.startup import open_unpooled_connection, stop_after_upgrade

logger = logging.getLogger(__name__)

CONCURRENCY = 4
STALLED_AFTER_SECONDS = 15
STOP_SECONDS = 10
# For aborting the jobs that are still running after STOP_SECONDS, and unregistering the worker.
CLEANUP_SECONDS = 2


def run_jobs() -> None:
    """Run until SIGTERM or SIGINT."""
    stop = threading.Event()
    # asyncio reports a query that failed after the stopping worker gave up on it.
    for name in (
        "asyncio",
        "procrastinate.utils",
        "procrastinate.worker",
        "procrastinate.worker.worker",
    ):
        logging.getLogger(name).addFilter(_downgrade_outage)
    app.perform_import_paths()
    with open_unpooled_connection() as session:
        # LISTEN cannot cross a pooler. Polling then finds each job within a second.
        listen = not db.is_behind_pooler(session)
    record_runner_start()
    threads = [
        threading.Thread(target=job.run_until, args=[stop], name=job.function.__name__, daemon=True)
        for job in POLLING_JOBS
    ]
    for thread in threads:
        thread.start()
    try:
        asyncio.run(_run_worker_until_signal(listen=listen))
    finally:
        stop.set()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _downgrade_outage(record: logging.LogRecord) -> bool:
    """Lower an outage's `record` to WARNING, since the worker retries. ERROR means a bug."""
    error = record.exc_info and record.exc_info[1]
    if error and (isinstance(error, ConnectorException) or is_database_outage(error)):
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True


async def _run_worker_until_signal(*, listen: bool) -> None:
    task = asyncio.create_task(_run_worker(listen=listen))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(
            number, _cancel_until_done, task, STOP_SECONDS
        )
    stop_after_upgrade(lambda: os.kill(os.getpid(), signal.SIGTERM))
    with suppress(asyncio.CancelledError):
        await task


def _cancel_until_done(task: asyncio.Task[None], grace_seconds: float) -> None:
    """Cancel `task`. After `grace_seconds`, cancel it again every CLEANUP_SECONDS until it ends.

    The first cancellation only starts the worker's shutdown, which unregisters it in the database.
    That waits 30 s for a connection during an outage, and without a limit for a response.
    """
    if task.cancel():
        task.get_loop().call_later(grace_seconds + CLEANUP_SECONDS, _cancel_until_done, task, 0)


async def _run_worker(*, listen: bool) -> None:
    assert isinstance(app.connector, DjangoConnector)
    while True:
        # A copy of the app, so that tasks still defer jobs inside their own Django transaction.
        worker_app = app.with_connector(app.connector.get_worker_connector())
        try:
            async with worker_app.open_async(), asyncio.TaskGroup() as group:
                retry_task = group.create_task(_retry_stalled_jobs(worker_app))
                await worker_app.run_worker_async(
                    concurrency=CONCURRENCY,
                    delete_jobs="successful",
                    listen_notify=listen,
                    install_signal_handlers=False,
                    fetch_job_polling_interval=1,
                    update_heartbeat_interval=STALLED_AFTER_SECONDS / 5,
                    stalled_worker_timeout=STALLED_AFTER_SECONDS,
                    shutdown_graceful_timeout=STOP_SECONDS,
                )
                retry_task.cancel()
        except* Exception as errors:
            logger.warning("The job worker stopped, and will start again: %s", errors.exceptions[0])
        await asyncio.sleep(1)


async def _retry_stalled_jobs(worker_app: App) -> None:
    """A killed worker's jobs stay `doing`. No job dispatches, so each is safe to run again."""
    while True:
        stalled = await worker_app.job_manager.get_stalled_jobs(
            seconds_since_heartbeat=STALLED_AFTER_SECONDS
        )
        for job in stalled:
            await worker_app.job_manager.retry_job(job)
        await asyncio.sleep(STALLED_AFTER_SECONDS / 3)
