import logging
import time
from datetime import timedelta

from django.conf import settings

from broker.checkpoints import exports, services
from broker.checkpoints.destinations import get_destination
from broker.checkpoints.integrity import LOST_ACTION
from broker.checkpoints.jose import InvalidSignatureError
from broker.checkpoints.models import Checkpoint
from broker.core import audit
from broker.core.actors import Actor
from broker.core.db import replication
from broker.core.jobs import JobError, register_polling_job
from broker.core.problems import Problem

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 5
MAX_RETRY_SECONDS = 60


class CheckpointSigner:
    """Creates checkpoints, and audits it if the last one that it saw has disappeared.

    Otherwise someone could delete a checkpoint and rewrite its rows, and have the job sign the new
    version undetected.
    """

    def __init__(self) -> None:
        self.last: Checkpoint | None = None

    def sign_checkpoints(self) -> None:
        """Run one iteration. The method's name is the job's name in metrics."""
        started_at = time.monotonic()
        try:
            newest = services.create_checkpoint()
        except InvalidSignatureError as error:
            raise JobError(f"Nothing is being signed: the latest checkpoint {error}.") from None
        except Problem as problem:
            raise JobError(f"Nothing is being signed. {problem.detail}") from None
        # Checked after signing: a check before it would miss a deletion between the two.
        if (last := self.last) and not Checkpoint.objects.filter(
            pk=last.pk, hash=last.hash
        ).exists():
            logger.error("Checkpoint %s is missing: the ledger was rolled back.", last.position)
            audit.record_entry(
                Actor("system", "jobs"), LOST_ACTION, "checkpoint", last.position, hash=last.hash
            )
            self.last = None
            newest = services.create_checkpoint()
        if newest != self.last:
            # Otherwise a failover that loses an unreplicated checkpoint would look like tampering.
            replication.wait_for_standby(since=started_at)
        self.last = newest


register_polling_job(
    seconds=2, late_after=timedelta(seconds=30), impact="Nothing new is being signed."
)(CheckpointSigner().sign_checkpoints)


class CheckpointExporter:
    """Exports a checkpoint every BROKER_CHECKPOINT_INTERVAL, and retries a failure with backoff.

    Each runner keeps its own schedule in memory, so no row in the database can postpone an export.
    """

    def __init__(self) -> None:
        self._due_at = 0.0
        self._retry_seconds = 0.0
        self._failure = ""

    def export_checkpoints(self) -> None:
        """Run one iteration, which fails until an export succeeds. Its name is the job's name."""
        if (destination := get_destination()) is None:
            return
        if time.monotonic() >= self._due_at:
            try:
                exports.export_checkpoint(destination)
            except exports.ExportError as error:
                delay = min(2 * self._retry_seconds or FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
                self._failure, self._retry_seconds = str(error), delay
            else:
                delay = settings.BROKER_CHECKPOINT_INTERVAL
                self._failure, self._retry_seconds = "", 0
            self._due_at = time.monotonic() + delay
        if self._failure:
            raise JobError(self._failure)


register_polling_job(seconds=1, impact="Checkpoints are not being sent out.")(
    CheckpointExporter().export_checkpoints
)
