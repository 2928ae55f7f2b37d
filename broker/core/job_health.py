"""Each background job's last success, and whether it is late."""

from dataclasses import dataclass
from datetime import datetime

from django.utils.module_loading import autodiscover_modules

from broker.core import db
from broker.core.jobs import MONITORED_JOBS, RUNNER_START, MonitoredJob
from broker.core.models import Heartbeat


@dataclass(frozen=True)
class JobStatus:
    job: MonitoredJob
    last_success_at: datetime | None
    """On any machine. None if the job has never succeeded."""
    is_late: bool


def read_job_statuses() -> list[JobStatus]:
    """Return the status of every declared job, ordered by name.

    A job's `late_after` counts from its last success or, if that is later, from when the runners
    resumed after a stop. So a job that has not had time for its first run is not late.
    """
    autodiscover_modules("jobs")  # Server processes do not otherwise import these modules.
    heartbeats = dict(Heartbeat.objects.values_list("name", "at"))
    now = db.get_database_time()
    statuses = []
    for name, job in sorted(MONITORED_JOBS.items()):
        start_times = [heartbeats[key] for key in (name, RUNNER_START) if key in heartbeats]
        is_late = not start_times or now - max(start_times) > job.late_after
        statuses.append(JobStatus(job, heartbeats.get(name), is_late))
    return statuses
