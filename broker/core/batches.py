"""Limits and per-item results of batch writes. A single write is a batch of one item."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from broker.core.problems import Problem

MAX_ITEM_BYTES = 256 * 1024
MAX_BATCH_BYTES = 8 * 1024 * 1024
MAX_BATCH_ITEMS = 1000


class WriteResult(NamedTuple):
    id: str
    text: str
    """The stored record's JSON, as the API returns it."""
    replayed: bool


BatchItemResult = WriteResult | Problem


def process_batch[T](
    bodies: Iterable[object],
    *,
    parse: Callable[[object], T],
    write: Callable[[list[T]], list[BatchItemResult]],
) -> list[BatchItemResult]:
    """Return one result for each of `bodies`, in order.

    `parse` validates a body or raises its `Problem`. `write` is called once, with the valid items.
    """
    items: list[T | Problem] = []
    for body in bodies:
        try:
            items.append(body if isinstance(body, Problem) else parse(body))
        except Problem as problem:
            items.append(problem.with_traceback(None))
    valid_items = [item for item in items if not isinstance(item, Problem)]
    write_results = iter(write(valid_items) if valid_items else ())
    return [item if isinstance(item, Problem) else next(write_results) for item in items]


def make_item_too_large_error() -> Problem:
    return Problem("payload-too-large", "One record may be at most 256 KiB, in a batch too.")


def unwrap_single_result(results: list[BatchItemResult]) -> WriteResult:
    """Return the result of a one-item batch, or raise it if it is a `Problem`."""
    [result] = results
    if isinstance(result, Problem):
        raise result
    return result
