"""DRF parsers. They read a body within its size limit and its tenant's share of memory."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from django.http import HttpRequest
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from broker.core import strict_json
from broker.core.admission_control import BODY_MEMORY, LARGE_WORK, SMALL_WORK, get_ticket
from broker.core.batches import (
    MAX_BATCH_BYTES,
    MAX_BATCH_ITEMS,
    MAX_ITEM_BYTES,
    make_item_too_large_error,
)
from broker.core.compression import decompress_gzip
from broker.core.problems import Problem
from broker.core.schemas import Schema, validate_schema

# A body up to this size costs about as much as any other request, and is not queued.
UNQUEUED_BYTES = 4 * 1024
# However short its text, a parsed value takes about 64 bytes, an array 128 and an object 192.
MAX_BATCH_WEIGHT = 1_000_000
# The ratio in ordinary records. A denser batch is charged by its weight, and not by its size.
BYTES_PER_WEIGHT = 16


class Batch(NamedTuple):
    items: Iterator[object]
    """Not validated yet. An item that is far too large is replaced by its `Problem`."""
    is_large: bool
    """Whether writing it would noticeably delay requests that shared its transaction."""


class _Envelope(Schema):
    items: list[Any]


class StreamingRequest(Request):
    negotiator: Any
    parsers: Any

    @cached_property
    def data(self) -> Any:
        """The parsed body. DRF's property would treat a chunked or empty one as `{}`."""
        return self.negotiator.select_parser(self, self.parsers).parse(self._request)


class JsonOnlyNegotiation(BaseContentNegotiation):
    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        """Return the view's one parser. Raise a problem unless the body is JSON in UTF-8."""
        http_request = request._request
        charset = (http_request.content_params or {}).get("charset", "utf-8").lower()
        if http_request.content_type != "application/json" or charset not in {"utf-8", "utf8"}:
            raise Problem("unsupported-media-type")
        return next(iter(parsers))


class StrictJsonParser(BaseParser):
    """Parses one JSON document. Pass `request.data` to `validate_schema` before any other use."""

    media_type = "application/json"
    exact_numbers = False

    def parse(
        self,
        stream: Any,
        media_type: str | None = None,
        parser_context: Mapping[str, Any] | None = None,
    ) -> Any:
        # An effect's parsed body stays in memory until its provider responds.
        body = read_body(stream, MAX_ITEM_BYTES, memory_factor=8)
        if len(body) > UNQUEUED_BYTES:
            get_ticket().acquire(SMALL_WORK, len(body))
        return strict_json.loads(body, exact_numbers=self.exact_numbers)


class ExactNumberJsonParser(StrictJsonParser):
    """Makes validation reject a decimal that would be rounded to a double."""

    exact_numbers = True


class BatchParser(StrictJsonParser):
    """Parses `{"items": [...]}` into a `Batch`."""

    def parse(self, stream: Any, *_: Any, **__: Any) -> Any:
        body = read_body(stream, MAX_BATCH_BYTES)
        weight = body.count(b",") + 2 * body.count(b"[") + 3 * body.count(b"{")
        if weight > MAX_BATCH_WEIGHT:
            raise Problem("payload-too-large", "The batch holds too many JSON values. Split it.")
        cost = max(len(body), min(BYTES_PER_WEIGHT * weight, MAX_ITEM_BYTES))
        get_ticket().acquire(LARGE_WORK if len(body) > MAX_ITEM_BYTES else SMALL_WORK, cost)
        queue = _extract_items(strict_json.loads(body))
        items = (queue.popleft() for _ in range(len(queue)))  # Each is freed once it is validated.
        return Batch(
            map(_replace_oversized, items) if len(body) > 2 * MAX_ITEM_BYTES else items,
            is_large=len(body) > MAX_ITEM_BYTES // 2 or len(queue) > MAX_BATCH_ITEMS // 5,
        )


def _extract_items(data: object) -> deque[object]:
    """Validate the batch's envelope alone, because each item is accepted or rejected by itself."""
    items: list[object] = []
    if isinstance(data, dict) and isinstance(data.get("items"), list):
        items, data["items"] = data["items"], []
    if len(items) > MAX_BATCH_ITEMS:
        raise Problem("payload-too-large", f"A batch holds at most {MAX_BATCH_ITEMS} items.")
    validate_schema(_Envelope, data)
    return deque(items)


def _replace_oversized(item: object) -> object:
    """Validation takes many times an item's size, so it must not see one far past the limit."""
    text = json.dumps(item, separators=(",", ":"))  # As ASCII, it takes a quarter of the memory.
    character_count = len(text) - 5 * text.count("\\u")
    return make_item_too_large_error() if character_count > 2 * MAX_ITEM_BYTES else item


def read_body(request: HttpRequest, limit: int, *, memory_factor: int = 1) -> bytes:
    """Return the decoded body. Wait until the tenant's share of `BODY_MEMORY` allows it.

    `limit` applies before and after decoding. `memory_factor` times its size stays reserved.
    """
    encoding = request.META.get("HTTP_CONTENT_ENCODING", "").strip().lower()
    is_gzip = encoding in {"gzip", "x-gzip"}
    if not is_gzip and encoding not in {"", "identity"}:
        raise Problem("unsupported-media-type", "Content-Encoding must be gzip, or absent.")
    length = int(request.META.get("CONTENT_LENGTH") or 0)
    _check_size(length, limit)
    # Django reads a chunked body as empty, so take it from the server's own stream.
    is_chunked = not length and request.META.get("wsgi.input_terminated")
    stream = request.META["wsgi.input"] if is_chunked else request
    body: bytes = b"" if length > UNQUEUED_BYTES else stream.read(UNQUEUED_BYTES + 1)
    if max(length, len(body)) <= UNQUEUED_BYTES and not is_gzip:
        return body
    ticket = get_ticket()
    max_size = limit if is_chunked or is_gzip else length
    ticket.acquire(BODY_MEMORY, memory_factor * max_size)
    body += stream.read(limit + 1 - len(body))
    _check_size(len(body), limit)
    body = _decompress(body, limit) if is_gzip else body
    ticket.resize(BODY_MEMORY, memory_factor * len(body))
    return body


def _decompress(body: bytes, limit: int) -> bytes:
    decoded, is_complete = decompress_gzip(body, limit + 1)
    _check_size(len(decoded), limit)
    if not is_complete:
        detail = "Content-Encoding is gzip, but the body is not one complete gzip member."
        raise Problem("malformed-json", detail)
    return decoded


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Problem("payload-too-large", f"This body may be at most {limit // 1024} KiB.")
