"""Each worker process is pinned to its own cores."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

CORES = os.sched_getaffinity(0)


def get_worker_affinities(server):
    """Return the CPU affinity of each child that has set one, by pid."""
    pid = server.process.pid
    lists = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    try:
        affinities = {
            int(child): os.sched_getaffinity(int(child)) for child in " ".join(lists).split()
        }
    except ProcessLookupError, FileNotFoundError:
        return {}
    return {child: cores for child, cores in affinities.items() if cores != CORES}


@pytest.mark.skipif(len(CORES) < 2, reason="It needs at least two cores.")
def test_workers_partition_the_cores_and_a_replacement_inherits_its_affinity(serve):
    server = serve(workers=2)
    before = wait_until(
        lambda: len(affinities := get_worker_affinities(server)) == 2 and affinities
    )
    (killed_pid, killed_cores), (_, other_cores) = before.items()
    assert (killed_cores | other_cores, killed_cores & other_cores) == (CORES, set())

    os.kill(killed_pid, signal.SIGKILL)

    [replacement_pid] = wait_until(lambda: get_worker_affinities(server).keys() - before.keys())
    assert get_worker_affinities(server)[replacement_pid] == killed_cores
