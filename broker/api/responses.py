"""HTTP responses. Records are served as their stored text, so no renderer serializes them."""

import io
from collections.abc import Iterable

import orjson
from django.http import HttpResponse

from broker.core.batches import BatchItemResult
from broker.core.problems import Problem


def build_raw_json_response(json_text: str | bytes, *, status: int = 200) -> HttpResponse:
    return HttpResponse(json_text, status=status, content_type="application/json", charset="utf-8")


def build_json_response(data: object, *, status: int = 200) -> HttpResponse:
    return build_raw_json_response(orjson.dumps(data), status=status)


def build_write_response(json_text: str | bytes, *, location: str, replayed: bool) -> HttpResponse:
    """Return 201 for a first write, or 200 with `Idempotent-Replayed` for its replay."""
    response = build_raw_json_response(json_text, status=200 if replayed else 201)
    response["Location"] = location
    if replayed:
        response["Idempotent-Replayed"] = "true"
    return response


def build_list_response(json_texts: Iterable[str], *, next_cursor: str | None) -> HttpResponse:
    items = (text.encode() for text in json_texts)
    return _build_items_response(items, b',"next":' + orjson.dumps(next_cursor))


def _build_items_response(items: Iterable[bytes], other_members: bytes = b"") -> HttpResponse:
    """Write `items` into one buffer. `join` would retain them all, and double the memory."""
    buffer, separator = io.BytesIO(), b""
    buffer.write(b'{"items":[')
    for item in items:
        buffer.write(separator + item)
        separator = b","
    buffer.write(b"]%b}" % other_members)
    return build_raw_json_response(buffer.getvalue())


class ProblemResponse(HttpResponse):
    code: str


def build_problem_response(problem: Problem) -> HttpResponse:
    response = ProblemResponse(
        orjson.dumps(problem.to_json()),
        status=problem.status,
        content_type="application/problem+json",
    )
    response.code = problem.code
    if problem.status in {429, 503}:
        response["Retry-After"] = problem.retry_after
    elif problem.status == 401:
        response["WWW-Authenticate"] = "Bearer"
    return response


def build_batch_response(results: Iterable[BatchItemResult], *, member: str) -> HttpResponse:
    return _build_items_response(
        orjson.dumps(_serialize_batch_item(result, member)) for result in results
    )


def _serialize_batch_item(result: BatchItemResult, member: str) -> dict[str, object]:
    if isinstance(result, Problem):
        return {"status": result.status, "problem": result.to_json()}
    return {"status": 200 if result.replayed else 201, member: orjson.Fragment(result.text)}
