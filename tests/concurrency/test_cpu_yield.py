"""A committer with `yields_cpu` waits while other threads use the CPU, up to a limit.

Whether a yield runs another thread is the scheduler's choice, so these tests replace that call.
"""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import pytest

from broker.core.db import group_commit
from broker.core.db.group_commit import GroupCommitter
from tests.support.effects import propose_cancel


def use_cpu():
    started_at = time.thread_time()
    while time.thread_time() - started_at < 0.002:
        pass


def use_cpu_in_another_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(use_cpu).result()


@pytest.fixture
def committer(monkeypatch):
    """A committer that queues every request, and gives each the list of its group as a result."""
    monkeypatch.setattr(group_commit, "CONTENTION_WINDOW_SECONDS", math.inf)
    monkeypatch.setattr(group_commit, "MAX_YIELD_SECONDS", 3)
    return GroupCommitter(lambda group: [group] * len(group), yields_cpu=True)


def test_requests_of_busy_threads_join_the_group(committer, monkeypatch):
    late_requests = ["second", "third"]

    def run_next_request():
        if late_requests:
            use_cpu_in_another_thread()
            committer._enqueue(group_commit._Waiter(late_requests.pop(0)))

    monkeypatch.setattr(os, "sched_yield", run_next_request)

    assert committer.submit("first") == ["first", "second", "third"]


@pytest.mark.parametrize("spend_time", [partial(time.sleep, 0.01), use_cpu], ids=["idle", "own"])
def test_time_that_other_threads_do_not_use_ends_the_wait(committer, monkeypatch, spend_time):
    monkeypatch.setattr(os, "sched_yield", sched_yield := Mock(side_effect=spend_time))

    assert committer.submit("only") == ["only"]
    assert 1 <= sched_yield.call_count < 20  # The test process's threads may be busy during some.


def test_committer_does_not_yield_by_default(committer, monkeypatch):
    monkeypatch.setattr(os, "sched_yield", sched_yield := Mock())

    assert GroupCommitter(list).submit("only") == "only"
    sched_yield.assert_not_called()


def test_effect_yields_before_each_of_its_commits(committer, monkeypatch, billing, shipper):
    monkeypatch.setattr(group_commit, "_yield_until_idle", yield_until_idle := Mock())

    assert propose_cancel(shipper)["outcome"] == "COMMITTED"
    assert yield_until_idle.call_count == 2


def test_thread_that_stays_busy_does_not_prevent_the_commit(committer, monkeypatch):
    monkeypatch.setattr(group_commit, "MAX_YIELD_SECONDS", 0.05)
    monkeypatch.setattr(os, "sched_yield", use_cpu_in_another_thread)

    assert committer.submit("only") == ["only"]
