"""CEL's standard functions and arithmetic operators, and `minorUnits`, by operand types."""

import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

from reconciliation.rules import money
from reconciliation.rules.cel import times
from reconciliation.rules.cel.values import (
    TYPE_NAMES,
    Duration,
    EvaluationError,
    FormattedNumber,
    Timestamp,
    Type,
    build_overload_error,
    check_int,
    check_uint,
    get_type_name,
    to_decimal,
)
from reconciliation.rules.patterns import compile_pattern

# Implementations by the type names of their operands, separated by spaces.
Overloads = dict[str, Callable[..., object]]

_INTEGER = re.compile(r"[+-]?[0-9]+")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_DOUBLE = re.compile(rf"{_DECIMAL.pattern}|[+-]?(?:nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_BOOLEANS = dict.fromkeys(("1", "t", "true", "TRUE", "True"), True) | dict.fromkeys(
    ("0", "f", "false", "FALSE", "False"), False
)
_DOUBLE_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}


class RoundingError(EvaluationError):
    """Arithmetic on doubles gave a different result than on their decimal representations."""


def call_overload(name: str, overloads: Overloads, *operands: object) -> object:
    implementation = overloads.get(" ".join(map(get_type_name, operands)))
    if implementation is None:
        raise build_overload_error(name, *operands)
    try:
        return implementation(*operands)
    except ValueError, ArithmeticError, KeyError:
        raise EvaluationError(f"an operand of {name} is invalid or out of range") from None


def check_rounding(name: str, left: object, right: object, result: object) -> None:
    """Raise `RoundingError` for a result such as that of `19.99 * 100.0`, which is under 1999."""
    if not (isinstance(left, float) and isinstance(right, float) and isinstance(result, float)):
        return
    if all(map(math.isfinite, (left, right, result))):
        exact = _DOUBLE_OPERATORS[name](Fraction(repr(left)), Fraction(repr(right)))
        if float(exact) != result:
            raise RoundingError(f"{name} on doubles is inexact; use minorUnits(amount, currency)")


def _require_match(pattern: re.Pattern[str], text: str) -> str:
    """Python's `int` and `float` also accept spaces, underscores and other scripts' digits."""
    if not pattern.fullmatch(text):
        raise ValueError("not a number")
    return text


def _divide_integers(left: int, right: int) -> int:
    """Truncates toward zero, where Python's `//` floors."""
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


def _compute_remainder(left: int, right: int) -> int:
    return left - right * check_int(_divide_integers(left, right))


