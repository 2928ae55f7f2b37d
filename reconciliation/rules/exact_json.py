"""Parses another system's JSON into the values that rules see, without rounding any of them."""

import json
from collections import Counter
from decimal import Decimal

from broker.core.canonical import is_exact_double
from reconciliation.rules.cel.values import MAX_INT, MAX_UINT, TypedText, UInt, Unreadable

MAX_DEPTH = 64


def parse_json(text: str) -> object:
    """Raises `ValueError` if `text` is not JSON, or nests deeper than `MAX_DEPTH`.

    A member whose key is repeated, or a NaN, is `Unreadable`, so it fails only the rules that
    use it.
    """
    try:
        value = _decoder.decode(text)
    except RecursionError:
        raise ValueError(f"it is nested deeper than {MAX_DEPTH} levels") from None
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return value
    raise ValueError(f"it is nested deeper than {MAX_DEPTH} levels")


def parse_integer(digits: str) -> int | TypedText:
    """Return an `int` or `uint` if the value fits in 64 bits, or else `digits` as `TypedText`."""
    if len(digits) <= len(str(MAX_UINT)) and -MAX_INT - 1 <= (value := int(digits)) <= MAX_UINT:
        return value if value <= MAX_INT else UInt(value)
    return TypedText(digits, Decimal)


def parse_decimal(digits: str) -> float | TypedText:
    """Return a `double` if one represents the value exactly, or else `digits` as `TypedText`."""
    return float(digits) if is_exact_double(digits) else TypedText(digits, Decimal)


def _build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        members |= {key: Unreadable("a key is repeated") for key in members if counts[key] > 1}
    return members


_decoder = json.JSONDecoder(
    object_pairs_hook=_build_object,
    parse_int=parse_integer,
    parse_float=parse_decimal,
    parse_constant=lambda name: Unreadable(f"{name} is not JSON"),
)
