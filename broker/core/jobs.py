"""Background jobs. The `jobs` process imports each app's `jobs` module.

Work that is requested once, or is due each minute, is a Procrastinate task. Work that must react to
a table within seconds is a polling job, because a queue row for each run would cost more than the
run. Several machines may run the same polling job concurrently.

A run that returns counts as a success, which `job_health` reports. A job that could not do its
work must therefore raise, not log and return. A function's name is its job's name in metrics.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta

from django.db.models.functions import Now
from oauth2_provider.models import AccessToken
from procrastinate.contrib.django import app

from broker.core import db, feed
from broker.core.db.errors import log_failure
from broker.core.models import Heartbeat
from broker.core.services.tokens import delete_tokens

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 5
HEARTBEAT_TIMEOUT = timedelta(seconds=30)
POLLING_JOB_LATE_AFTER = timedelta(minutes=1)
PERIODIC_TASK_LATE_AFTER = timedelta(minutes=5)
REPEATED_ERROR_LOG_SECONDS = 60
RUNNER_START = "(runner start)"
"""The name of the heartbeat that records when the runners last resumed after a stop."""


class JobError(Exception):
    """A job could not do its work. The message is logged, so it must hold no secret or body."""


@dataclass(frozen=True)
class MonitoredJob:
    name: str
    late_after: timedelta
    """How long the job may go without a success before it is reported as late."""
    impact: str = ""
    """A plain sentence for the portal's banner: what does not happen while the job is late."""


MONITORED_JOBS: dict[str, MonitoredJob] = {}


@dataclass
class PollingJob:
    function: Callable[[], object]
    seconds: float
    records_heartbeat: bool = True
    _last_error: tuple[str, float] = field(default=("", 0), init=False)
    """The message of the last JobError that was logged, and the monotonic time of that."""

    def run_until(self, stop: threading.Event) -> None:
        """Call `function` repeatedly, logging its exceptions, until `stop` is set."""
        next_heartbeat_at = 0.0
        while not stop.is_set():
            has_more = False
            try:
                has_more = self.function() is True
                if self.records_heartbeat and time.monotonic() >= next_heartbeat_at:
                    _record_heartbeat(self.function.__name__)
                    next_heartbeat_at = time.monotonic() + HEARTBEAT_SECONDS
            except JobError as error:
                self._log_job_error(str(error))
            except Exception as error:
                log_failure(logger, error, "%s failed, and will run again", self.function.__name__)
                stop.wait(1)
            stop.wait(0 if has_more else self.seconds)

    def _log_job_error(self, message: str) -> None:
        """Log `message`, unless it was already logged within REPEATED_ERROR_LOG_SECONDS."""
        last_message, logged_at = self._last_error
        if message != last_message or time.monotonic() - logged_at >= REPEATED_ERROR_LOG_SECONDS:
            logger.warning("%s failed: %s", self.function.__name__, message)
            self._last_error = message, time.monotonic()


def start_polling_thread(function: Callable[[], object], *, seconds: float) -> None:
    """Call `function` every `seconds` in a daemon thread, with no heartbeat, outside `jobs`."""
    job = PollingJob(function, seconds, records_heartbeat=False)
    threading.Thread(target=job.run_until, args=[threading.Event()], daemon=True).start()


POLLING_JOBS: list[PollingJob] = []


def register_polling_job[Function: Callable[[], object]](
    *, seconds: float, late_after: timedelta = POLLING_JOB_LATE_AFTER, impact: str = ""
) -> Callable[[Function], Function]:
    """Return a decorator that runs a function in its own thread, sleeping `seconds` between runs.

    A run that returns True has more work, and the next starts immediately. `late_after` must exceed
    the longest healthy run; `seconds` is added to it. See `MonitoredJob` for `impact`.
    """

    def register(function: Function) -> Function:
        POLLING_JOBS.append(PollingJob(function, seconds))
        name = function.__name__
        MONITORED_JOBS[name] = MonitoredJob(name, late_after + timedelta(seconds=seconds), impact)
        return function

    return register


def register_periodic_task[Function: Callable[[], object]](function: Function) -> Function:
    """Enqueue `function` once a minute, for exactly one of the runners."""
    name = function.__name__

    @app.periodic(cron="* * * * *")
    @app.task(name=name, queueing_lock=name)
    def run_task(timestamp: int) -> None:
        function()
        _record_heartbeat(name)

    MONITORED_JOBS[name] = MonitoredJob(name, PERIODIC_TASK_LATE_AFTER)
    return function


def is_job_runner_alive() -> bool:
    return (
        Heartbeat.objects.exclude(name=RUNNER_START)
        .filter(at__gt=Now() - HEARTBEAT_TIMEOUT)
        .exists()
    )


def record_runner_start() -> None:
    """Reset every job's `late_after` timer, unless a runner is alive: that could hide a failure."""
    if not is_job_runner_alive():
        _record_heartbeat(RUNNER_START)


def _record_heartbeat(name: str) -> None:
    db.execute_sql(
        "INSERT INTO heartbeat (name, at) VALUES (%s, now())"
        " ON CONFLICT (name) DO UPDATE SET at = excluded.at",
        [name],
    )


@register_periodic_task
def forget_expired_tokens() -> None:
    expired = AccessToken.objects.filter(expires__lt=Now()).values_list("pk", flat=True)[:10_000]
    delete_tokens(AccessToken.objects.filter(pk__in=list(expired)))


@register_polling_job(seconds=0.2, impact="New events may reach partners late.")
def position_events() -> None:
    feed.assign_all_positions()
