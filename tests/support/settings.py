"""The product's settings, on a temporary private cluster, never the developer's own data."""

import atexit
import os
import shutil
import tempfile

if "BROKER_TEST_DIR" not in os.environ:  # Parallel workers share the first process's cluster.
    for name in [name for name in os.environ if name.startswith(("BROKER_", "DATABASE_URL"))]:
        del os.environ[name]
    os.environ["BROKER_TEST_DIR"] = tempfile.mkdtemp(prefix="broker-tests-")
    atexit.register(shutil.rmtree, os.environ["BROKER_TEST_DIR"], ignore_errors=True)
os.environ["BROKER_DATA_DIR"] = os.environ["BROKER_TEST_DIR"]

from broker.site.settings import *  # noqa: F403

ALLOWED_HOSTS = [*ALLOWED_HOSTS, "testserver"]  # noqa: F405
LOGGING_CONFIG = "broker.core.log_formatting.configure"  # As in the broker's own processes.
BROKER_LOG_REQUESTS = 0  # Its thread would write between tests. Real servers still log.
PASSWORD_HASHERS = ["tests.support.staff.FastPasswordHasher", *PASSWORD_HASHERS[1:]]  # noqa: F405
WHITENOISE_AUTOREFRESH = True  # Otherwise each test client first scans the static files.
