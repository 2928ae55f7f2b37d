"""granian's supervisor, with the broker's policies for its port and for dead workers.

granian has no options for these, so this overrides private methods of its major version 3.
tests/site/commands/test_serve_supervision.py fails if they stop being called.
"""

import logging
import time
from typing import Any

from granian.net import SocketHolder  # type: ignore[attr-defined]
from granian.server import MPServer

from broker.site.server.ports import BACKLOG, PortReservation

logger = logging.getLogger(__name__)

CRASH_LOOP_SECONDS = 60


class Supervisor(MPServer):
    def __init__(self, target: str, reservation: PortReservation, **options: Any) -> None:
        super().__init__(
            target,
            address=reservation.address,
            port=reservation.port,
            backlog=BACKLOG,
            respawn_failed_workers=True,
            **options,
        )
        self._reservation = reservation
        self._crash_loop_deadlines: dict[int, float] = {}

    def _init_shared_socket(self) -> None:
        if not self._reservation.is_listening:
            super()._init_shared_socket()  # type: ignore[no-untyped-call]
            return
        # The attributes that granian sets on platforms without SO_REUSEPORT.
        self._sso = self._reservation.bound_socket
        self._sso.setblocking(False)
        self._ssp, self._shd = None, SocketHolder(self._sso.fileno(), False, BACKLOG)  # type: ignore[assignment,call-arg]

    def _drop_shared_socket(self) -> None:
        """Release the port before the workers drain, so that a replacement can start at once."""
        super()._drop_shared_socket()  # type: ignore[no-untyped-call]
        self._reservation.bound_socket.close()

    def _respawn_workers(self, workers: list[int], *args: Any, **options: Any) -> None:
        """Respawn the workers at the indexes `workers`, or exit if one crashes repeatedly.

        granian's own rule, any death within 5.5 s of a respawn, misses a worker that fails to start
        on a busy machine. It also counts a signal, such as the OOM killer's, which must not stop
        the other workers. So only a positive exit code is a crash.
        """
        now = time.monotonic()
        crashed = [index for index in workers if (self.wrks[index].inner.exitcode or 0) > 0]
        if any(now < self._crash_loop_deadlines.get(index, now) for index in crashed):
            logger.error("A worker crashed twice within %d s, so serve exits.", CRASH_LOOP_SECONDS)
            self.respawn_failed_workers = False
            self.interrupt_children.extend(workers)
        else:
            self._crash_loop_deadlines |= dict.fromkeys(crashed, now + CRASH_LOOP_SECONDS)
            super()._respawn_workers(workers, *args, **options)
            self.respawned_wrks.clear()
        # granian clears this event after reading the list, and so can miss a simultaneous death.
        if self.interrupt_children or self.interrupt_signal:
            self.main_loop_interrupt.set()
