"""A program that imports the broker keeps its own logging."""

import sys

from tests.support.processes import run_command

HOST_PROGRAM = """
import logging, sys, threading, warnings

handler = logging.FileHandler(sys.argv[1], mode="w")
logging.basicConfig(level=logging.INFO, format="host: %(message)s", handlers=[handler])

def get_state():
    loggers = map(logging.getLogger, ["", "django", "django.request", "psycopg.pool"])
    state = [(item.level, item.handlers[:], item.filters[:], item.propagate) for item in loggers]
    return state, threading.excepthook, sys.excepthook, warnings.showwarning

import psycopg  # It sets its own logger's level.
before = get_state()
import django
django.setup()
import broker.site.wsgi, reconciliation.effects
assert get_state() == before, (before, get_state())
logging.getLogger("application").info("still here")
"""


def test_setup_and_imports_leave_logging_unchanged(db, tmp_path):
    log = tmp_path / "host.log"

    result = run_command(
        log,
        program=[sys.executable, "-c", HOST_PROGRAM],
        DJANGO_SETTINGS_MODULE="broker.site.settings",
    )

    assert (result.returncode, result.stderr) == (0, "")
    assert log.read_text().splitlines()[-1] == "host: still here"