def _divide_doubles(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _format_double(value: float) -> str:
    return FormattedNumber(f"{to_decimal(value).normalize():f}")


def _convert_to_minor_units(amount: float | str, currency: str | int) -> int:
    if isinstance(amount, str):
        _require_match(_DECIMAL, amount)
    try:
        return check_int(money.to_minor_units(to_decimal(amount), currency))
    except money.MoneyError as error:
        raise EvaluationError(f"minorUnits: {error}") from error


def _build_integer_overloads(function: Callable[[int, int], int]) -> Overloads:
    return {
        "int int": lambda left, right: check_int(function(left, right)),
        "uint uint": lambda left, right: check_uint(function(left, right)),
    }


def _build_conversion_overloads(check_range: Callable[[int], int]) -> Overloads:
    return {
        **dict.fromkeys(("int", "uint"), lambda value: check_range(int(value))),
        "string": lambda text: check_range(int(_require_match(_INTEGER, text))),
    }


def _convert_double_to_int(value: float) -> int:
    """The specification excludes both ends of the range, so also -2^63."""
    check_int(int(abs(value)))
    return int(value)


def _add_times(left: Timestamp | Duration, right: Timestamp | Duration) -> Timestamp:
    return times.build_timestamp(left.nanoseconds + right.nanoseconds)


def _subtract_times(left: Timestamp | Duration, right: Timestamp | Duration) -> Duration:
    return times.build_duration(left.nanoseconds - right.nanoseconds)


def _build_time_field_overloads(name: str) -> Overloads:
    overloads: Overloads = dict.fromkeys(
        ("timestamp", "timestamp string"), partial(times.get_timestamp_field, name)
    )
    if unit := times.DURATION_UNITS.get(name):
        overloads["duration"] = lambda duration: _divide_integers(duration.nanoseconds, unit)
    if name == "getMilliseconds":
        overloads["duration"] = lambda duration: _compute_remainder(
            _divide_integers(duration.nanoseconds, times.SECOND // 1000), 1000
        )
    return overloads


def _negate_int(value: int) -> int:
    return check_int(-value)


def _return_operand(value: object) -> object:
    return value


_UNARY_OPERATORS: dict[str, Overloads] = {
    "negate": {"int": _negate_int, "double": operator.neg},
    "!": {"bool": operator.not_},
}
OPERATORS: dict[str, Overloads] = {
    "+": {
        **_build_integer_overloads(operator.add),
        **{f"{name} {name}": operator.add for name in ("double", "string", "bytes", "list")},
        "timestamp duration": _add_times,
        "duration timestamp": _add_times,
        "duration duration": lambda a, b: times.build_duration(a.nanoseconds + b.nanoseconds),
    },
    "-": {
        **_build_integer_overloads(operator.sub),
        "double double": operator.sub,
        "timestamp duration": lambda a, b: times.build_timestamp(a.nanoseconds - b.nanoseconds),
        "timestamp timestamp": _subtract_times,
        "duration duration": _subtract_times,
    },
    "*": {**_build_integer_overloads(operator.mul), "double double": operator.mul},
    "/": {**_build_integer_overloads(_divide_integers), "double double": _divide_doubles},
    "%": {"int int": _compute_remainder, "uint uint": lambda a, b: check_uint(a % b)},
    **_UNARY_OPERATORS,
}

_INT: Overloads = {
    **_build_conversion_overloads(check_int),
    "double": _convert_double_to_int,
    "timestamp": times.get_unix_seconds,
}
_MINOR_UNITS: Overloads = {
    f"{amount} {currency}": _convert_to_minor_units
    for amount in ("int", "uint", "double", "string")
    for currency in ("string", "int")
}
_SIZE: Overloads = dict.fromkeys(("string", "bytes", "list", "map"), len)
_MATCHES: Overloads = {
    "string string": lambda text, pattern: bool(compile_pattern(pattern).search(text))
}

FUNCTIONS: dict[str, Overloads] = {
    "size": _SIZE,
    "matches": _MATCHES,
    "type": dict.fromkeys(TYPE_NAMES.values(), lambda value: Type(get_type_name(value))),
    "dyn": dict.fromkeys(TYPE_NAMES.values(), _return_operand),
    "bool": {"bool": _return_operand, "string": _BOOLEANS.__getitem__},
    "int": _INT,
    "uint": {
        **_build_conversion_overloads(check_uint),
        "double": lambda value: check_uint(math.floor(value)),
    },
    "double": {
        **dict.fromkeys(("int", "uint", "double"), float),
        "string": lambda text: float(_require_match(_DOUBLE, text)),
    },
    "string": {
        "string": str,
        **dict.fromkeys(("int", "uint"), FormattedNumber),
        "bool": lambda value: str(value).lower(),
        "double": _format_double,
        "bytes": bytes.decode,
        "timestamp": times.format_timestamp,
        "duration": times.format_duration,
    },
    "bytes": {"bytes": _return_operand, "string": str.encode},
    "timestamp": {
        "timestamp": _return_operand,
        "string": times.parse_timestamp,
        "int": lambda seconds: times.build_timestamp(seconds * times.SECOND),
    },
    "duration": {"duration": _return_operand, "string": times.parse_duration},
    "minorUnits": _MINOR_UNITS,
}

METHODS: dict[str, Overloads] = {
    "size": _SIZE,
    "matches": _MATCHES,
    "contains": {"string string": operator.contains},
    "startsWith": {"string string": str.startswith},
    "endsWith": {"string string": str.endswith},
    **{name: _build_time_field_overloads(name) for name in times.TIMESTAMP_FIELDS},
}
