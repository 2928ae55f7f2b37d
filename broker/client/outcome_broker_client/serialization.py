"""JSON bodies, query strings and path segments, encoded without changing a value."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlencode
from uuid import UUID

MAX_EXACT_INTEGER = 2**53 - 1


def encode_json(document: object) -> bytes:
    """Return `document` as UTF-8 JSON. It may contain `Decimal`, aware `datetime` and `UUID`.

    Raises `ValueError` or `TypeError` with the JSON Pointer of a value that has no exact form.
    """
    try:
        text = _encoder.encode(document)
    except (TypeError, ValueError):
        _raise_at_pointer(document, "", set())
        raise
    # A lone surrogate becomes its JSON escape, so the broker can name the field that has it.
    return text.encode(errors="backslashreplace")


def decode_json(content: bytes) -> Any:
    """Parse `content`. A number with a fraction or an exponent becomes a `Decimal`."""
    return _decoder.decode(content.decode())


def encode_query(parameters: Mapping[str, object]) -> str:
    """Return the query string of the `parameters` that are not None. A list is comma-separated."""
    pairs = []
    for name, value in parameters.items():
        try:
            if value is not None:
                pairs.append((name, _format_parameter(value)))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
    return urlencode(pairs)


def encode_id(resource_id: str | UUID) -> str:
    """Return `resource_id` as one path segment. Raises `ValueError` if it cannot be one.

    A server decodes `%2F` before routing, and a URL parser resolves dots, so either would address
    another resource.
    """
    if not isinstance(resource_id, str | UUID):
        raise TypeError(f"An id must be a str or a UUID, not {type(resource_id).__name__}.")
    text = str(resource_id)
    if "/" in text or not text.strip("."):
        raise ValueError(f"{text!r} is not an id. Pass the `id` that the broker returned.")
    return quote(text, safe="")


def _format_parameter(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return ",".join(map(_format_parameter, value))
    return str(value if isinstance(value, int) else _convert_value(value))


def _convert_value(value: object) -> object:
    if isinstance(value, Decimal):
        return _convert_decimal(value)
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError("The datetime has no time zone. Set its tzinfo.")
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A value of type {type(value).__name__} has no JSON form.")


def _convert_decimal(value: Decimal) -> int | float:
    """The broker stores numbers as doubles, so accept only a `value` that one prints exactly."""
    if value.is_finite() and value.copy_abs() <= MAX_EXACT_INTEGER:
        if value == value.to_integral_value():
            return int(value)
        if Decimal(repr(float(value))) == value:
            return float(value)
    raise ValueError("The Decimal has no exact form as a JSON double. Send it as a string.")


def _raise_at_pointer(value: object, pointer: str, ancestors: set[int]) -> None:
    """Raise the error of the first value under `pointer` that cannot be encoded, if any."""
    if isinstance(value, Mapping | list | tuple):
        if id(value) in ancestors:
            raise ValueError(f"{pointer}: The value contains itself.") from None
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            segment = str(key).replace("~", "~0").replace("/", "~1")
            _raise_at_pointer(member, f"{pointer}/{segment}", ancestors | {id(value)})
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{pointer}: NaN and infinity have no JSON form.") from None
    elif not isinstance(value, str | int | float | None):
        try:
            _convert_value(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{pointer}: {error}") from None


_encoder = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert_value
)
_decoder = json.JSONDecoder(parse_float=Decimal)
