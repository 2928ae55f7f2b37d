"""A tool call, compared with the `POST /effects` that it stands for."""

from functools import partial

from tests.bench import billing, load, payloads
from tests.bench.measurement import require, run_interleaved
from tests.bench.report import COMPARISON_HEADER, compare_rates, print_table
from tests.support.mcp import build_message


def measure_mcp(harness):
    """effects by MCP tool calls, against POST /effects"""
    harness.start_billing()
    broker, rows = harness.get_broker(), []
    for connections in (8, 1):  # Eight first, so that every worker has imported the library.
        ours, theirs = run_interleaved(
            harness.options,
            partial(_run_tool_calls, broker, connections),
            partial(_run_proposals, broker, connections),
        )
        label = f"connections: {connections}"
        rows.append(compare_rates(label, ours, "POST /effects", theirs, target=0.8))
    print_table("Effects by MCP", COMPARISON_HEADER, rows)


def _run_proposals(broker, connections, seconds, count):
    return broker.run_effects(billing.COMMITTED, connections, seconds, count)[0]


def _build_tool_call(broker, key):
    arguments = payloads.build_cancellation(key)
    headers, body = build_message("tools/call", name=arguments.pop("action"), arguments=arguments)
    return load.build_request("/mcp", next(broker.tokens), body, headers=headers)


def _run_tool_calls(broker, connections, seconds, count):
    prefix = payloads.generate_key(billing.COMMITTED)
    requests = [_build_tool_call(broker, payloads.generate_key(prefix)) for _ in range(count)]
    result = broker.send_requests(requests, connections, seconds, 200)
    # A tool error is a 200 too, so only the rows show that each call worked.
    committed_count = broker.database.fetch_value(
        "SELECT count(*) FROM effect WHERE starts_with(deduplication_key, %s) AND outcome = %s",
        prefix,
        "COMMITTED",
    )
    require(committed_count == result.count, f"{committed_count} of {result.count} are COMMITTED")
    return result
