"""Child processes that can be killed, frozen and started again, and their configuration."""

import contextlib
import os
import pwd
import re
import shutil
import signal
import subprocess

from tests.support.machine import ROOT


def read_guide_config(name, replacements):
    """Return the code block of docs/deployment.md for the file `name`, with `replacements` applied.

    Running the guide's own configuration keeps it correct.
    """
    guide = (ROOT / "docs" / "deployment.md").read_text()
    [block] = re.findall(rf"```\w+\n((?:#|;|--) {re.escape(name)}.*?)```", guide, re.DOTALL)
    for old, new in replacements.items():
        assert old in block, f"{name} no longer contains {old}"
        block = block.replace(old, str(new))
    return block


def find_executable(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"The tests need {name}: run .ci/system-packages {name}"
    return path


def prepare_nginx(directory, configuration):
    """Write `configuration` as the `http` block of an nginx in `directory`; return its command."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (directory / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\n"
        f"http {{ access_log off; {' '.join(f'{kind}_temp_path {kind};' for kind in kinds)}\n"
        f"{configuration} }}"
    )
    return [find_executable("nginx"), "-p", directory, "-c", "nginx.conf", "-e", "stderr"]


def get_unprivileged_options():
    """Return options for `subprocess`. PostgreSQL and PgBouncer refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def grant_ownership(directory):
    if account := get_unprivileged_options():
        os.chown(directory, account["user"], account["group"])


class Program:
    """A child process in its own process group, which appends to one log across restarts.

    The log is in the working `directory`, unless `log_directory` is given.
    """

    def __init__(self, name, directory, command, *, log_directory=None, **options):
        self.name = name
        self.log = (log_directory or directory) / f"{name}.log"
        self.log.write_text("")
        self._command = [str(part) for part in command]
        self._options = {"cwd": directory} | options
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, start_new_session=True, **self._options
            )
        return self

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def signal_all(self, signal_number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        self.process.wait(90)

    def kill(self):
        if self.process:
            self.signal_all(signal.SIGKILL)
            self.process.wait()
