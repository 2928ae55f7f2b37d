"""Retention's polling jobs. Each function's name is stored, and labels its job's metrics."""

import time
from datetime import datetime, timedelta

from broker.core import db
from broker.core.db.errors import is_database_outage
from broker.core.jobs import JobError, register_polling_job
from broker.retention.models import RetentionScan
from broker.retention.retention_scan import SCAN_LEASE_DURATION, run_scan_if_due
from broker.retention.services.disposal import dispose_of_batch

ITERATION_SECONDS = 2


@register_polling_job(
    seconds=1, late_after=timedelta(minutes=5), impact="Approved disposals are waiting."
)
def dispose_of_what_was_approved() -> None:
    """Run batches for `ITERATION_SECONDS`, so as not to starve shutdown or partners' writes."""
    deadline = time.monotonic() + ITERATION_SECONDS
    while dispose_of_batch() and time.monotonic() < deadline:
        pass


class ScanJob:
    """Tracks a failed scan, so that idle iterations before the retry do not count as successes."""

    def __init__(self) -> None:
        self._failed_at: datetime | None = None

    def survey_retention(self) -> None:
        try:
            run_scan_if_due()
        except Exception as error:
            if not is_database_outage(error):
                self._failed_at = db.get_database_time()
            raise
        scans = RetentionScan.objects
        if self._failed_at and not scans.filter(finished_at__gt=self._failed_at).exists():
            raise JobError("No retention scan has finished since the last one failed.")
        self._failed_at = None


register_polling_job(
    seconds=1, late_after=SCAN_LEASE_DURATION, impact="The retention reviews may be out of date."
)(ScanJob().survey_retention)
