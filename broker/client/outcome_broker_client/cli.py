"""The command `outcome-broker-client`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module, metadata

from outcome_broker_client.errors import BrokerError

COMMAND_MODULES = ["outcome_broker_client.importing.command", "outcome_broker_client.mcp_bridge"]
"""Each has `add_parser(subparsers)`, which sets the default `run(arguments) -> exit status`."""

INTERRUPTED_STATUS = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="outcome-broker-client",
        description="Commands for a partner of Outcome Broker.",
        epilog="Set BROKER_URL, CLIENT_ID and CLIENT_SECRET in the environment.",
    )
    parser.add_argument("--version", action="version", version=_get_version())
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMAND_MODULES:
        import_module(name).add_parser(subparsers)
    return parser


def _get_version() -> str:
    """Return the version that the build took from the broker's `__version__`."""
    try:
        return metadata.version("outcome-broker-client")
    except metadata.PackageNotFoundError:
        return "not installed"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except BrokerError as error:
        print(f"outcome-broker-client: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
