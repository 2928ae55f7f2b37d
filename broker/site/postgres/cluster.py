"""The private PostgreSQL cluster: its first user process starts it, and its last stops it."""

import atexit
import fcntl
import hashlib
import os
import pwd
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from django.core.exceptions import ImproperlyConfigured
from psycopg.conninfo import make_conninfo
from psycopg.pq import PGconn, Ping

from broker.site.environment import make_private_directory
from broker.site.postgres import binaries

# The socket's name adds 14 bytes, and macOS limits a socket's path to 103.
_MAX_SOCKET_DIR_BYTES = 88
_CONTROL_TIMEOUT_SECONDS = 600
# Less than one write-ahead log file.
_MIN_FREE_BYTES = 16 * 1024 * 1024
_SETTINGS = {
    "listen_addresses": "",
    "shared_buffers": "256MB",
    "max_wal_size": "4GB",
    "max_connections": "200",
    "timezone": "UTC",
    # A failing statement's text and row would put partners' data in the log.
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}

_usage_locks: dict[Path, IO[str]] = {}
_acquire_lock = threading.Lock()


class Cluster:
    """A cluster that listens only on a Unix socket, in a directory with mode 0700."""

    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self.home = data_dir / "postgres"
        self.socket_dir = self.home
        self._descriptors: list[int] = []
        if len(os.fsencode(self.home)) > _MAX_SOCKET_DIR_BYTES or "," in str(self.home):
            name = hashlib.sha256(os.fsencode(self.home)).hexdigest()[:16]
            self.socket_dir = Path(f"/tmp/outcome-broker-{name}")

    @property
    def conninfo(self) -> str:
        return make_conninfo(host=str(self.socket_dir), port=5432, user="broker", dbname="broker")

    @cached_property
    def bin_directory(self) -> Path:
        """The directory that holds initdb, pg_dump and the rest, in this cluster's version."""
        version = self.home / "data" / "PG_VERSION"
        major = int(version.read_text()) if version.exists() else None
        return binaries.find_server(self.data_dir, major=major)

    def acquire(self) -> None:
        """Start the cluster if it is not running, and keep it up until this process ends."""
        if self.home in _usage_locks:
            return
        with _acquire_lock:
            if self.home in _usage_locks:
                return
            with self._lock_control():
                usage_lock = self._open_lock("postgres-users.lock")
                fcntl.flock(usage_lock, fcntl.LOCK_SH)
                self._start()
            _usage_locks[self.home] = usage_lock
            atexit.register(self._release_at_exit, os.getpid())

    def restart_if_stopped(self) -> None:
        """Start the cluster again if something, such as a full disk, has stopped it."""
        if self._ping() != Ping.NO_RESPONSE:
            return
        with self._lock_control():
            # Never initialize a new cluster if the data directory was removed.
            if self.home in _usage_locks and (self.home / "data").exists():
                self._start()

    def release(self) -> None:
        """Stop the cluster, unless another process is using it."""
        if (usage_lock := _usage_locks.pop(self.home, None)) is None or not self.home.exists():
            return
        with self._lock_control(), usage_lock:
            try:
                fcntl.flock(usage_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            if self._ping() != Ping.NO_RESPONSE:
                with self._open_accessible_path(self.home) as home:
                    self._run_pg_ctl("stop", home, "-m", "fast")

    def _release_at_exit(self, owner_pid: int) -> None:
        if os.getpid() == owner_pid:  # A forked child shares its parent's usage lock.
            self.release()

    def _open_lock(self, name: str) -> IO[str]:
        path = make_private_directory(self.data_dir) / name
        path.touch(mode=0o600)
        return path.open("a")

    @contextmanager
    def _lock_control(self) -> Iterator[None]:
        with self._open_lock("postgres-control.lock") as control:
            fcntl.flock(control, fcntl.LOCK_EX)
            try:
                yield
            finally:
                # Closing is not enough: a worker forked meanwhile would keep the lock.
                fcntl.flock(control, fcntl.LOCK_UN)

    def _ping(self) -> int:
        return PGconn.ping(self.conninfo.encode())

    def _ping_until_stable(self) -> int:
        """Return the ping status, after waiting for any crash recovery or shutdown to end."""
        deadline = time.monotonic() + _CONTROL_TIMEOUT_SECONDS
        while (status := self._ping()) == Ping.REJECT and time.monotonic() < deadline:
            time.sleep(0.1)
        return status

    def _start(self) -> None:
        for directory in (self.home, self.socket_dir):
            self._take_ownership(directory)
        if self._ping_until_stable() != Ping.NO_RESPONSE:
            return
        with (
            self._open_accessible_path(self.home) as home,
            self._open_accessible_path(self.socket_dir) as sockets,
        ):
            if not (self.home / "data").exists():
                self._create(home)
            settings = _SETTINGS | {"unix_socket_directories": f'"{sockets}"', "port": "5432"}
            options = shlex.join(f"--{name}={value}" for name, value in settings.items())
            self._run_pg_ctl("start", home, "-l", f"{home}/server.log", "-o", options)

    def _run_pg_ctl(self, action: str, home: str, *options: str) -> None:
        self._run(
            "pg_ctl", action, "-D", f"{home}/data", "-t", str(_CONTROL_TIMEOUT_SECONDS), *options
        )

    def _create(self, home: str) -> None:
        # Renamed when complete, so that an interrupted first start leaves no partial cluster.
        shutil.rmtree(self.home / "draft", ignore_errors=True)
        staging = f"{home}/draft"
        self._run(
            "initdb", "-D", staging, "-U", "broker", "-A", "trust", "-E", "UTF8", "--no-locale"
        )
        self._run("postgres", "--single", "-D", staging, "postgres", stdin="CREATE DATABASE broker")
        (self.home / "draft").rename(self.home / "data")

    @cached_property
    def _account(self) -> pwd.struct_passwd | None:
        """PostgreSQL refuses to run as root, so root runs it under an unprivileged account."""
        if os.geteuid() != 0:
            return None
        if self.home.exists() and (owner := self.home.stat().st_uid):
            return pwd.getpwuid(owner)
        try:
            return pwd.getpwnam("postgres")
        except KeyError:
            return pwd.getpwnam("nobody")

    def _take_ownership(self, directory: Path) -> None:
        owner = self._account.pw_uid if self._account else os.geteuid()
        if make_private_directory(directory).lstat().st_uid not in {owner, os.geteuid()}:
            raise ImproperlyConfigured(f"{directory} belongs to another user. Set BROKER_DATA_DIR.")
        directory.chmod(0o700)
        if self._account:
            os.chown(directory, owner, self._account.pw_gid)

    @contextmanager
    def _open_accessible_path(self, directory: Path) -> Iterator[str]:
        """Yield a path by which the cluster's account can reach `directory`, inside root's."""
        if self._account is None:
            yield str(directory)
            return
        descriptor = os.open(directory, os.O_RDONLY)
        self._descriptors.append(descriptor)
        try:
            yield f"/proc/self/fd/{descriptor}"
        finally:
            os.close(self._descriptors.pop())

    def _run(self, program: str, *arguments: str, stdin: str = "") -> None:
        identity: dict[str, Any] = {}
        if account := self._account:
            identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        result = subprocess.run(
            [self.bin_directory / program, *arguments],
            input=stdin,
            capture_output=True,
            text=True,
            cwd="/",
            env={"PATH": os.defpath, "LC_ALL": "C"},
            pass_fds=self._descriptors,
            start_new_session=True,
            **identity,
        )
        if result.returncode:
            raise ImproperlyConfigured(
                f"The private database in {self.home} failed: {self._find_cause(result.stderr)}"
            )

    def _find_cause(self, stderr: str) -> str:
        # PostgreSQL cannot log that, and initdb cleans up after itself.
        if "No space left" in stderr or shutil.disk_usage(self.home).free < _MIN_FREE_BYTES:
            return "its disk is full. Free some space, and try again."
        log = self.home / "server.log"
        logged = log.read_text(errors="replace").splitlines()[-10:] if log.exists() else []
        fatal = [line for line in logged if "FATAL" in line or "PANIC" in line]
        return fatal[-1] if fatal else stderr.strip()
