"""Generates HTTP load with wrk, against a loopback port."""

import json
import math
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

import orjson

from tests.bench.measurement import RunResult, require

TIMEOUT_SECONDS = 30
LAST_ID = "LAST"
"""A path placeholder for the id in the last response's Location. It requires one connection."""


def build_request(path, token, body=None, *, headers=None):
    """Return a raw GET request, or a POST if `body` is given."""
    content = b"" if body is None else orjson.dumps(body)
    headers = {"Authorization": f"Bearer {token}", **(headers or {})}
    lines = (f"{name}: {value}" for name, value in headers.items())
    return _encode_request(path, content, "application/json", *lines)


def build_form_request(path, **fields):
    return _encode_request(path, urlencode(fields).encode(), "application/x-www-form-urlencoded")


def _encode_request(path, content, content_type, *headers):
    lines = [f"{'POST' if content else 'GET'} {path} HTTP/1.1", "Host: 127.0.0.1", *headers]
    if content:
        lines += [f"Content-Type: {content_type}", f"Content-Length: {len(content)}"]
    return "\r\n".join([*lines, "", ""]).encode() + content


def send_requests(port, requests, *, connections, seconds, expected_statuses, finish=lambda: None):
    """Send `requests` in order, for at most `seconds`. The elapsed time includes `finish`.

    The result's `count` is of the first of `expected_statuses`. An unlisted status is an error.
    """
    with tempfile.NamedTemporaryFile(prefix="requests-") as file:
        file.writelines(request + b"\0" for request in requests)
        file.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{math.ceil(seconds) + TIMEOUT_SECONDS}s"]
        command += ["--timeout", f"{TIMEOUT_SECONDS}s", "-s", Path(__file__).with_suffix(".lua")]
        command += [f"http://127.0.0.1:{port:d}", "--", file.name, str(seconds)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
            reports = (json.loads(line) for line in wrk.stdout if line.startswith("{"))
            responses = next(reports, {})
            require("statuses" in responses, f"some requests got no response: {responses}")
            finish()
            elapsed = time.time() - responses["started_at"]
            [summary] = reports
    statuses = responses["statuses"]
    require(
        statuses.keys() <= set(map(str, expected_statuses)),
        f"expected {expected_statuses}, got {statuses}",
    )
    require(not summary["socket_errors"], f"{summary['socket_errors']} connections failed")
    count = statuses.pop(str(expected_statuses[0]), 0)
    return RunResult(count, elapsed, summary["p50"], summary["p99"], sum(statuses.values()))
