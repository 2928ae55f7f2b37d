"""The templates of a request's headers and body. A value in one can never become syntax."""

import json
import re
from collections.abc import Callable
from email.message import Message
from enum import Enum
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import escape

import orjson
from defusedxml import ElementTree

from reconciliation.plugins import Request
from reconciliation.specs.templates import InvalidInputError, Scalar, Template, format_scalar

FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"
# Servers commonly reject a longer header line.
MAX_HEADER_LENGTH = 8000
# Stands for a field's value when a template is checked at load time.
PLACEHOLDER = "__field__"

_PRINTABLE_ASCII = re.compile(r"[\x20-\x7e]*")
_NON_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# A parser normalizes literal line breaks, and in attributes also tabs.
_XML_ENTITIES = {'"': "&quot;", "'": "&apos;", "\r": "&#13;", "\n": "&#10;", "\t": "&#9;"}


class PagePosition(NamedTuple):
    """The page that a read requests. `cursor` is the value of `next_page` on the previous page."""

    page: int = 1
    cursor: Any = None


FIRST_PAGE = PagePosition()


class BodyFormat(Enum):
    """A syntax that values can be escaped for."""

    JSON = "JSON"
    XML = "XML"
    FORM = "a form"
    TEXT = "plain text"


@cache
def find_body_format(content_type: str) -> BodyFormat | None:
    """Return the syntax of `content_type`, or None if it has no known escaping or is not UTF-8."""
    header = Message()
    header["content-type"] = content_type
    media_type = content_type.partition(";")[0].strip().lower()
    if header.get_content_charset("utf-8") not in ("utf-8", "utf8"):
        return None
    if re.fullmatch(r".+([/+]json|/x-amz-json-[\d.]+)", media_type):
        return BodyFormat.JSON
    if re.fullmatch(r".+[/+]xml", media_type):
        return BodyFormat.XML
    return {FORM_CONTENT_TYPE: BodyFormat.FORM, "text/plain": BodyFormat.TEXT}.get(media_type)


class RequestTemplate(Template):
    """With `is_read`, `{page}` and `{cursor}` are `position_fields`, and not input `fields`."""

    def __init__(self, source: str, *, is_read: bool = False) -> None:
        super().__init__(source)
        self.position_fields = set(self.fields) & set(PagePosition._fields) if is_read else set()
        self.fields = tuple(field for field in self.fields if field not in self.position_fields)
        # For each part, whether its field is between double quotes.
        self._is_quoted: list[bool] = []
        prefix = ""
        for literal, field, _ in self._parts:
            prefix += literal
            self._is_quoted.append(re.sub(r"\\.", "", prefix).count('"') % 2 == 1)
            prefix += PLACEHOLDER if field else ""

    def _render_escaped(
        self,
        request: Request,
        position: PagePosition,
        escape_value: Callable[[Scalar | None, str | None, bool], str],
    ) -> str:
        """`escape_value(value, format_name, is_quoted)` raises `ValueError` to refuse a value."""
        values = self.get_values(request) | {f: getattr(position, f) for f in self.position_fields}
        text = ""
        for (literal, field, format_name), is_quoted in zip(
            self._parts, self._is_quoted, strict=True
        ):
            try:
                text += literal
                text += escape_value(values[field], format_name, is_quoted) if field else ""
            except ValueError as error:
                raise InvalidInputError(field or "", str(error)) from None
        return text


class HeaderTemplate(RequestTemplate):
    """A header's value. `{field:percent}` percent-encodes the field as UTF-8."""

    FORMAT_NAMES = ("percent",)

    def __init__(self, source: str, *, is_read: bool = False) -> None:
        if "${" in source:
            raise ValueError("${NAME} is filled in only in [connections] and in options")
        if not _PRINTABLE_ASCII.fullmatch(source := source.strip()):
            raise ValueError("must be one line of ASCII")
        super().__init__(source, is_read=is_read)

    def build_value(self, request: Request, position: PagePosition) -> str:
        """Return one line of ASCII. Raises `InvalidInputError`."""
        value = self._render_escaped(request, position, _escape_header_value)
        field = self.fields[0] if len(self.fields) == 1 else ""
        if len(value) > MAX_HEADER_LENGTH:
            detail = f"Too long: a header would exceed {MAX_HEADER_LENGTH} bytes."
            raise InvalidInputError(field, detail)
        # The recipient strips the spaces, so a verifier would look for another value.
        if value != value.strip():
            raise InvalidInputError(field, "Must not leave a space at either end of a header.")
        return value


