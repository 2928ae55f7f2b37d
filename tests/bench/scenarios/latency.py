"""The latency of the other requests, at the usual size and at ten times that."""

from functools import partial

from tests.bench import billing, load, payloads
from tests.bench.measurement import require, run_interleaved
from tests.bench.report import format_duration, print_table
from tests.bench.scenarios.verify_now import add_unknown_effects, assert_committed


def measure_requests(harness):
    """tokens, effects and recoveries over HTTP, large records and large batches"""
    harness.start_billing()
    broker = harness.get_broker()
    workloads = {
        f"{name}, {connections} at a time": partial(workload, broker, connections)
        for name, workload in {
            "a token": _run_token_requests,
            "an effect": _run_effects,
            "a recovery": _run_recoveries,
        }.items()
        for connections in (1, 10)
    }
    for size in (payloads.MAX_RECORD_BYTES // 10, payloads.MAX_RECORD_BYTES):
        workloads[f"a record of {size / 1024:.0f} KiB"] = partial(_run_large_records, broker, size)
    for size in (100, 1000):
        workloads[f"a batch of {size:,} (rate in outcomes)"] = partial(broker.run_batches, size, 1)
    measured = run_interleaved(harness.options, *workloads.values(), fraction=0.25)
    rows = [
        (name, format_duration(medians.p50), format_duration(medians.p99), f"{medians.rate:,.0f}/s")
        for name, medians in zip(workloads, measured, strict=True)
    ]
    print_table("Other requests", ("request", "median", "p99", "rate"), rows)


def _run_token_requests(broker, connections, seconds, count):
    client_id, secret = broker.call("calls:add_client", payloads.SHIPPER)
    request = load.build_form_request(
        "/oauth/token", grant_type="client_credentials", client_id=client_id, client_secret=secret
    )
    count_tokens = partial(
        broker.database.fetch_value, "SELECT count(*) FROM oauth2_provider_accesstoken"
    )
    before = count_tokens()
    result = broker.send_requests([request] * count, connections, seconds, 200)
    require(count_tokens() - before == result.count, "some tokens were not stored")
    return result


def _run_effects(broker, connections, seconds, count):
    return broker.run_effects(billing.COMMITTED, connections, seconds, count)[0]


def _run_recoveries(broker, connections, seconds, count):
    ids = add_unknown_effects(broker, min(count, 200))
    requests = [
        broker.build_request(f"/effects/{id}/recoveries", {"reason": "Timing."}) for id in ids
    ]
    result = broker.send_requests(requests, connections, seconds, 201)
    assert_committed(broker, ids, result.count)
    return result


def _run_large_records(broker, size, seconds, count):
    return broker.run_large_records(size, 1, seconds, min(count, 200))
