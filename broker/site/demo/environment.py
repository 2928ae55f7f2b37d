"""The demo's environment variables, which are set before Django reads any setting."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

SETTINGS = "broker.site.demo.settings"
# libpq reads PG* itself, and PGHOSTADDR would override the private cluster's socket.
_OPERATOR_VARIABLE_PREFIXES = ("BROKER_", "DATABASE_URL", "PG", "PROMETHEUS_")

_is_isolated = False


def isolate_environment() -> None:
    """Remove the operator's settings, and use a temporary data directory, deleted at exit."""
    global _is_isolated
    for name in [name for name in os.environ if name.startswith(_OPERATOR_VARIABLE_PREFIXES)]:
        del os.environ[name]
    data_directory = Path(tempfile.mkdtemp(prefix="outcome-broker-demo-"))
    # Registered before the cluster's own handler, so it runs once the cluster has stopped.
    atexit.register(shutil.rmtree, data_directory, ignore_errors=True)
    (checkpoint_directory := data_directory / "checkpoints").mkdir()
    os.environ.update(
        DJANGO_SETTINGS_MODULE=SETTINGS,
        BROKER_DATA_DIR=str(data_directory),
        BROKER_ACTIONS=str(Path(__file__).with_name("actions.toml")),
        BROKER_CHECKPOINT_DESTINATION=str(checkpoint_directory),
        BROKER_WEBHOOK_ALLOW="127.0.0.1/32",
        BROKER_LOG_REQUESTS="0",
        BROKER_VERIFY_RATE="0",  # No rate limit while seeding.
    )
    _is_isolated = True


def is_isolated() -> bool:
    return _is_isolated
