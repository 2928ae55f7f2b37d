"""Throughput and latency, compared with the peers and with the broker on a smaller ledger."""

import math
from functools import partial

from tests.bench import load
from tests.bench.measurement import run_interleaved
from tests.bench.payloads import generate_key
from tests.bench.report import COMPARISON_HEADER, compare_latencies, compare_rates, print_table
from tests.bench.targets import Chain


def _compare_writes(harness, peer, connections, *other_workloads):
    """Return the medians of both targets' submissions, their corrections, and `other_workloads`."""
    targets = harness.get_broker(), peer
    workloads = [target.run_submissions for target in targets] + [
        target.run_corrections for target in targets
    ]
    return run_interleaved(
        harness.options,
        *(partial(workload, connections) for workload in workloads),
        *other_workloads,
    )


def measure_writes_64(harness):
    """submissions and corrections on 64 connections, against eventsourcing and pgbench"""
    peer, goal = harness.event_sourced, {"target": 3, "lower_p99": True}
    ours, theirs, our_corrections, their_corrections, limit = _compare_writes(
        harness, peer, 64, partial(harness.pgbench.run_appends, 16)
    )
    rows = [
        compare_rates("submissions", ours, peer.name, theirs, **goal),
        compare_rates("corrections", our_corrections, peer.name, their_corrections, **goal),
        compare_rates("submissions, as a share of the limit", ours, harness.pgbench.name, limit),
    ]
    print_table("Writes on 64 connections", COMPARISON_HEADER, rows)


def measure_writes_16(harness):
    """submissions and corrections on 16 connections, against eventsourcing"""
    peer, goal = harness.event_sourced, {"target": 2, "lower_p99": True}
    ours, theirs, our_corrections, their_corrections = _compare_writes(harness, peer, 16)
    rows = [
        compare_rates("submissions", ours, peer.name, theirs, **goal),
        compare_rates("corrections", our_corrections, peer.name, their_corrections, **goal),
    ]
    print_table("Writes on 16 connections", COMPARISON_HEADER, rows)


def measure_writes_1(harness):
    """the latency of a submission and a correction, against stock Django"""
    peer = harness.stock
    ours, theirs, our_corrections, their_corrections = _compare_writes(harness, peer, 1)
    rows = [
        compare_latencies("a submission", ours, peer.name, theirs, target=0.5),
        compare_latencies(
            "a correction", our_corrections, peer.name, their_corrections, target=0.5
        ),
    ]
    print_table("Writes on one connection", COMPARISON_HEADER, rows)


def measure_batches(harness):
    """batches of 100, against the single appends of eventsourcing"""
    peer = harness.event_sourced
    ours, theirs = run_interleaved(
        harness.options,
        partial(harness.get_broker().run_batches, 100, 8),
        partial(peer.run_submissions, 64),
    )
    row = compare_rates("outcomes, on 8 connections", ours, peer.name, theirs, target=6)
    print_table("Batches of 100", COMPARISON_HEADER, [row])


def measure_reads(harness):
    """reading a 10-record chain, against stock Django"""
    targets = harness.get_broker(), harness.stock
    ours, theirs = run_interleaved(
        harness.options, *(partial(target.run_reads, 16) for target in targets)
    )
    row = compare_rates("a 10-record chain", ours, harness.stock.name, theirs, target=4)
    print_table("Reads on 16 connections", COMPARISON_HEADER, [row])


def measure_one_reference(harness):
    """16 writers on one reference, against eventsourcing on one aggregate"""
    targets = harness.get_broker(), harness.event_sourced
    ours, theirs = run_interleaved(
        harness.options, *(partial(target.run_contended_appends, 16) for target in targets)
    )
    row = compare_rates(
        "16 writers, every reply a 201", ours, harness.event_sourced.name, theirs, target=2
    )
    print_table("One reference", COMPARISON_HEADER, [row])


def measure_large_ledger(harness):
    """submissions to the large ledger, against an empty one"""
    large = harness.get_broker("large")
    with harness.start_temporary_broker() as empty:
        ours, theirs = run_interleaved(
            harness.options, partial(large.run_submissions, 64), partial(empty.run_submissions, 64)
        )
    label = f"submissions, after {harness.sizes['large']:,} outcomes"
    print_table(
        "A large ledger",
        COMPARISON_HEADER,
        [compare_rates(label, ours, "empty", theirs, target=0.8)],
    )


def measure_long_chain(harness):
    """corrections on a chain of 5,000, against chains of 5"""
    broker = harness.get_broker()
    [reference_id] = broker.call("seeding:add_chains", 1, 5000)

    def correct_long_chain(seconds, count):
        query = "SELECT id::text, version, head_id::text FROM execution_reference WHERE id = %s"
        chain = Chain(*broker.database.fetch_rows(query, reference_id)[0])
        return _run_successive_corrections(broker, [chain], count, seconds)

    def correct_short_chains(seconds, count):
        return _run_successive_corrections(broker, broker.get_chains(count // 5, 5), 5, seconds)

    ours, theirs = run_interleaved(harness.options, correct_long_chain, correct_short_chains)
    row = compare_rates("corrections, after 5,000 records", ours, "after 5", theirs, target=0.8)
    print_table("A long chain", COMPARISON_HEADER, [row])


def _run_successive_corrections(broker, chains, per_chain, seconds):
    """Each request corrects the previous one's record, so only one connection can be used."""
    prefix = generate_key()[:8]
    requests = [
        broker.build_correction_request(chain._replace(head_id=head_id), generate_key(prefix))
        for chain in chains
        for head_id in [chain.head_id] + [load.LAST_ID] * (per_chain - 1)
    ]
    result = broker.send_requests(requests, 1, seconds, 201)
    heads = math.ceil(result.count / per_chain)
    broker.assert_written(chains, prefix, 0, records=result.count, heads=heads)
    return result
