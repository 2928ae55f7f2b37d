"""Templates with `{field}` placeholders, rendered so that a value can never become syntax."""

import re
from collections.abc import Callable
from string import Formatter
from urllib.parse import quote

import orjson

from reconciliation.plugins import Request
from reconciliation.rules.money import MoneyError, format_minor_units

Scalar = str | int | float | bool
BUILT_IN_FIELDS = ("effectId", "organizationId")
PRECONDITION_PREFIX = "precondition."
OUTPUT_PREFIX = "output."
FIELD_PATTERN = r"[\w-]+(\.[\w-]+)*"
_FIELD = re.compile(FIELD_PATTERN)
# The characters that are not escaped in the literal part of a path and its query.
URL_SYNTAX = "/?&=%:@!$'()*+,;[]"
# Servers may reject a longer target (RFC 9110, section 4.1), so its effect might never be read.
MAX_TARGET_LENGTH = 8000


class InvalidInputError(Exception):
    """The input cannot be used. The message never repeats a submitted value."""

    def __init__(self, field: str, detail: str) -> None:
        super().__init__(detail)
        self.pointer = "/input" + "".join(f"/{part}" for part in field.split(".") if part)
        self.detail = detail


class Template:
    # Whether `{amount:currency}` is allowed.
    FORMATS_MONEY = False
    # The names that may follow a field, as in `{title:percent}`.
    FORMAT_NAMES: tuple[str, ...] = ()

    def __init__(self, source: str) -> None:
        self.source = source
        # A literal text, the field that follows it, and its currency field or format name.
        self._parts: list[tuple[str, str | None, str | None]] = []
        try:
            parsed = list(Formatter().parse(source))
        except ValueError:
            raise ValueError("has an unmatched brace; write {{ or }} for a literal one") from None
        for literal, field, currency, conversion in parsed:
            is_money = currency and self.FORMATS_MONEY and _FIELD.fullmatch(currency)
            is_bad_format = currency and not is_money and currency not in self.FORMAT_NAMES
            if field is not None and (is_bad_format or conversion or not _FIELD.fullmatch(field)):
                raise ValueError("braces must hold just a field's name; write {{ for a literal one")
            self._parts.append((literal, field, currency))
        self.fields = tuple(
            name
            for _, field, currency in self._parts
            for name in (field, currency if self.FORMATS_MONEY else None)
            if name
        )

    def get_values(self, request: Request) -> dict[str, Scalar]:
        return {field: _get_field_value(field, request) for field in self.fields}

    def render_sample(self, value: str) -> str:
        """Return the text with `value` for every field."""
        return "".join(literal + (value if field else "") for literal, field, _ in self._parts)

    def render(self, request: Request, convert: Callable[[str], str] = str) -> str:
        """Return the text for `request`, with `convert` applied to each value.

        Raises `InvalidInputError` if a field is missing or is not a scalar.
        """
        return "".join(
            literal + (convert(_format_field(field, currency, request)) if field else "")
            for literal, field, currency in self._parts
        )


class ClaimTemplate(Template):
    """`{amount:currency}` shows a count of minor units as money: 750 and `eur` as `7.50 EUR`."""

    FORMATS_MONEY = True


class PathTemplate(Template):
    """A path and its query. Each value stays within one segment or one query value."""

    def __init__(self, source: str) -> None:
        if not source.startswith("/"):
            raise ValueError("must start with /")
        if "${" in source:
            raise ValueError("${NAME} is filled in only in [connections] and in options")
        super().__init__(source)
        self._quoted_parts = [
            (quote(literal, safe=URL_SYNTAX), field) for literal, field, _ in self._parts
        ]

    def build_target(self, request: Request) -> str:
        """Return the percent-encoded request target. Raises `InvalidInputError`."""
        target = ""
        for literal, field in self._quoted_parts:
            target += literal
            if field:
                value = format_scalar(_get_field_value(field, request))
                if "?" not in target and value in ("", ".", ".."):
                    raise InvalidInputError(
                        field, "Must not be empty or only dots: it is a path segment."
                    )
                target += quote(value, safe="")
                if len(target) > MAX_TARGET_LENGTH:
                    raise InvalidInputError(
                        field, f"Too long: the URL would exceed {MAX_TARGET_LENGTH} bytes."
                    )
        return target


class SqlTemplate(Template):
    """A query in which each placeholder is a bound parameter."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.query = ""
        for literal, field, _ in self._parts:
            self.query += literal.replace("%", "%%")
            if field and _is_inside_quotes(self.query):
                raise ValueError(f"{{{field}}} is sent as a parameter, so it takes no quotes")
            self.query += f"%({field})s" if field else ""


def format_scalar(value: Scalar) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _format_field(field: str, currency_field: str | None, request: Request) -> str:
    value = _get_field_value(field, request)
    if not currency_field:
        return format_scalar(value)
    if type(value) is not int:
        raise InvalidInputError(field, "Must be an integer: it counts a currency's minor units.")
    try:
        return format_minor_units(value, format_scalar(_get_field_value(currency_field, request)))
    except MoneyError:
        raise InvalidInputError(currency_field, "Must be an ISO 4217 currency code.") from None


def _is_inside_quotes(sql: str) -> bool:
    return "'" in re.sub(r"'[^']*'|--[^\n]*|\"[^\"]*\"", "", sql)


def _get_field_value(field: str, request: Request) -> Scalar:
    if field == "effectId":
        return request.effect_id
    if field == "organizationId":
        return request.organization_id
    is_precondition = request.precondition is not None and field.startswith(PRECONDITION_PREFIX)
    value: object = {"precondition": request.precondition} if is_precondition else request.input
    for part in field.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    # A blank `If-Match` could make a conditional request unconditional.
    if value is None or (is_precondition and isinstance(value, str) and not value.strip()):
        raise InvalidInputError(field, "Required.")
    if not isinstance(value, str | int | float):
        raise InvalidInputError(field, "Must be a string, a number or a boolean.")
    return value
