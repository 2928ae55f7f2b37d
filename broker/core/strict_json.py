"""Strict JSON: rejects values that are ambiguous, or that cannot be stored exactly."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NoReturn

from broker.core.canonical import is_exact_double
from broker.core.problems import Problem

MAX_DEPTH = 32
MAX_NUMBER = 2**53 - 1
INVALID_CHARACTERS = re.compile("[\x00\ud800-\udfff]")

JsonPath = tuple[str | int, ...]
JsonError = tuple[JsonPath, str, str]


class _DuplicateKeyObject(dict[str, Any]):
    """An object in which a key occurs twice, so that its value is ambiguous."""


class _RoundedNumber(float):
    """A number that had more digits than a double holds."""


def _make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    return members if len(members) == len(pairs) else _DuplicateKeyObject(members)


def _reject_constant(_name: str) -> NoReturn:
    raise Problem("malformed-json", "NaN and Infinity are not JSON. Send a number, or null.")


def _parse_integer(digits: str) -> int | float:
    # `int` rejects thousands of digits without a location. Infinity is reported with its pointer.
    return int(digits) if len(digits) < 20 else float("inf")


def _parse_exact_decimal(digits: str) -> float:
    return float(digits) if is_exact_double(digits) else _RoundedNumber(digits)


_build_decoder = partial(
    json.JSONDecoder,
    object_pairs_hook=_make_object,
    parse_constant=_reject_constant,
    parse_int=_parse_integer,
)
_decoder, _exact_decoder = _build_decoder(), _build_decoder(parse_float=_parse_exact_decimal)


def loads(body: bytes, *, exact_numbers: bool = False) -> Any:
    """Parse `body`, or raise `malformed-json`. Check the result with `find_json_errors` before use.

    With `exact_numbers`, that check also reports a decimal that had to be rounded to a double.
    """
    try:
        text = body.removeprefix(codecs.BOM_UTF8).decode()
        return (_exact_decoder if exact_numbers else _decoder).decode(text)
    except UnicodeDecodeError as error:
        detail = f"The body is not UTF-8 at byte {error.start}. Save it as UTF-8."
    except json.JSONDecodeError as error:
        detail = f"The body is not JSON: {error.msg} (line {error.lineno}, column {error.colno})."
    except RecursionError:
        raise _make_depth_error() from None
    raise Problem("malformed-json", detail)


def find_json_errors(value: object, path: JsonPath = ()) -> Iterator[JsonError]:
    """Yield the path, code and detail of each value that cannot be kept exactly as sent."""
    members: Iterable[tuple[str | int, object]]
    if isinstance(value, dict):
        if type(value) is _DuplicateKeyObject:
            yield path, "repeated-key", "A key stands twice in this object. Send each key once."
        if not (keys := "".join(value)).isprintable() and INVALID_CHARACTERS.search(keys):
            yield path, "invalid-text", "A key of this object holds NUL or a lone surrogate."
            return
        members = value.items()
    elif isinstance(value, list):
        members = enumerate(value)
    else:
        yield from _find_scalar_errors(value, path)
        return
    if len(path) >= MAX_DEPTH:
        raise _make_depth_error()
    for step, member in members:
        # Most members are printable text, which is always valid and quick to recognize.
        if not (type(member) is str and member.isprintable()):
            yield from find_json_errors(member, (*path, step))


def _find_scalar_errors(value: object, path: JsonPath) -> Iterator[JsonError]:
    if isinstance(value, str) and INVALID_CHARACTERS.search(value):
        yield path, "invalid-text", "Text cannot hold NUL or a lone surrogate."
    elif isinstance(value, int | float) and not abs(value) <= MAX_NUMBER:
        yield path, "number-out-of-range", "Numbers end at ±(2^53−1). Send this one as a string."
    elif isinstance(value, _RoundedNumber):
        yield path, "number-out-of-range", "This number would be rounded. Send it as a string."


def _make_depth_error() -> Problem:
    return Problem("malformed-json", f"The body is nested deeper than {MAX_DEPTH} levels.")
