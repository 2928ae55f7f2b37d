"""Reserves the server's port, so that no other process can listen on it.

granian's workers each listen with SO_REUSEPORT, so `bind` reports no conflict: a second broker's
workers would share the port, and receive part of the traffic.
"""

import ipaddress
import os
import socket
import sys
from dataclasses import dataclass

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

LISTENER_VARIABLE = "BROKER_LISTENER_FD"
"""The file descriptor of a listening socket that `serve` inherits from its parent process."""
BACKLOG = 4096


@dataclass(frozen=True)
class PortReservation:
    address: str
    port: int
    bound_socket: socket.socket
    """Bound to the port. Closing it ends the reservation."""
    is_listening: bool
    """Whether workers must accept on `bound_socket`, rather than each on its own socket."""


def open_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens exclusively on `host` and `port`.

    Raises ImproperlyConfigured if `host` is not allowed, or `port` is in use.
    """
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        ip = str(address[0])
        if not settings.BROKER_PUBLIC_URL and not ipaddress.ip_address(ip).is_loopback:
            raise ImproperlyConfigured(
                f"Set BROKER_PUBLIC_URL to listen on {host}: without it, only loopback is served."
            )
        return socket.create_server((ip, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        error_number = getattr(error, "errno", None) or 0
        cause = os.strerror(error_number) if error_number > 0 else error
        raise ImproperlyConfigured(f"Cannot listen on {host} port {port}: {cause}.") from None


def reserve_port(host: str, port: int) -> PortReservation:
    """Hold `port` for `serve`'s workers, from before it migrates until it shuts down."""
    if descriptor := os.environ.pop(LISTENER_VARIABLE, None):
        inherited = socket.socket(fileno=int(descriptor))
        return PortReservation(inherited.getsockname()[0], port, inherited, is_listening=True)
    bound_socket = open_listener(host, port)
    reservation = PortReservation(
        bound_socket.getsockname()[0], port, bound_socket, is_listening=False
    )
    if sys.platform == "linux":
        # The socket stops listening but stays bound. Clients are refused until a worker is up,
        # and only this user's SO_REUSEPORT sockets can bind, which `open_listener`'s is not.
        bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
        bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
        bound_socket.shutdown(socket.SHUT_RD)
    else:
        bound_socket.close()
    return reservation
