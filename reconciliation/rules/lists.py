"""The lists in a response body, for a read that spans several pages."""

import re
from collections.abc import Callable, Iterator, Mapping

# Field and header names that indicate a further page, in lower case and with letters only.
_CONTINUATION_NAME = re.compile(
    r"(x|odata)?next(page|records|continuation)?(ur[li]|link|token|cursor|marker|offset|key)?"
    r"|(has)?more(results|items)?|hasnext(page)?|istruncated|continuationtoken|lastevaluatedkey"
)
_LAST_PAGE_NAME = re.compile(r"(is)?last(page)?")
_TOTAL_NAME = re.compile(r"xtotal|xwptotal|odatacount|x?total(count|size|results|items|elements)")
# A bare `total` may be an amount of money, unless the same object has one of these fields.
_OFFSET_NAME = re.compile(r"offset|start(at)?|limit|skip|(per|current)?page|pagesize")


def has_more_items(
    body: object, headers: Mapping[str, str], *, item_count: int, only_totals: bool = False
) -> bool:
    """Return whether a conventional field or header indicates more than `item_count` items.

    With `only_totals`, a marker of a further page does not count.
    """
    for members in (headers, *_find_objects(body)):
        fields = {_normalize_name(key): value for key, value in members.items()}
        if "total" in fields and any(map(_OFFSET_NAME.fullmatch, fields)):
            fields["totalcount"] = fields["total"]
        if only_totals:
            fields = {name: value for name, value in fields.items() if is_total_name(name)}
        if any(_is_continuation_marker(name, value, item_count) for name, value in fields.items()):
            return True
    return False


def has_more_flag(body: object) -> bool:
    """Return whether a conventional field of `body`, such as `hasNextPage`, is `true`."""
    return any(
        value in (True, "true") and _CONTINUATION_NAME.fullmatch(_normalize_name(key))
        for members in _find_objects(body)
        for key, value in members.items()
    )


def is_total_name(name: str) -> bool:
    return bool(_TOTAL_NAME.fullmatch(_normalize_name(name)))


def _normalize_name(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _is_continuation_marker(name: str, value: object, item_count: int) -> bool:
    if _TOTAL_NAME.fullmatch(name):
        return str(value).isdecimal() and float(str(value)) > item_count
    if _LAST_PAGE_NAME.fullmatch(name):
        return value is False or value == "false"
    return bool(_CONTINUATION_NAME.fullmatch(name) and value and value != "false")


def map_lists(body: object, function: Callable[[list[object]], object]) -> object:
    """Return a copy of `body` with `function` applied to each outermost list."""
    if isinstance(body, dict):
        return {key: map_lists(value, function) for key, value in body.items()}
    return function(body) if isinstance(body, list) else body


def find_lists(body: object) -> list[list[object]]:
    """Return each list of `body` that is not inside another list."""
    if isinstance(body, list):
        return [body]
    values = [value for members in _find_objects(body) for value in members.values()]
    return [value for value in values if isinstance(value, list)]


def find_items(body: object) -> list[object]:
    """Return the longest outermost list of `body`."""
    return max(find_lists(body), key=len, default=[])


def compute_item_keys(body: object) -> tuple[int, ...]:
    """Return a hash for each item: of its `id` if it has one, or else of the whole item."""
    items = find_items(body)
    return tuple(hash(repr(i.get("id") or i if isinstance(i, dict) else i)) for i in items)


def _find_objects(value: object) -> Iterator[dict[str, object]]:
    """Yield each object that is not inside a list."""
    if isinstance(value, dict):
        yield value
        for member in value.values():
            if isinstance(member, dict):
                yield from _find_objects(member)
