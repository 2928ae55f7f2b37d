"""`outcome_broker_client.Client` beside plain HTTP.

Plain HTTP is one shared `httpx.Client`, the library that the client uses, with a token that was
fetched beforehand: `post(path, json=body).raise_for_status().json()`, with no retry or check. Both
sides use one connection pool: each connection stays with one worker, and two pools could be
spread over the workers differently.
"""

from collections import deque
from functools import partial

import httpx

from outcome_broker_client import Client
from tests.bench import payloads, report
from tests.bench.measurement import WARM_UP_SECONDS, require, run_interleaved, time_calls

TARGET = 0.8


def measure_python_client(harness):
    """Effects and reads through the Python client, beside plain httpx."""
    harness.start_billing()
    broker = harness.get_broker()
    client_id, secret = broker.call("calls:add_client", payloads.SHIPPER)
    url, transport = f"http://127.0.0.1:{broker.port}", httpx.HTTPTransport()
    client = Client(url, client_id=client_id, client_secret=secret, transport=transport)
    http = httpx.Client(base_url=url, headers=broker.http.headers, timeout=60, transport=transport)
    (chain,) = broker.get_chains(1, 5)
    history_path = f"/execution-references/{chain.id}/outcomes"

    def post_plain(body):
        return http.post("/effects", json=body).raise_for_status().json()

    def propose_effect(post, key):
        outcome = post(payloads.build_cancellation(key))["outcome"]
        require(outcome == "COMMITTED", f"An effect is {outcome}, not COMMITTED")

    def run_calls(call, threads, seconds, _count):
        return time_calls(call, payloads.generate_key("client"), threads, seconds)

    calls = {
        "Propose an effect": (
            partial(propose_effect, client.propose_effect),
            partial(propose_effect, post_plain),
        ),
        "Read a chain of 5": (
            lambda _: deque(client.get_history(chain.id), maxlen=0),
            lambda _: http.get(history_path).raise_for_status().json(),
        ),
    }
    rows = []
    with broker.keep_running(), client:
        for work, pair in calls.items():
            # Warm every worker, or the side that runs first pays for it.
            run_calls(pair[1], 8, WARM_UP_SECONDS, None)
            for threads in (1, 8):
                workloads = [partial(run_calls, call, threads) for call in pair]
                ours, plain = run_interleaved(harness.options, *workloads)
                label = f"{work}, {threads} at once"
                rows.append(report.compare_rates(label, ours, "plain httpx", plain, target=TARGET))
    report.print_table("The Python client", report.COMPARISON_HEADER, rows)
