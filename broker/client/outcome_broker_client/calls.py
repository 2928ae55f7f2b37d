"""The kinds of call that the operations are made of: reads, lists, writes, batches and dry runs."""

import math
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

import httpx

from outcome_broker_client.flows import Flow, Page
from outcome_broker_client.responses import read_dry_run, read_json, read_list
from outcome_broker_client.serialization import encode_json, encode_query
from outcome_broker_client.session import Call, Safety, Session

MAX_WAIT_SECONDS = 60

read_text: Callable[[httpx.Response], str] = attrgetter("text")


def get_write_safety(*bodies: object) -> Safety:
    """A write may be resent only if each of its `bodies` has a `deduplicationKey`."""
    is_keyed = all(isinstance(body, Mapping) and body.get("deduplicationKey") for body in bodies)
    return Safety.IDEMPOTENT_WRITE if is_keyed else Safety.UNSAFE_WRITE


class Calls:
    """The base of `Operations`. `options` are always fields of `Call`."""

    _session: Session

    def _get(
        self, path: str, query: Mapping[str, object] | None = None, **options: Any
    ) -> Flow[Any]:
        query_string = encode_query(query or {})
        return self._call("GET", f"{path}?{query_string}" if query_string else path, **options)

    def _get_page(
        self, path: str, query: Mapping[str, object], parse: Callable[..., Any] = read_list
    ) -> Flow[Page[Any]]:
        page = yield from self._get(path, query, parse=parse)
        if page["next"] is None:  # A short or empty page is not the end.
            return Page(page["items"], None)
        return Page(page["items"], self._get_page(path, {**query, "after": page["next"]}, parse))

    def _post(
        self, path: str, body: object, safety: Safety | None = None, **options: Any
    ) -> Flow[Any]:
        safety = safety or get_write_safety(body)
        return self._call("POST", path, safety=safety, content=encode_json(body), **options)

    def _post_batch(self, path: str, items: Iterable[object]) -> Flow[Any]:
        if not (bodies := list(items)):
            return []
        safety = get_write_safety(*bodies)
        return (yield from self._post(path, {"items": bodies}, safety, parse=read_list))["items"]

    def _post_dry_run(self, path: str, body: object) -> Flow[Any]:
        return self._post(f"{path}?dryRun=true", body, Safety.READ, parse=read_dry_run)

    def _post_batch_dry_run(self, path: str, items: Iterable[object]) -> Flow[Any]:
        if not (bodies := list(items)):
            return []
        return (yield from self._post_dry_run(path, {"items": bodies}))["items"]

    def _call(
        self,
        method: str,
        target: str,
        *,
        wait: float = 0,
        parse: Callable[[httpx.Response], Any] = read_json,
        **options: Any,
    ) -> Flow[Any]:
        if not 0 <= wait <= MAX_WAIT_SECONDS:
            raise ValueError(f"wait must be from 0 to {MAX_WAIT_SECONDS} seconds, not {wait}.")
        if seconds := math.ceil(wait):
            options["headers"] = {"Prefer": f"wait={seconds}"}
        return self._session.execute_call(
            Call(method, target, wait=seconds, parse=parse, **options)
        )
