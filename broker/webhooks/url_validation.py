"""SSRF protection: a webhook may reach only public addresses and BROKER_WEBHOOK_ALLOW."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

from django.conf import settings

Address = IPv4Address | IPv6Address

# Mapped, NAT64 and the other IPv6 forms that embed an IPv4 address mostly lie outside this.
_IPV6_UNICAST = ip_network("2000::/3")
# Some or all Python versions classify these as global.
_NON_PUBLIC_NETWORKS = [
    ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's host services
        "192.0.0.0/24",  # protocol assignments
        "192.88.99.0/24",  # 6to4 relays
        "224.0.0.0/4",  # multicast
        "2001::/23",  # protocol assignments, Teredo among them
        "2002::/16",  # 6to4
        "3fff::/20",  # documentation
    )
]


class UnsafeUrlError(Exception):
    """A rejected URL or address. Partners see the message, so it never contains either."""


class Target(NamedTuple):
    scheme: str
    host: str
    port: int
    authority: str
    path: str


def parse_url(text: str) -> Target:
    """Parse `text` without a DNS lookup. Raises UnsafeUrlError if it is not a valid webhook URL."""
    import httpx  # Imported lazily: server processes have no other use for it.

    if any(character.isspace() or character == "\\" for character in text):
        raise UnsafeUrlError("The URL must not contain white space or a backslash.")
    try:
        url = httpx.URL(text)
        host = url.raw_host.decode("ascii")
        host.encode("idna")  # Like the resolver, this rejects an empty or overlong label.
    except httpx.InvalidURL, ValueError:
        raise UnsafeUrlError("This is not a valid URL.") from None
    if url.scheme not in {"https", "http"} or not host:
        raise UnsafeUrlError("Use an absolute URL that starts with https:// and a host.")
    if url.userinfo or "#" in text:
        raise UnsafeUrlError("The URL must not have a user name, password or fragment.")
    port = {"https": 443, "http": 80}[url.scheme] if url.port is None else url.port
    if not 0 < port < 65536:
        raise UnsafeUrlError("The port must be from 1 to 65535.")
    return Target(url.scheme, host, port, url.netloc.decode(), url.raw_path.decode())


def is_public(address: Address) -> bool:
    if address.version == 6 and address not in _IPV6_UNICAST:
        return False
    return address.is_global and not any(address in network for network in _NON_PUBLIC_NETWORKS)


def resolve_host(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def resolve_allowed_addresses(target: Target) -> list[str]:
    """Return the addresses of `target` that may be connected to, or raise UnsafeUrlError.

    Connect to these, never to the host name: a second lookup would allow DNS rebinding.
    """
    allowed_networks = settings.BROKER_WEBHOOK_ALLOW
    https_error = UnsafeUrlError(
        "Use https. Plain http is only for networks that the operator allows."
    )
    if target.scheme != "https" and not allowed_networks:
        raise https_error
    try:
        addresses = [ip_address(text) for text in resolve_host(target.host)]
    except OSError:
        raise UnsafeUrlError("The host name does not resolve.") from None
    if allowed := [str(a) for a in addresses if any(a in net for net in allowed_networks)]:
        return allowed
    if not all(map(is_public, addresses)):
        raise UnsafeUrlError("The host has an address that is not public.")
    if target.scheme != "https":
        raise https_error
    return [str(address) for address in addresses]
