"""The faults. Each is a context manager that injects the fault on entry and repairs it on exit.

The drill requires writes to resume inside the block. So a fault that the deployment cannot
tolerate, such as the loss of both standbys, is repaired before its `yield`. A repair only starts a
program or restores a link. `Deployment.supervise` restarts servers and job runners.
"""

import signal
import time
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from tests.fault_injection.commit_proxy import ADMISSION, COMMIT, RESULT
from tests.support.waiting import wait_until


class Fault(NamedTuple):
    inject: Callable
    count_per_round: int
    needs_healthy_cluster: bool
    """Otherwise it can start while a node is still rejoining after the previous fault."""


FAULTS = {}


def register_fault(count_per_round, *, needs_healthy_cluster=False):
    def register(function):
        fault = Fault(contextmanager(function), count_per_round, needs_healthy_cluster)
        FAULTS[function.__name__] = fault
        return function

    return register


register_cluster_fault = register_fault(1, needs_healthy_cluster=True)


def build_schedule(count, random):
    """Return `count` names of `FAULTS`, in shuffled rounds."""
    one_round = [name for name, fault in FAULTS.items() for _ in range(fault.count_per_round)]
    schedule = []
    while len(schedule) < count:
        schedule += random.sample(one_round, len(one_round))
    return schedule[:count]


def _choose_server(deployment, random):
    """Choose a server, and wait until it is ready, so that the fault hits real work."""
    deployment.wait_until_ready([server := random.choice(deployment.servers)])
    return server


def _freeze_program(program, random):
    program.signal_all(signal.SIGSTOP)
    # The longest outlasts the lock timeout, and an attempt's deadline.
    time.sleep(random.choice([0.5, 1, 1, 2, 3, 7]))
    program.signal_all(signal.SIGCONT)


@register_fault(3)
def kill_server(deployment, random):
    _choose_server(deployment, random).kill()
    yield


@register_fault(3)
def freeze_server(deployment, random):
    _freeze_program(_choose_server(deployment, random), random)
    yield


@register_fault(1)
def restart_server(deployment, random):
    _choose_server(deployment, random).stop()
    yield


@register_fault(2)
def kill_runner(deployment, random):
    random.choice(deployment.runners).kill()
    yield


@register_fault(2)
def freeze_runner(deployment, random):
    _freeze_program(random.choice(deployment.runners), random)
    yield


@register_fault(4)
def disconnect_before_commit(deployment, random):
    deployment.commit_proxy.interrupt(COMMIT, after=False)
    yield


@register_fault(4)
def disconnect_after_commit(deployment, random):
    deployment.commit_proxy.interrupt(COMMIT, after=True)
    yield


@register_fault(4)
def disconnect_after_admission(deployment, random):
    deployment.commit_proxy.interrupt(COMMIT, after=True, preceded_by=ADMISSION)
    yield


@register_fault(4)
def disconnect_at_result(deployment, random):
    deployment.commit_proxy.interrupt(RESULT, after=random.random() < 0.5)
    yield


@register_fault(1)
def kill_pooler(deployment, random):
    deployment.cluster.pooler.kill()
    deployment.cluster.pooler.start()
    yield


@register_fault(1)
def kill_haproxy(deployment, random):
    deployment.cluster.haproxy.kill()
    deployment.cluster.haproxy.start()
    yield


@register_fault(1)
def partition_pooler(deployment, random):
    """PgBouncer restarts during the partition, so every connection to it is left half-open."""
    cluster = deployment.cluster
    with cluster.network.partition(cluster.pooler_host):
        cluster.pooler.kill()
        time.sleep(random.choice([1, 3, 6]))
        cluster.pooler.start()
    yield


def _step_clock(node, seconds):
    node.set_clock_offset(seconds)
    time.sleep(2)
    yield
    node.set_clock_offset(0)


