"""The TLS parameters of a SQL read. libpq's default, `sslmode=prefer`, checks no certificate."""

import os
from ipaddress import ip_address
from itertools import zip_longest

from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from reconciliation.outbound.certificates import get_default_ca_file


def build_conninfo(url: str, ca_file: str | None) -> str:
    """Return the libpq connection string for `url`, with the broker's TLS defaults.

    `sslmode` defaults to `verify-full` if `ca_file` is set or any host is off loopback. A mode in
    `url` or its service wins. `PGSSLMODE` does not, since it may be meant for the broker's own
    database.
    """
    parameters = _resolve_parameters(url)
    added = {"sslrootcert": ca_file} if ca_file else {}
    sslmode = _find_explicit_sslmode(url, parameters)
    if sslmode is None and (ca_file or _has_remote_host(parameters)):
        sslmode = added["sslmode"] = "verify-full"
    if sslmode == "verify-full":
        if not (ca_file or "sslrootcert" in parameters or _has_default_root_file()):
            # With `sslrootcert=system`, psycopg's bundled OpenSSL looks in its build directory.
            added["sslrootcert"] = get_default_ca_file()
        if "hostaddr" in parameters and "host" not in parameters:
            added["host"] = parameters["hostaddr"]  # libpq matches the certificate with `host`.
    return make_conninfo(url, **added)


def _resolve_parameters(url: str) -> dict[str, str]:
    """Return the parameters that libpq takes from `url`, its service and the `PG*` variables.

    libpq reads a service only when it starts a connection. The invalid `target_session_attrs` makes
    it stop before it opens a socket.
    """
    connection = pq.PGconn.connect_start(make_conninfo(url, target_session_attrs="-").encode())
    try:
        return {o.keyword.decode(): os.fsdecode(o.val) for o in connection.info if o.val}
    finally:
        connection.finish()


def _find_explicit_sslmode(url: str, parameters: dict[str, str]) -> str | None:
    """Return the `sslmode` of `url` or of its service, or None if neither sets one.

    A service's `prefer`, or a mode that equals `PGSSLMODE`, cannot be told from the default.
    """
    if sslmode := conninfo_to_dict(url).get("sslmode"):
        return str(sslmode)
    default = os.environ.get("PGSSLMODE", "prefer")
    return None if parameters.get("sslmode") == default else parameters.get("sslmode")


def _has_default_root_file() -> bool:
    # `Path.expanduser` raises for an account with no home directory.
    return os.access(os.path.expanduser("~/.postgresql/root.crt"), os.F_OK)  # noqa: PTH111


def _has_remote_host(parameters: dict[str, str]) -> bool:
    hosts, addresses = (parameters.get(key, "").split(",") for key in ("host", "hostaddr"))
    return not all(_is_local(address or host) for host, address in zip_longest(hosts, addresses))


def _is_local(host: str | None) -> bool:
    """Return whether `host` is a Unix socket or on loopback. A name is not resolved."""
    if not host or host.startswith(("/", "@")) or host.lower() == "localhost":
        return True
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False
