"""The URLs at which providers take writes, so that a response cannot lead a read to one."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import re2

from reconciliation.rules.patterns import compile_pattern
from reconciliation.specs.schema import FileSpec

# Marks a template's field in its rendered text.
_FIELD_MARKER = "\0"


class ProviderEndpoint:
    """The `method` of a provider, and the URLs that its `url_sample` stands for.

    The host is ignored, because two connections may reach one server under different names.
    """

    def __init__(self, method: str, url_sample: str) -> None:
        self.method = method
        path, parameters = _split_url(url_sample)
        self._path = _compile_pattern(path, "[^/]*")
        self._parameters = [(name, _compile_pattern(value, ".*")) for name, value in parameters]

    def is_introduced_by(self, url: str, *, first_url: str) -> bool:
        """Return whether `url` is this endpoint, unless `first_url` is too, with the same path.

        The operator declared `first_url` as a read, as with the one URL of a GraphQL server.
        """
        return self._matches_url(url) and not (
            self._matches_url(first_url) and _split_url(url)[0] == _split_url(first_url)[0]
        )

    def _matches_url(self, url: str) -> bool:
        path, parameters = _split_url(url)
        return bool(self._path.fullmatch(path)) and all(
            any(name == key and pattern.fullmatch(value) for key, value in parameters)
            for name, pattern in self._parameters
        )


def iter_provider_endpoints(file: FileSpec) -> Iterator[ProviderEndpoint]:
    """Yield the endpoint of each HTTP provider in `file`."""
    for action in file.actions.values():
        provider = action.provider
        if provider.path and provider.connection:
            url = file.connections[provider.connection].url
            yield ProviderEndpoint(
                provider.method, url + provider.path.render_sample(_FIELD_MARKER)
            )


def _split_url(url: str) -> tuple[str, list[tuple[str, str]]]:
    """Return the decoded path, with any slash inside a segment still encoded, and the query."""
    parts = urlsplit(url)
    segments = (unquote(segment).replace("/", "%2F") for segment in parts.path.split("/"))
    return "/".join(filter(None, segments)), parse_qsl(parts.query, keep_blank_values=True)


def _compile_pattern(sample: str, wildcard: str) -> Any:
    """Return a linear-time pattern for `sample`, with `wildcard` for each field."""
    literals = map(re2.escape, sample.split(_FIELD_MARKER))
    return compile_pattern("(?is)" + wildcard.join(literals))
