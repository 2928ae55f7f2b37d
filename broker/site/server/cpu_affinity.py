"""Pins each worker process to its own subset of the CPU cores.

A worker's threads run one at a time, under the GIL. Without affinity, each thread switch wakes
another core with cold caches, which nearly doubles a request's CPU time.
"""

import os
import socket
import sys
from contextlib import suppress

WORKERS_VARIABLE = "BROKER_SIBLINGS"


def assign_cpu_affinity() -> None:
    """Pin this worker, on Linux. Call it before starting threads, which inherit the affinity."""
    worker_count = int(os.environ.pop(WORKERS_VARIABLE, 1))
    if (
        sys.platform == "linux"
        and (worker_index := _acquire_worker_index(worker_count)) is not None
    ):
        set_cpu_affinity(worker_index, worker_count)


def set_cpu_affinity(worker_index: int, worker_count: int) -> None:
    """Restrict this process to every `worker_count`-th core, starting at `worker_index`."""
    cores = sorted(os.sched_getaffinity(0))
    # A sandbox may forbid both calls. That costs only speed.
    with suppress(PermissionError):
        if worker_count <= len(cores):  # Otherwise the load on the cores would be uneven.
            os.sched_setaffinity(0, cores[worker_index::worker_count])
        # A waking thread then does not preempt the running one, only to block on the GIL.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _acquire_worker_index(worker_count: int) -> int | None:
    """Return the lowest index that no sibling process holds, or None.

    The lock is an abstract socket's name, which the kernel releases when the process exits.
    """
    lock_socket = socket.socket(socket.AF_UNIX)
    for worker_index in range(worker_count):
        try:
            lock_socket.bind(f"\0outcome-broker-{os.getppid()}-{worker_index}")
        except OSError:
            continue
        lock_socket.detach()
        return worker_index
    lock_socket.close()
    return None
