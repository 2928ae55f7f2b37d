"""Delivery of an alert to the operator's chat webhook and e-mail recipients."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from smtplib import SMTPRecipientsRefused, SMTPResponseException
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.mail import send_mail
from django.utils.text import Truncator

from broker.core.log_formatting import describe_exception
from reconciliation.support.chat_messages import Alert, ChatFormat, select_format

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 10
MAX_RESPONSE_BYTES = 8192
MAX_EXCERPT_LENGTH = 400
_MIN_SECRET_LENGTH = 6


class DeliveryResult(NamedTuple):
    is_accepted: bool
    status: str
    """An HTTP status, an SMTP code or an error's type. It holds no URL, address or response."""
    response_excerpt: str = ""
    """The start of the response's body. It is for an administrator: never log or store it."""


class Channel(NamedTuple):
    label: str
    destination: str
    """The webhook's host, or the recipients. The rest of a webhook's URL is a secret."""
    send: Callable[[Alert], DeliveryResult]


def get_channels() -> dict[str, Channel]:
    """Return the configured channels by name, which `OverdueAlert.channel` stores."""
    channels = {}
    if url := settings.BROKER_ALERT_WEBHOOK:
        chat_format = select_format(url, settings.BROKER_ALERT_FORMAT)
        channels["chat"] = Channel(
            chat_format.label,
            str(urlsplit(url).hostname),
            lambda alert: _post_to_chat(url, chat_format, alert),
        )
    if recipients := settings.BROKER_ALERT_EMAIL:
        channels["e-mail"] = Channel("E-mail", ", ".join(recipients), _send_email)
    return channels


def _post_to_chat(url: str, chat_format: ChatFormat, alert: Alert) -> DeliveryResult:
    import httpx  # Every command loads this module, and few need an HTTP client.

    try:
        # Merging re-encodes the query, so a URL that gains no parameter is used as it is.
        target = httpx.URL(url).copy_merge_params(chat_format.query) if chat_format.query else url
        with httpx.stream(
            "POST",
            target,
            json=chat_format.build_body(alert),
            headers={"Accept-Encoding": "identity"},
            timeout=TIMEOUT_SECONDS,
        ) as response:
            excerpt = _build_excerpt(_read_body_prefix(response), url)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # The error's message is omitted, because a chat webhook's URL is a secret.
        return DeliveryResult(False, type(error).__name__)
    return DeliveryResult(response.is_success, f"HTTP {response.status_code}", excerpt)


def _read_body_prefix(response: httpx.Response) -> str:
    """Read until `MAX_RESPONSE_BYTES`, a timeout or an error. Only the status decides success."""
    import httpx

    body, deadline = b"", time.monotonic() + TIMEOUT_SECONDS
    with suppress(httpx.HTTPError):
        for chunk in response.iter_raw():
            body += chunk
            if len(body) >= MAX_RESPONSE_BYTES or time.monotonic() > deadline:
                break
    return body[:MAX_RESPONSE_BYTES].decode(errors="replace")


def _build_excerpt(body: str, url: str) -> str:
    """Return the start of `body` on one line, without parts of `url`, which error pages quote."""
    parts = urlsplit(url)
    pieces = re.split(r"[/&=]", f"{parts.path}/{parts.query}")
    secrets = {piece for piece in pieces if len(piece) >= _MIN_SECRET_LENGTH}
    secrets |= {parts.path.strip("/"), parts.password or ""} - {""}
    secrets |= set(map(unquote, secrets))
    secrets |= {secret.replace("/", r"\/") for secret in secrets}  # JSON may escape a slash.
    for secret in sorted(secrets, key=len, reverse=True):
        body = body.replace(secret, "***")
    tokens = "".join(char if char.isprintable() else " " for char in body).split()
    return Truncator(" ".join(tokens)).chars(MAX_EXCERPT_LENGTH)


def _send_email(alert: Alert) -> DeliveryResult:
    subject = f"[Outcome Broker] {alert.headline}"
    try:
        send_mail(subject, alert.text, None, settings.BROKER_ALERT_EMAIL)
    except SMTPResponseException as error:
        return DeliveryResult(False, f"SMTP {error.smtp_code}")
    except SMTPRecipientsRefused as error:
        codes = sorted({str(code) for code, _ in error.recipients.values()})
        return DeliveryResult(False, f"SMTP {', '.join(codes)} for every recipient")
    except OSError as error:
        return DeliveryResult(False, describe_exception(error))
    return DeliveryResult(True, "SMTP 250")
