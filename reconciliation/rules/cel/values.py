"""CEL's types as Python values, and how two values compare.

`null`, `bool`, `int`, `double`, `string`, `bytes`, `list` and `map` are Python's own types.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

MAX_INT = 2**63 - 1
MAX_UINT = 2**64 - 1


class EvaluationError(Exception):
    """An expression has no value. The message names types and fields, never a value."""


class IncomparableError(EvaluationError):
    """The operands of an equality test have different types."""


class OperandTypeError(EvaluationError):
    """An operation is not defined for the type of an operand, whatever its value."""


class UInt(int):
    __slots__ = ()


class TypedText(str):
    """The exact text of a value that CEL has no type for, such as a 20-digit number or a UUID.

    It is a `string`, but equal to any other string that `parse` maps to the same value.
    """

    parse: Callable[[str], Any]

    def __new__(cls, text: str, parse: Callable[[str], Any]) -> Self:
        instance = super().__new__(cls, text)
        instance.parse = parse
        return instance


class FormattedNumber(str):
    """The result of `string()` on a number, which has lost trailing zeros such as in `7.50`."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A value that has no exact representation. Only an expression that uses it fails."""

    cause: str


@dataclass(frozen=True, slots=True, order=True)
class Timestamp:
    nanoseconds: int


@dataclass(frozen=True, slots=True, order=True)
class Duration:
    nanoseconds: int


@dataclass(frozen=True, slots=True)
class Type:
    name: str


TYPE_NAMES: dict[type, str] = {
    type(None): "null_type",
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    TypedText: "string",
    FormattedNumber: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Type: "type",
    Timestamp: "timestamp",
    Duration: "duration",
}
_NUMBER_TYPES = (int, UInt, float)
_ORDERED_TYPE_NAMES = ("bool", "string", "bytes", "timestamp", "duration")


def get_type_name(value: object) -> str:
    if isinstance(value, Unreadable):
        raise EvaluationError(value.cause)
    return TYPE_NAMES[type(value)]


def build_overload_error(name: str, *operands: object) -> EvaluationError:
    return OperandTypeError(
        f"{name} is not defined for ({', '.join(map(get_type_name, operands))})"
    )


def check_int(value: int) -> int:
    if -MAX_INT - 1 <= value <= MAX_INT:
        return value
    raise EvaluationError("an int is out of range")


def check_uint(value: int) -> UInt:
    if 0 <= value <= MAX_UINT:
        return UInt(value)
    raise EvaluationError("a uint is out of range")


def is_number(value: object) -> bool:
    """Whether `value` is a JSON number, including one that is held as its digits."""
    return type(value) in _NUMBER_TYPES or (type(value) is TypedText and value.parse is Decimal)


def to_decimal(number: float | str) -> Decimal:
    """Return the decimal that `number` was written as: 19.99, not the nearest binary fraction."""
    return Decimal(repr(number) if isinstance(number, float) else number)


def is_equal(left: Any, right: Any) -> bool:
    """Raises `IncomparableError` if the result depends on values of different types."""
    if type(left) is type(right) and type(left) in (str, int, bool):
        return bool(left == right)
    if is_number(left) and is_number(right):
        left, right = _align_numbers(left, right)
        return bool(left == right)
    left_type, right_type = get_type_name(left), get_type_name(right)
    if left_type != right_type:
        raise IncomparableError(f"{left_type} cannot be compared with {right_type}")
    if left_type == "string":
        return _is_equal_text(left, right)
    if left_type == "list":
        return len(left) == len(right) and _are_all_equal(zip(left, right, strict=True))
    if left_type == "map":
        # To Python, True is the key 1.
        left_keys, right_keys = ({(k, type(k) is bool) for k in side} for side in (left, right))
        return left_keys == right_keys and _are_all_equal((left[k], right[k]) for k in left)
    return bool(left == right)


def _align_numbers(left: Any, right: Any) -> tuple[Any, Any]:
    if isinstance(left, str) or isinstance(right, str):
        return to_decimal(left), to_decimal(right)
    return left, right


def _is_equal_text(left: str, right: str) -> bool:
    typed = left if isinstance(left, TypedText) else right
    if FormattedNumber in (type(left), type(right)) and _differ_in_scale_only(left, right):
        raise IncomparableError("two decimals differ in trailing zeros; compare their minorUnits")
    if left == right or not isinstance(typed, TypedText):
        return left == right
    try:
        return bool(typed.parse(left) == typed.parse(right))
    except ValueError, ArithmeticError:
        raise IncomparableError("a string is not in the format of the other operand") from None


def _differ_in_scale_only(left: str, right: str) -> bool:
    trimmed = {text.rstrip("0").rstrip(".") if "." in text else text for text in (left, right)}
    return left != right and len(trimmed) == 1


def _are_all_equal(pairs: Iterable[tuple[object, object]]) -> bool:
    return not is_true_for_any(lambda pair: not is_equal(*pair), pairs)


def align_for_ordering(operator: str, left: Any, right: Any) -> tuple[Any, Any]:
    """Return the operands as values that Python orders as CEL does."""
    if is_number(left) and is_number(right):
        return _align_numbers(left, right)
    type_name = get_type_name(left)
    if type_name != get_type_name(right) or type_name not in _ORDERED_TYPE_NAMES:
        raise build_overload_error(operator, left, right)
    if isinstance(typed := left if isinstance(left, TypedText) else right, TypedText):
        try:
            return typed.parse(left), typed.parse(right)
        except ValueError, ArithmeticError:
            raise build_overload_error(operator, left, right) from None
    return left, right


def is_true_for_any[T](predicate: Callable[[T], bool], items: Iterable[T]) -> bool:
    """CEL's commutative OR: one true item decides, whatever errors the other items raise."""
    first_error = None
    for item in items:
        try:
            if predicate(item):
                return True
        except EvaluationError as error:
            first_error = first_error or error
    if first_error:
        raise first_error
    return False
