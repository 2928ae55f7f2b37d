"""jsonschema's validator, with the standard's numbers and patterns, and in linear time."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import Any

import rfc8785
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators

from broker.core.timestamps import parse_time
from reconciliation.rules.patterns import compile_pattern

# The library checks other formats only if some further package happens to be installed.
FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])

_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}|\\.", re.DOTALL)
_PATTERN_PART = re.compile(rf"{_ESCAPE.pattern}|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
# What `\s` matches in ECMA-262. In RE2 it is ASCII only.
_WHITESPACE = r"\t-\r\x{FEFF}\p{Z}"


@FORMATS.checks("date-time", raises=ValueError)
def _is_time(value: object) -> bool:
    return not isinstance(value, str) or bool(parse_time(value))


def _validate_multiple_of(
    validator: Any, step: float, value: Any, _: Any
) -> Iterator[ValidationError]:
    """Compare `value` and `step` as decimals: as floats, 19.99 is not a multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("is not a multiple")


def _validate_pattern(
    validator: Any, pattern: str, value: Any, _: Any
) -> Iterator[ValidationError]:
    if validator.is_type(value, "string") and not compile_schema_pattern(pattern).search(value):
        yield ValidationError("does not match")


def _validate_pattern_properties(validator: Any, schemas: Any, value: Any, _: Any) -> Iterator[Any]:
    if validator.is_type(value, "object"):
        for pattern, schema in schemas.items():
            for name in filter(compile_schema_pattern(pattern).search, value):
                yield from validator.descend(value[name], schema, path=name, schema_path=pattern)


def _validate_additional_properties(
    validator: Any, rule: Any, value: Any, schema: Any
) -> Iterator[Any]:
    if not validator.is_type(value, "object"):
        return
    patterns = [compile_schema_pattern(regex) for regex in schema.get("patternProperties", ())]
    for name in value:
        if name in schema.get("properties", ()) or any(regex.search(name) for regex in patterns):
            continue
        if rule is False:
            yield ValidationError("is not declared", path=[name])
        else:
            yield from validator.descend(value[name], rule, path=name)


def _validate_unique_items(
    validator: Any, is_unique: bool, value: Any, _: Any
) -> Iterator[ValidationError]:
    """The library compares every pair of objects, which takes quadratic time."""
    is_checked = is_unique and validator.is_type(value, "array")
    if is_checked and len(set(map(rfc8785.dumps, value))) < len(value):
        yield ValidationError("has equal items")


@cache
def compile_schema_pattern(pattern: str) -> Any:
    """Compile an ECMA-262 pattern for RE2. Raises `ValueError` if RE2 cannot express it."""
    return compile_pattern(_PATTERN_PART.sub(_translate_part, pattern))


def _translate_part(match: re.Match[str]) -> str:
    part = match[0]
    if part.startswith("["):
        return _ESCAPE.sub(lambda escape: _translate_escape(escape[0]), part)
    if part in (r"\s", r"\S"):
        return f"[{_WHITESPACE}]" if part == r"\s" else f"[^{_WHITESPACE}]"
    return r"\z" if part == r"\Z" else _translate_escape(part)


def _translate_escape(escape: str) -> str:
    if escape.startswith(r"\u"):
        return rf"\x{{{escape[2:]}}}"
    return _WHITESPACE if escape == r"\s" else escape


Validator: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "additionalProperties": _validate_additional_properties,
        "multipleOf": _validate_multiple_of,
        "pattern": _validate_pattern,
        "patternProperties": _validate_pattern_properties,
        "uniqueItems": _validate_unique_items,
    },
)
