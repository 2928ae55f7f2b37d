"""Test hosts in network namespaces, inside a sandbox that leaves the machine unchanged."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from pathlib import Path

from tests.fault_injection.programs import find_executable

# A tmpfs that only the sandbox sees.
WORK_DIRECTORY = Path("/run/drill")
_PARTITION_RULES = """
table ip partition {
    set peers { type ipv4_addr; }
    chain input { type filter hook input priority 0; ip saddr @peers drop; }
}
"""


def can_create_namespaces():
    if sys.platform != "linux":
        return False
    command = ["unshare", "--net", "--mount", "--ipc", "--pid", "--fork", "true"]
    return subprocess.run(command, capture_output=True).returncode == 0


def run_in_sandbox(function):
    """Call `function` in new network, mount, IPC and PID namespaces. Return its result as a bool.

    When it returns, or this process dies, the kernel kills every process in them, and frees their
    interfaces, mounts and shared memory.
    """
    read_end, write_end = os.pipe()

    def create_namespaces():
        os.close(write_end)
        os.setsid()  # Only the caller receives the terminal's SIGINT.
        os.unshare(os.CLONE_NEWNET | os.CLONE_NEWNS | os.CLONE_NEWIPC | os.CLONE_NEWPID)
        return _wait_for_child(_fork_child(run_init))

    def run_init():
        _mount_private_directories()
        child = _fork_child(function)
        threading.Thread(target=_exit_on_eof, args=[read_end]).start()
        while (exited := os.wait())[0] != child:  # PID 1 also reaps orphans.
            pass
        return exited[1] == 0

    try:
        return _wait_for_child(_fork_child(create_namespaces))
    finally:
        os.close(read_end)
        os.close(write_end)


def _fork_child(function):
    """Return the pid of a child whose exit status is 0 if `function` returns a true value."""
    if pid := os.fork():
        return pid
    try:
        os._exit(0 if function() else 1)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _wait_for_child(pid):
    return os.waitpid(pid, 0)[1] == 0


def _exit_on_eof(descriptor):
    os.read(descriptor, 1)
    os._exit(1)


def _mount_private_directories():
    _run_program("mount", "--make-rprivate", "/")
    _run_program("mount", "-t", "proc", "proc", "/proc")
    _run_program("mount", "-t", "tmpfs", "tmpfs", "/dev/shm")
    _run_program("mount", "-t", "tmpfs", "tmpfs", "/run")
    WORK_DIRECTORY.mkdir()


def _run_program(program, *arguments, **options):
    command = [find_executable(program), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


class Host:
    """A network namespace, whose address has the name `NAME.internal`."""

    def __init__(self, name, address):
        self.name, self.address = name, address
        self._namespace_path = f"/run/netns/{name}"

    def wrap_command(self, command):
        """Return a command that executes `command` on this host, with the same pid."""
        return ["nsenter", f"--net={self._namespace_path}", *command]

    def move_current_thread(self):
        """Make the calling thread open its sockets on this host."""
        with Path(self._namespace_path).open() as namespace:
            os.setns(namespace, os.CLONE_NEWNET)

    def run_nft(self, script):
        _run_program(*self.wrap_command([find_executable("nft"), "-f", "-"]), input=script)

    def kill_processes(self):
        while pids := _run_program("ip", "netns", "pids", self.name).split():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)


class Network:
    """The hosts `names`, on a bridge in another namespace. The first is the caller's namespace.

    `aliases` maps further host names to those of `names`. No host has a route off the bridge.
    """

    def __init__(self, names, aliases):
        assert WORK_DIRECTORY.exists(), "A Network must be created inside run_in_sandbox"
        self.hosts = {name: Host(name, f"10.0.0.{n}") for n, name in enumerate(names, start=1)}
        _run_program("ip", "netns", "attach", names[0], os.getpid())
        for name in ("switch", *names[1:]):
            _run_program("ip", "netns", "add", name)
        _run_program("ip", "-n", "switch", "link", "add", "name", "br0", "up", "type", "bridge")
        for host in self.hosts.values():
            self._connect_host(host)
        self._mount_hosts_file({name: name for name in names} | aliases)

    def _connect_host(self, host):
        link = f"link add name {host.name} up master br0 type veth peer name eth0 netns {host.name}"
        _run_program("ip", "-n", "switch", *link.split())
        script = f"address add {host.address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
        _run_program("ip", "-n", host.name, "-batch", "-", input=script)
        host.run_nft(_PARTITION_RULES)

    def _mount_hosts_file(self, targets):
        lines = [f"127.0.0.1 localhost {socket.gethostname()}\n"]
        lines += [f"{self.hosts[to].address} {name}.internal\n" for name, to in targets.items()]
        (path := WORK_DIRECTORY / "hosts").write_text("".join(lines))
        _run_program("mount", "--bind", path, "/etc/hosts")

    @contextlib.contextmanager
    def partition(self, host, peers=None):
        """Silently drop all packets between `host` and `peers`, by default every other host."""
        peers = [peer for peer in peers or self.hosts.values() if peer is not host]
        sources = {host: peers} | {peer: [host] for peer in peers}
        for receiver, senders in sources.items():
            addresses = ", ".join(sender.address for sender in senders)
            receiver.run_nft(f"add element ip partition peers {{ {addresses} }}")
        yield
        for receiver in sources:
            receiver.run_nft("flush set ip partition peers")
