"""Translates a connection's settings and a request into libcurl's options.

libcurl's defaults suit a command line. The options here disable all that could send a request
twice, send it elsewhere, or add to it. libcurl follows no redirect, stores no cookie, negotiates
no authentication and expands no URL pattern unless it is asked to.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import pycurl

from reconciliation.outbound import sigv4
from reconciliation.specs.schema import AwsSigV4Spec, ConnectionSpec

type CurlOptions = dict[int, object]

# pycurl has no constant for this option.
_CURLOPT_QUICK_EXIT = 322
_COMMON_OPTIONS: CurlOptions = {
    # libcurl resends a request whose HTTP/2 stream was refused.
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.NETRC: pycurl.NETRC_IGNORED,
    # Empty strings override the variables `https_proxy`, `all_proxy`, `no_proxy` and the like.
    pycurl.PROXY: "",
    pycurl.NOPROXY: "",
    pycurl.NOSIGNAL: True,
    # Otherwise closing a handle waits for a `getaddrinfo` call that has outlived its deadline.
    _CURLOPT_QUICK_EXIT: 1,
    pycurl.DNS_CACHE_TIMEOUT: 0,
    # libcurl would not limit the size of the decompressed body.
    pycurl.HTTP_CONTENT_DECODING: False,
    pycurl.SSLVERSION: pycurl.SSLVERSION_TLSv1_2,
    # A resumed session would skip the check of both certificates.
    pycurl.SSL_SESSIONID_CACHE: False,
    # pycurl's default adds the system's directory to any `CAINFO`.
    pycurl.CAPATH: None,
}
# libcurl resends a request only if the connection that failed was a reused one.
NEW_CONNECTION_OPTIONS: CurlOptions = {pycurl.FRESH_CONNECT: True, pycurl.FORBID_REUSE: True}
# In seconds. A NAT gateway drops an idle connection silently, and a DNS record can change.
REUSED_CONNECTION_OPTIONS: CurlOptions = {pycurl.MAXAGE_CONN: 30, pycurl.MAXLIFETIME_CONN: 300}

# libcurl signs every header in `HTTPHEADER`, and a proxy may rewrite these two.
_UNSIGNED_HEADER_OPTIONS = {
    "user-agent": pycurl.USERAGENT,
    "accept-encoding": pycurl.ACCEPT_ENCODING,
}
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_URL = re.compile(r"https?://[\x21-\x7e]+")
# The origin, the path and the query. `urlsplit` is much slower for a URL that it has not cached.
_URL_PARTS = re.compile(r"(https?://[^/?#]*)([^?#]*)(\?[^#]+)?")


def build_connection_options(spec: ConnectionSpec) -> CurlOptions:
    """Return the options that all requests of `spec` share: its proxy and its PEM files."""
    files = {
        pycurl.CAINFO: spec.ca_file,
        pycurl.SSLCERT: spec.client_certificate,
        pycurl.SSLKEY: spec.client_key,
    }
    paths = {option: bytes(Path(name).absolute()) for option, name in files.items() if name}
    return _COMMON_OPTIONS | paths | (_build_proxy_options(spec.proxy) if spec.proxy else {})


def _build_proxy_options(proxy: str) -> CurlOptions:
    parts = urlsplit(proxy)
    options: CurlOptions = {
        # libcurl's error messages may quote this, so it has no credentials.
        pycurl.PROXY: f"http://{parts.netloc.rpartition('@')[2]}",
        pycurl.PROXYPORT: parts.port or 80,
        # Even for plain HTTP: a proxy that forwards a request may retry it.
        pycurl.HTTPPROXYTUNNEL: True,
    }
    if parts.username is not None:
        options[pycurl.PROXYUSERNAME] = unquote_to_bytes(parts.username)
        options[pycurl.PROXYPASSWORD] = unquote_to_bytes(parts.password or "")
    return options


def build_request_options(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    aws_sigv4: AwsSigV4Spec | None,
) -> CurlOptions:
    """Return the options of one request. `headers` has lower-case names.

    Raises `ValueError` if a part could be read as HTTP syntax, which libcurl does not check.
    """
    _validate_request(method, url, headers)
    origin, path, query = _URL_PARTS.findall(url)[0]
    target, headers = (path or "/") + query, dict(headers)
    options: CurlOptions = {pycurl.URL: origin, pycurl.CUSTOMREQUEST: method}
    if aws_sigv4:
        target = sigv4.canonicalize_target(aws_sigv4, target)
        headers |= sigv4.build_headers(aws_sigv4, body)
        headers.pop("connection", None)  # A proxy removes it, which would break the signature.
        options |= sigv4.build_options(aws_sigv4, origin, target)
    # Unlike the path in `URL`, this is sent without normalization.
    options[pycurl.REQUEST_TARGET] = target
    if method == "HEAD":
        options[pycurl.NOBODY] = True
    elif body is not None:
        options[pycurl.POSTFIELDS] = body
    for name, option in _UNSIGNED_HEADER_OPTIONS.items():
        if headers.get(name):
            options[option] = headers.pop(name)
    options[pycurl.HTTPHEADER] = _format_headers(headers)
    return options


def _validate_request(method: str, url: str, headers: Mapping[str, str]) -> None:
    if not _TOKEN.fullmatch(method):
        raise ValueError("the method is not an HTTP token")
    if not _URL.fullmatch(url):
        raise ValueError("the URL must be ASCII without spaces; percent-encode its path")
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name):
            raise ValueError("a header name is not an HTTP token")
        if name in ("content-length", "transfer-encoding"):
            raise ValueError(f"the header {name} is set by the broker")
        if not _HEADER_VALUE.fullmatch(value):
            raise ValueError(f"the header {name} must be one line of ASCII")


def _format_headers(headers: Mapping[str, str]) -> list[str]:
    """Return libcurl's header list, where `name;` is an empty header and `name:` omits one."""
    lines = {name: f"{name}:" for name in ("accept", "content-type")}
    for name, value in headers.items():
        lines[name] = f"{name}: {value}" if value.strip() else f"{name};"
    # libcurl resends a request that has `Expect` if the response is 417.
    lines["expect"] = "expect:"
    return list(lines.values())
