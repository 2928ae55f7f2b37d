"""conda-forge's Gitea on loopback, with SQLite and no outbound connection."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

from broker.site import conda
from tests.fault_injection.programs import get_unprivileged_options, grant_ownership
from tests.reconciliation.recipes.servers import create_http_client, run_server
from tests.support.machine import find_free_port

VERSION = "1.25"
ADMINISTRATOR, PASSWORD = "maintainer", "password-for-tests"
# Below the `limit` of the recipes, so a page is shorter than they ask for.
PAGE_SIZE = 3
CONFIGURATION = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = MEMORY
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = {page_size}
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[mailer]
ENABLED = false
[cron.update_checker]
ENABLED = false
[oauth2]
ENABLED = false
[actions]
ENABLED = false
[queue]
TYPE = channel
[log]
LEVEL = Warn
"""


@contextmanager
def run_gitea():
    """Yield a client of a new Gitea's API, which is authenticated as its administrator."""
    # The binary needs only libc and git, so its dependencies are not downloaded.
    programs = conda.install_package(
        "gitea", VERSION, settings.BROKER_DATA_DIR, with_dependencies=False
    )
    # Gitea refuses to run as root, and another account cannot enter pytest's directories.
    with tempfile.TemporaryDirectory(prefix="broker-gitea-") as name:
        directory, port = Path(name), find_free_port()
        (path := directory / "app.ini").write_text(
            CONFIGURATION.format(port=port, page_size=PAGE_SIZE)
        )
        grant_ownership(directory)
        grant_ownership(path)
        command = [programs / "gitea", "--work-path", directory, "--config", path]
        environment = {"PATH": os.environ["PATH"], "HOME": name, "USER": "gitea"}
        options = {"cwd": directory, "env": environment} | get_unprivileged_options()
        with (
            run_server("gitea", directory, [*command, "web"], port, **options),
            create_http_client(port) as client,
        ):
            account = f"--username {ADMINISTRATOR} --password {PASSWORD} --email m@example.com"
            arguments = f"admin user create --admin --must-change-password=false {account}"
            subprocess.run([*command, *arguments.split()], check=True, **options)
            client.base_url = client.base_url.join("/api/v1")
            token = create_token(client, ADMINISTRATOR, "all")
            client.headers["Authorization"] = f"token {token}"
            yield client


def create_token(client, user, *scopes):
    body = {"name": scopes[0], "scopes": scopes}
    response = client.post(f"/users/{user}/tokens", json=body, auth=(user, PASSWORD))
    return response.raise_for_status().json()["sha1"]
