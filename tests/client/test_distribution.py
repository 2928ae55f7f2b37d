"""The client, installed into an environment that has nothing else."""

import shutil
import subprocess
import sys
from pathlib import Path

from broker import __version__
from tests.support.client import CLIENT_PROJECT
from tests.support.machine import ROOT

UV = Path(sys.executable).with_name("uv")
PROGRAM = """
from importlib import resources, util
from outcome_broker_client.testing import FakeBroker

assert not any(map(util.find_spec, ["django", "broker"]))
assert resources.files("outcome_broker_client").joinpath("py.typed").is_file()
proposal = {"action": "refund", "input": {}, "deduplicationKey": "ticket-1"}
print(FakeBroker("COMMITTED").create_client().propose_effect(proposal)["outcome"])
"""


def test_installs_alone_from_a_git_url(tmp_path):
    """The installer builds a wheel from the URL, so this covers the wheel's contents too."""
    repository, environment = tmp_path / "repository", tmp_path / "environment"

    def run_command(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    shutil.copytree(
        CLIENT_PROJECT, repository / "broker/client", ignore=shutil.ignore_patterns(".*", "*.pyc")
    )
    shutil.copy(ROOT / "broker/__init__.py", repository / "broker")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the client"]):
        run_command(*git, *arguments)
    run_command(UV, "venv", "--quiet", "--python", sys.executable, environment)
    url = f"git+{repository.as_uri()}#subdirectory=broker/client"
    pins = ROOT / "requirements-dev.txt"
    run_command(UV, "pip", "install", "--quiet", "--python", environment, "-c", pins, url)

    assert run_command(environment / "bin/python", "-I", "-c", PROGRAM) == "COMMITTED\n"
    assert "mcp" in run_command(environment / "bin/outcome-broker-client", "--help")
    assert run_command(environment / "bin/outcome-broker-client", "--version") == f"{__version__}\n"