@register_fault(2, needs_healthy_cluster=True)
def step_clock_forward(deployment, random):
    yield from _step_clock(deployment.cluster.primary, random.choice([5, 30, 90]))


@register_fault(2, needs_healthy_cluster=True)
def step_clock_back(deployment, random):
    yield from _step_clock(deployment.cluster.primary, -random.choice([5, 30, 90]))


@register_fault(2, needs_healthy_cluster=True)
def kill_etcd_member(deployment, random):
    (node := random.choice(deployment.cluster.nodes)).etcd.kill()
    time.sleep(2)
    yield
    node.start_services()


@register_cluster_fault
def kill_etcd_quorum(deployment, random):
    nodes = random.sample(deployment.cluster.nodes, 2)
    for node in nodes:
        node.etcd.kill()
    time.sleep(10)  # Longer than Patroni's loop_wait and retry_timeout together.
    yield
    for node in nodes:
        node.start_services()


@register_cluster_fault
def kill_patroni(deployment, random):
    """The leader's Patroni dies, and its replacement finds PostgreSQL still running."""
    (node := deployment.cluster.primary).patroni.kill()
    node.start_services()
    wait_until(lambda: node.get_json(8008, "/health"))
    yield


@register_cluster_fault
def stop_patroni(deployment, random):
    """A clean shutdown of the leader, which releases its lease."""
    (node := deployment.cluster.primary).patroni.stop()
    yield
    node.start_services()


@register_cluster_fault
def freeze_patroni(deployment, random):
    """Nothing demotes the old primary, so there are two until its Patroni continues."""
    (node := deployment.cluster.primary).patroni.process.send_signal(signal.SIGSTOP)
    deployment.cluster.wait_for_failover()
    yield
    node.patroni.process.send_signal(signal.SIGCONT)


@register_cluster_fault
def crash_standby(deployment, random):
    deployment.cluster.synchronous_standby.signal_postmaster(signal.SIGQUIT)
    yield


@register_cluster_fault
def crash_primary(deployment, random):
    deployment.cluster.primary.signal_postmaster(signal.SIGQUIT)
    yield


@register_cluster_fault
def reboot_primary(deployment, random):
    """The host is back before its lease expires, so Patroni promotes the same node again."""
    (node := deployment.cluster.primary).kill_processes()
    node.start_services()
    yield


@register_cluster_fault
def reboot_both_standbys(deployment, random):
    """In strict mode, no commit is acknowledged until one is back."""
    cluster = deployment.cluster
    nodes = cluster.synchronous_standby, cluster.asynchronous_standby
    for node in nodes:
        node.kill_processes()
    for node in nodes:
        node.start_services()
    yield


@register_cluster_fault
def power_off_primary(deployment, random):
    """The host sends no FIN or RST, so every connection to it is left half-open."""
    node = deployment.cluster.primary
    with deployment.cluster.network.partition(node.host):
        node.kill_processes()
        yield
    node.start_services()


@register_cluster_fault
def partition_standby(deployment, random):
    with deployment.cluster.network.partition(deployment.cluster.synchronous_standby.host):
        yield


def _partition_from_standbys(cluster):
    return cluster.network.partition(cluster.primary.host, [node.host for node in cluster.nodes])


@register_cluster_fault
def partition_primary(deployment, random):
    """The primary loses its standbys and etcd's quorum, and still accepts the broker's commits."""
    with _partition_from_standbys(deployment.cluster):
        deployment.cluster.wait_for_failover()
        yield


@register_cluster_fault
def partition_primary_and_cancel_commits(deployment, random):
    """An operator cancels each waiting commit, which makes visible what the failover will lose."""
    cluster = deployment.cluster
    cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with _partition_from_standbys(cluster):
        deadline = time.monotonic() + 4  # Long enough for clients to resend, and get a replay.
        while time.monotonic() < deadline:
            cluster.primary.try_query(cancel)
            time.sleep(0.05)
        cluster.wait_for_failover()
        yield
