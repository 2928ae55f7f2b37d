"""Guarded effects, compared with durable-execution engines."""

import os
import signal
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from tests.bench import billing
from tests.bench.measurement import require, run_interleaved, time_call
from tests.bench.payloads import generate_key
from tests.bench.peers.restate_target import Restate
from tests.bench.processes import Worker, run_with_cpu_time
from tests.bench.report import CPU_COMPARISON_HEADER, compare_rates_and_cpu, print_table

HTTP_TARGETS = {1: 2, 16: 1.5, 64: 1.5}
"""The minimum ratio to Restate's rate, by the number of connections."""
PYTHON_TARGET = 2.5
ENGINE_MODULES = {"DBOS": "tests.bench.peers.workflow", "Absurd": "tests.bench.peers.absurd_task"}
RESTATE_WARM_UP = 16, 2, 2000
"""Connections, seconds and requests. Its first invocation waits for a partition leader."""


def measure_http_effects(harness):
    """POST /effects on 1, 16 and 64 connections, against Restate"""
    rows = []
    with _start_targets(harness, "http://127.0.0.1:{BILLING_PORT}") as (broker, restate):
        runners = partial(_run_broker, broker), restate.run_cancellations
        for connections, target in HTTP_TARGETS.items():
            ours, theirs = _compare_runners(harness, connections, *runners)
            work = f"connections: {connections}"
            rows.append(compare_rates_and_cpu(work, ours, restate.name, theirs, target=target))
    print_table("Effects over HTTP", CPU_COMPARISON_HEADER, rows)


def measure_tls_effects(harness):
    """the same, with the provider and the verifier on TLS and 20 ms away"""
    rows = []
    with _start_targets(harness, "https://127.0.0.1:{BILLING_REMOTE_PORT}") as (broker, restate):
        runners = (
            partial(_run_broker, broker, action="cancel-remote-subscription"),
            restate.run_cancellations,
            partial(restate.run_cancellations, keep_alive=False),
        )
        for connections in HTTP_TARGETS:
            ours, reusing, reconnecting = _compare_runners(harness, connections, *runners)
            compare = partial(compare_rates_and_cpu, f"connections: {connections}", ours)
            rows.append(compare(restate.name, reusing, target=1, lower_p99=True))
            rows.append(compare(f"{restate.name}, a connection for each dispatch", reconnecting))
    print_table("Effects with a remote provider", CPU_COMPARISON_HEADER, rows)


@contextmanager
def _start_targets(harness, url_template):
    """Yield a broker and Restate, both new: a shared broker may still be indexing earlier rows."""
    harness.start_billing()
    environment = harness.billing.environment
    environment = environment | {"BILLING_URL": url_template.format_map(environment)}
    with harness.start_temporary_broker() as broker, ExitStack() as stack:
        restate = Restate(environment, harness.directory, stack)
        restate.run_cancellations(generate_key(billing.COMMITTED), *RESTATE_WARM_UP)
        yield broker, restate


def _run_broker(broker, *arguments, **options):
    return broker.run_effects(*arguments, **options)[0]


def _compare_runners(harness, connections, *runners):
    """Return each runner's medians. Each effect must make one provider call and one read."""

    def run_and_count_calls(runner, seconds, count):
        prefix = generate_key(billing.COMMITTED)
        result = runner(prefix, connections, seconds, count)
        harness.billing.assert_calls(prefix, result.count)
        return result

    workloads = (partial(run_and_count_calls, runner) for runner in runners)
    return run_interleaved(harness.options, *workloads)


class _Engine:
    """A peer library in a process of its own, which is paused between runs: DBOS polls queues."""

    def __init__(self, name, postgres, stack):
        self.name, database = name, postgres.create(name.lower())
        self._worker = stack.enter_context(closing(Worker(database.environment)))
        self._call("start_engine")
        stack.callback(self._call, "stop_engine")
        self._pid, self._postmaster_pid = (
            self._worker.call("os:getpid"),
            database.get_postmaster_pid(),
        )
        os.kill(self._pid, signal.SIGSTOP)
        stack.callback(os.kill, self._pid, signal.SIGCONT)

    def _call(self, function, *arguments):
        return self._worker.call(f"{ENGINE_MODULES[self.name]}:{function}", *arguments)

    def run_effects(self, threads, seconds, _count):
        prefix, pids = generate_key()[:8], [self._pid, self._postmaster_pid]
        os.kill(self._pid, signal.SIGCONT)
        result = run_with_cpu_time(pids, self._call, "time_effects", prefix, threads, seconds)
        row_count = self._call("count_committed", prefix)
        require(row_count == result.count, f"{self.name} stored {row_count}, not {result.count}")
        os.kill(self._pid, signal.SIGSTOP)
        return result


def measure_python_effects(harness):
    """one guarded effect from Python, on 1 and 8 threads, against DBOS and Absurd"""
    rows = []
    with harness.start_temporary_broker() as broker, ExitStack() as stack:
        engines = {name: _Engine(name, harness.postgres, stack) for name in ENGINE_MODULES}
        for threads in (1, 8):
            ours, *peers = run_interleaved(
                harness.options,
                partial(_run_python_effects, broker, threads),
                *(partial(engine.run_effects, threads) for engine in engines.values()),
            )
            fastest = max(peers, key=lambda peer: peer.rate)
            for name, peer in zip(engines, peers, strict=True):
                target, work = PYTHON_TARGET if peer is fastest else None, f"threads: {threads}"
                rows.append(compare_rates_and_cpu(work, ours, name, peer, target=target))
    print_table("Effects from Python", CPU_COMPARISON_HEADER, rows)


def _run_python_effects(broker, threads, seconds, _count):
    prefix = generate_key()[:8]

    def time_effects():
        result = broker.call("calls:time_effects", prefix, threads, seconds)
        return result._replace(seconds=result.seconds + time_call(broker.finish_deferred_work))

    with broker.keep_running():
        broker.finish_deferred_work()
        result = run_with_cpu_time(broker.get_root_pids(), time_effects)
    query = """
        SELECT count(*) FROM effect JOIN effect_result result ON result.effect_id = effect.id
        WHERE starts_with(deduplication_key, %s) AND result.outcome = 'COMMITTED'
    """
    require(
        broker.database.fetch_value(query, prefix) == result.count, "some effects have no result"
    )
    return result
