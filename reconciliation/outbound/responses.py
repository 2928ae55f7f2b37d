"""Parses an HTTP response for a read: its text, and the URL of the next page."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from email.message import Message
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import parse_qsl, quote, unquote, urlencode, urljoin, urlsplit

from reconciliation.outbound.http import Response
from reconciliation.specs.templates import URL_SYNTAX, format_scalar

_DEFAULT_PORTS = {"http": 80, "https": 443}
# RFC 8288. A URL and a quoted parameter may both hold commas and semicolons.
_LINK = re.compile(r'<([^<>]*)>((?:[^"<,]|"(?:\\.|[^"\\])*+")*+)')
_LINK_PARAMETER = re.compile(r';\s*+([^\s=;]++)\s*+=\s*+("(?:\\.|[^"\\])*+"|[^\s;]*+)')
_XML_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff\0)?\s*+<")
_XML_ENCODING = re.compile(rb"""<\?xml[^>]{,100}encoding ?= ?["']([\w.-]+)""")


class NextPageError(Exception):
    """A list has a next page that cannot be requested."""


def is_xml(response: Response) -> bool:
    """Return whether the body starts with `<`. Servers mislabel both XML and JSON."""
    return bool(_XML_START.match(response.body))


def decode_body(response: Response) -> str:
    """Return the body as text. Raises `ValueError` with the cause, unless it is complete."""
    if response.truncated:
        raise ValueError("it is too large, or its compression is corrupt")
    return _decode_bytes(response).removeprefix("\ufeff")


def decode_text(response: Response) -> str:
    """Like `decode_body`, and refuse what no parser would: a part of a body, or binary data."""
    encoding = response.headers.get("content-encoding", "").lower()
    if response.status == HTTPStatus.PARTIAL_CONTENT:
        raise ValueError("it is partial content")
    if not response.is_delimited:
        raise ValueError("it has neither Content-Length nor chunking, so it may be cut short")
    if encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise ValueError("its Content-Encoding is not supported")
    if "\0" in (text := decode_body(response)):
        raise ValueError("it has a NUL character")
    return text


def _decode_bytes(response: Response) -> str:
    body = response.body
    if body.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return body.decode("utf-16")
    # Servers label UTF-8 as ISO-8859-1 by default, and text decoded as that would equal nothing.
    if not body.isascii():
        with suppress(UnicodeDecodeError):
            return body.decode()
    declaration = _XML_ENCODING.match(body)
    default = declaration[1].decode() if declaration and not body.isascii() else "utf-8"
    try:
        return body.decode(_parse_charset(response.headers.get("content-type", ""), default))
    except LookupError:
        return body.decode()


@lru_cache(maxsize=16)
def _parse_charset(content_type: str, default: str) -> str:
    header = Message()
    header["content-type"] = content_type
    return header.get_content_charset(default)


def find_next_link(response: Response, *, base_url: str, target: str) -> str | None:
    """Return the target of `Link: rel="next"` relative to `base_url`, or None if there is none.

    `target` is the request's own. Raises `NextPageError` for a link that leaves `base_url`, since
    a request carries the connection's credentials.
    """
    if not (header := response.headers.get("link")):
        return None
    for url, parameters in _LINK.findall(header):
        for name, value in _LINK_PARAMETER.findall(parameters):
            if name.lower() == "rel" and "next" in value.strip("\"'").lower().split():
                return _resolve_link(url.strip(), base_url=base_url, target=target)
    if "next" in _LINK.sub("", header).lower():
        raise NextPageError("The Link header is malformed.")
    return None


def _resolve_link(url: str, *, base_url: str, target: str) -> str:
    with suppress(ValueError):
        base, link = urlsplit(base_url), urlsplit(urljoin(base_url + target, url))
        origins = {
            (u.scheme, u.hostname, u.port or _DEFAULT_PORTS.get(u.scheme)) for u in (base, link)
        }
        # A server may decode the path, or drop its parameters, before it resolves dot segments.
        segments = re.split(r"[/\\;]", unquote(link.path))
        if (
            len(origins) == 1
            and f"{link.path}/".startswith(f"{base.path}/")
            and ".." not in segments
        ):
            relative = link.path.removeprefix(base.path) + (f"?{link.query}" if link.query else "")
            return quote(relative, safe=URL_SYNTAX, encoding="latin-1")
    raise NextPageError("The Link header's next page is outside the connection's url.")


def build_next_target(first_target: str, query: object) -> str:
    """Return `first_target` with the parameters in `query`, the result of the rule `next_page`."""
    if not isinstance(query, dict) or not all(isinstance(v, str | int) for v in query.values()):
        raise NextPageError("next_page must give a map of strings and integers, or null.")
    added = {str(name): format_scalar(value) for name, value in query.items()}
    path, _, old_query = first_target.partition("?")
    kept = [pair for pair in parse_qsl(old_query, keep_blank_values=True) if pair[0] not in added]
    return f"{path}?{urlencode([*kept, *added.items()], quote_via=quote)}"
