"""Parsers for environment variables. Each raises ImproperlyConfigured for an invalid value."""

import hashlib
import ipaddress
import math
import os
import re
from collections.abc import Sequence
from email.utils import getaddresses
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import platformdirs
import psycopg
from django.core.exceptions import ImproperlyConfigured
from psycopg.conninfo import conninfo_to_dict

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MULTI_TENANT_ISSUER = re.compile(
    r"https://login\.(\w+\.)?microsoftonline\.\w+/(common|organizations|consumers)(/|$)", re.I
)


def get_string(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def get_number(name: str, default: float) -> float:
    try:
        value = float(get_string(name) or default)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1e9:
        raise ImproperlyConfigured(f"{name} must be a number, 0 or more.")
    return value


def get_choice(name: str, choices: Sequence[str]) -> str | None:
    """Return the variable `name` in lower case, or None if it is unset."""
    value = get_string(name)
    if value and value.lower() not in choices:
        raise ImproperlyConfigured(f"{name} must be one of: {', '.join(choices)}.")
    return value and value.lower()


def get_networks(name: str) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    parts = (get_string(name) or "").replace(",", " ").split()
    try:
        return [ipaddress.ip_network(part, strict=False) for part in parts]
    except ValueError as error:
        raise ImproperlyConfigured(f"{name} must list networks in CIDR form: {error}.") from None


def get_public_url() -> SplitResult | None:
    if (value := get_string("BROKER_PUBLIC_URL")) is None:
        return None
    try:
        url = urlsplit(value.rstrip("/"))
        if url.scheme == "https" and url.hostname and url.port != 0 and not url.path + url.query:
            return url
    except ValueError:
        pass
    raise ImproperlyConfigured(
        "BROKER_PUBLIC_URL must be an https URL with no path, like https://broker.example.com."
    )


def get_secure_url(name: str) -> str | None:
    """Return the URL in the variable `name`. Secrets go to it, so it must be https or loopback."""
    if (value := get_string(name)) is None:
        return None
    try:
        url = urlsplit(value)
        is_loopback = url.scheme == "http" and url.hostname in LOOPBACK
        if url.hostname and url.port != 0 and (is_loopback or url.scheme == "https"):
            return value
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must be an https URL.")


def get_directory_or_url(name: str) -> Path | str | None:
    """Return the absolute path, or else the `get_secure_url`, in the variable `name`."""
    if (value := get_string(name)) is None:
        return None
    if value.lower().startswith("file:///"):
        return Path.from_uri(value)
    if (path := Path(os.path.expanduser(value))).is_absolute():  # noqa: PTH111  # Never raises.
        return path
    try:
        return get_secure_url(name)
    except ImproperlyConfigured:
        raise ImproperlyConfigured(f"{name} must be an absolute path or an https URL.") from None


def get_bearer_token(name: str) -> str | None:
    """Return the token in the variable `name`, without a `Bearer` prefix."""
    token = (get_string(name) or "").removeprefix("Bearer ").strip()
    if not all("!" <= character <= "~" for character in token):
        raise ImproperlyConfigured(f"{name} must be printable ASCII, with no spaces.")
    return token or None


def get_email_addresses(name: str) -> list[str]:
    value = (get_string(name) or "").replace(";", ",").strip(", ")
    addresses = [address for _, address in getaddresses([value])] if value else []
    if not all(address.count("@") == 1 and " " not in address for address in addresses):
        raise ImproperlyConfigured(f"{name} must list e-mail addresses, with commas between them.")
    return addresses


def get_smtp_options() -> dict[str, object]:
    """Return the options of Django's SMTP backend. TLS is required except on loopback."""
    try:
        url = urlsplit(get_string("BROKER_SMTP_URL") or "")
        if url.hostname and url.scheme in {"smtp", "smtps"}:
            is_implicit = url.scheme == "smtps"
            return {
                "host": url.hostname,
                "port": url.port or (465 if is_implicit else 587),
                "username": unquote(url.username or ""),
                "password": unquote(url.password or ""),
                "use_ssl": is_implicit,
                "use_tls": not is_implicit and url.hostname not in LOOPBACK,
            }
    except ValueError:
        pass
    raise ImproperlyConfigured(
        "BROKER_ALERT_EMAIL needs BROKER_SMTP_URL, like smtp://user:password@mail.example.com:587."
    )


def get_oidc_provider() -> dict[str, Any] | None:
    """Return allauth's configuration of the staff's OpenID Connect provider, or None."""
    issuer = get_secure_url("BROKER_OIDC_ISSUER")
    client_id, secret = get_string("BROKER_OIDC_CLIENT_ID"), get_string("BROKER_OIDC_CLIENT_SECRET")
    if not (issuer or client_id or secret):
        return None
    if not (issuer and client_id and secret):
        raise ImproperlyConfigured(
            "Set all of BROKER_OIDC_ISSUER, BROKER_OIDC_CLIENT_ID and BROKER_OIDC_CLIENT_SECRET."
        )
    if _MULTI_TENANT_ISSUER.match(issuer):
        raise ImproperlyConfigured(
            "BROKER_OIDC_ISSUER must name one tenant, like "
            "https://login.microsoftonline.com/TENANT_ID/v2.0."
        )
    issuer = issuer.rstrip("/")
    return {
        # A `sub` is unique only within its issuer, so each issuer has its own account links.
        "provider_id": hashlib.sha256(issuer.encode()).hexdigest()[:32],
        "name": get_string("BROKER_OIDC_NAME") or "single sign-on",
        "client_id": client_id,
        "secret": secret,
        "settings": {"server_url": issuer, "oauth_pkce_enabled": True},
    }


def get_data_directory() -> Path:
    if value := get_string("BROKER_DATA_DIR"):
        return Path(value).expanduser().resolve()
    if os.geteuid() == 0:
        return Path("/var/lib/outcome-broker")
    return platformdirs.user_data_path("outcome-broker")


def make_private_directory(directory: Path) -> Path:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot use {directory}: {error.strerror}. Set BROKER_DATA_DIR to a writable path."
        ) from None
    return directory


def parse_database_url(url: str) -> dict[str, Any]:
    """Return Django's connection settings for `url`, which is any libpq connection string."""
    try:
        options = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        options = {}  # The library's message would repeat the password.
    if not options.get("dbname"):
        raise ImproperlyConfigured(
            "DATABASE_URL must name a PostgreSQL database, like postgresql://user@host/broker."
        )
    libpq_keywords = {"NAME": "dbname", "USER": "user", "PASSWORD": "password", "HOST": "host"}
    settings = {setting: options.pop(option, "") for setting, option in libpq_keywords.items()}
    return settings | {"PORT": options.pop("port", ""), "OPTIONS": options}
