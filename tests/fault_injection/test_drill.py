"""A short drill on Patroni, with one partition and its failover. `make drill` is the long one."""

import re
import subprocess
import sys

import pytest

from tests.fault_injection.network import can_create_namespaces
from tests.support.machine import ROOT

SCHEDULE = [
    "disconnect_after_commit",
    "disconnect_after_admission",
    "partition_primary_and_cancel_commits",
]
# Each shows that the drill reached a state that it is meant to check.
EXPECTED_PATTERNS = [
    r"Patroni: [1-9]\d* promotions",
    r"× 503",
    r"\d COMMITTED",
    r"[1-9]\d* reads of a later page",
    r"No violations",
]


def test_documented_deployment_survives_faults(tmp_path):
    if not can_create_namespaces():
        pytest.skip("The drill needs Linux, and the privilege to create namespaces.")
    command = [sys.executable, "-m", "tests.fault_injection", "--only", "product"]
    command += ["--logs", tmp_path, "--requests", "200", "--schedule", *SCHEDULE]

    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)

    assert result.returncode == 0, result.stdout + result.stderr
    for pattern in EXPECTED_PATTERNS:
        assert re.search(pattern, result.stdout), result.stdout