class BodyTemplate(RequestTemplate):
    def validate_syntax(self, content_type: str) -> None:
        """Raise `ValueError` unless each field is where escaping for `content_type` holds."""
        body_format = find_body_format(content_type)
        if body_format is None and (self.fields or self.position_fields):
            raise ValueError(
                f"values cannot be escaped for the content_type {content_type}; use a JSON or XML "
                f"type, {FORM_CONTENT_TYPE} or text/plain, in UTF-8"
            )
        if body_format is BodyFormat.JSON:
            self._validate_json()
        elif body_format is BodyFormat.XML:
            self._validate_xml()

    def build_sample(self, body_format: BodyFormat | None) -> str:
        """Return the body with `PLACEHOLDER` as the value of every field."""
        escape_value = _ESCAPE_FUNCTIONS[body_format or BodyFormat.TEXT]
        return "".join(
            literal + (escape_value(PLACEHOLDER, None, is_quoted) if field else "")
            for (literal, field, _), is_quoted in zip(self._parts, self._is_quoted, strict=True)
        )

    def build_body(self, request: Request, position: PagePosition, content_type: str) -> bytes:
        """Return the body in UTF-8. Raises `InvalidInputError`."""
        escape_value = _ESCAPE_FUNCTIONS[find_body_format(content_type) or BodyFormat.TEXT]
        return self._render_escaped(request, position, escape_value).encode()

    def _validate_json(self) -> None:
        def reject_key_fields(members: list[tuple[str, object]]) -> None:
            if any(PLACEHOLDER in key for key, _ in members):
                raise ValueError("body has a field in a JSON key; put fields only in values")

        try:
            json.loads(self.build_sample(BodyFormat.JSON), object_pairs_hook=reject_key_fields)
        except json.JSONDecodeError as error:
            raise ValueError(f"body is not valid JSON: {error.msg}") from None

    def _validate_xml(self) -> None:
        # Only character data and attribute values turn the reference back into a character.
        fields = [field for _, field, _ in self._parts if field]
        sample = self.build_sample(BodyFormat.XML).replace(PLACEHOLDER, "&#xE000;")
        if re.match(r"<\?xml[^>]*encoding\s*=\s*.(?!utf-8)", sample, re.IGNORECASE | re.ASCII):
            raise ValueError("body is sent in UTF-8, so it must declare no other encoding")
        try:
            root = ElementTree.fromstring(sample)
        except (ElementTree.ParseError, ValueError) as error:
            raise ValueError(f"body is not well-formed XML: {error}") from None
        values = [*root.itertext(), *(v for e in root.iter() for v in e.attrib.values())]
        if "".join(values).count("\ue000") != len(fields):
            raise ValueError(
                "body has a field in CDATA, a comment or a namespace; "
                "put fields only in an element's text or an attribute's value"
            )


def _format_value(value: Scalar | None) -> str:
    return "" if value is None else format_scalar(value)


def _escape_header_value(value: Scalar | None, format_name: str | None, is_quoted: bool) -> str:
    text = _format_value(value)
    if format_name:
        return quote(text, safe="")
    if not _PRINTABLE_ASCII.fullmatch(text):
        raise ValueError("Must be one line of printable ASCII: it is sent in a header.")
    return re.sub(r'["\\]', r"\\\g<0>", text) if is_quoted else text


def _escape_json_value(value: Scalar | None, _format_name: str | None, is_quoted: bool) -> str:
    if is_quoted:
        return orjson.dumps(_format_value(value)).decode()[1:-1]
    return orjson.dumps(value).decode()


def _escape_xml_value(value: Scalar | None, _format_name: str | None, _is_quoted: bool) -> str:
    if _NON_XML_CHARACTER.search(text := _format_value(value)):
        raise ValueError("Must not contain a character that XML cannot hold, such as a control.")
    return escape(text, _XML_ENTITIES)


_ESCAPE_FUNCTIONS: dict[BodyFormat, Callable[[Scalar | None, str | None, bool], str]] = {
    BodyFormat.JSON: _escape_json_value,
    BodyFormat.XML: _escape_xml_value,
    BodyFormat.FORM: lambda value, *_: quote_plus(_format_value(value)),
    BodyFormat.TEXT: lambda value, *_: _format_value(value),
}
