"""Parses CEL source into a tree of `Node`s. Protocol buffer messages are not supported."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from reconciliation.rules.cel.values import UInt, check_int, check_uint

_GRAMMAR = r"""
    ?start: or_ | or_ "?" or_ ":" start -> conditional
    ?or_: and_ | or_ OR and_ -> binary
    ?and_: relation | and_ AND relation -> binary
    ?relation: sum | relation RELATION sum -> binary
    ?sum: product | sum (PLUS | MINUS) product -> binary
    ?product: unary | product MULTIPLICATION unary -> binary
    ?unary: member | (NOT | MINUS) unary -> unary
    ?member: primary
        | member "." NAME -> select
        | member "." NAME "(" [start ("," start)*] ")" -> method
        | member "[" start "]" -> index
    ?primary: "(" start ")"
        | NAME -> variable
        | NAME "(" [start ("," start)*] ")" -> call
        | "[" [start ("," start)* ","?] "]" -> list_literal
        | "{" [start ":" start ("," start ":" start)* ","?] "}" -> map_literal
        | DOUBLE -> double
        | INTEGER -> integer
        | STRING -> string

    OR: "||"
    AND: "&&"
    RELATION: /<=|>=|==|!=|<|>|in\b/
    PLUS: "+"
    MINUS: "-"
    NOT: "!"
    MULTIPLICATION: /[*\/%]/
    NAME: /[_a-zA-Z][_a-zA-Z0-9]*/
    DOUBLE.2: /[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+/
    INTEGER: /(0x[0-9a-fA-F]+|[0-9]+)[uU]?/
    STRING.2: /[bB]?[rR](\"{3}.*?\"{3}|'{3}.*?'{3}|"[^"\r\n]*"|'[^'\r\n]*')/s
        | /[bB]?(\"{3}(\\.|[^\\])*?\"{3}|'{3}(\\.|[^\\])*?'{3})/s
        | /[bB]?("(?!"")(\\.|[^\\"\r\n])*"|'(?!'')(\\.|[^\\'\r\n])*')/
    COMMENT.2: /\/\/[^\n]*/
    %ignore COMMENT
    %ignore /[ \t\r\n\f]+/
"""
_KEYWORDS = {"true": True, "false": False, "null": None}
_ESCAPE = re.compile(
    r"(\\(?:[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.))", re.DOTALL
)
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))

Kind = Literal["literal", "variable", "select", "operator", "call", "method", "list", "map"]


class Node(NamedTuple):
    """`value` is a literal's value, or the name of the variable, field, operator or function.

    A method's first child is its receiver. A map's children are alternating keys and values.
    """

    kind: Kind
    value: Any
    children: tuple[Node, ...] = ()

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


NULL = Node("literal", None)


def parse_expression(source: str) -> Node:
    """Raises `ValueError`, with the position of a syntax error."""
    try:
        tree: Any = _build_parser().parse(source)
    except UnexpectedInput as error:
        raise ValueError(
            f"is not valid CEL: syntax error at line {error.line}, column {error.column}"
        ) from None
    assert isinstance(tree, Node)
    return tree


@cache
def _build_parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_NodeBuilder(), maybe_placeholders=False)


@v_args(inline=True)
class _NodeBuilder(Transformer[Token, Node]):
    """Lark calls the method that is named after each grammar rule."""

    def conditional(self, *operands: Node) -> Node:
        return Node("operator", "?:", operands)

    def binary(self, left: Node, operator: Token, right: Node) -> Node:
        return Node("operator", str(operator), (left, right))

    def unary(self, operator: Token, operand: Node) -> Node:
        # The smallest int has no positive counterpart, so a sign belongs to its literal.
        if operator == "-" and operand.kind == "literal" and type(operand.value) is int:
            return Node("literal", -operand.value)
        return Node("operator", "negate" if operator == "-" else "!", (operand,))

    def select(self, operand: Node, name: Token) -> Node:
        return Node("select", str(name), (operand,))

    def method(self, receiver: Node, name: Token, *arguments: Node) -> Node:
        return Node("method", str(name), (receiver, *arguments))

    def index(self, *operands: Node) -> Node:
        return Node("operator", "[]", operands)

    def variable(self, name: Token) -> Node:
        return (
            Node("literal", _KEYWORDS[name]) if name in _KEYWORDS else Node("variable", str(name))
        )

    def call(self, name: Token, *arguments: Node) -> Node:
        return Node("call", str(name), arguments)

    def list_literal(self, *items: Node) -> Node:
        return Node("list", None, items)

    def map_literal(self, *keys_and_values: Node) -> Node:
        return Node("map", None, keys_and_values)

    def double(self, token: Token) -> Node:
        return Node("literal", float(token))

    def integer(self, token: Token) -> Node:
        digits = token.rstrip("uU")
        value = int(digits, 16 if "x" in digits else 10)
        return Node("literal", value if digits == token else UInt(value))

    def string(self, token: Token) -> Node:
        return Node("literal", _decode_string(token))


def check_literal(value: object) -> object:
    """Return `value`, or raise `EvaluationError` if it is an integer out of its type's range."""
    if isinstance(value, UInt):
        return check_uint(value)
    return check_int(value) if type(value) is int else value


def _decode_string(token: str) -> str | bytes:
    quoted = token.lstrip("bBrR")
    prefix = token.removesuffix(quoted).lower()
    quote_length = 3 if quoted[:3] in ("'''", '"""') else 1
    text = quoted[quote_length:-quote_length]
    # Text and escape sequences alternate.
    parts = [text] if "r" in prefix else _ESCAPE.split(text)
    if "b" not in prefix:
        return "".join(_decode_escape(part) if i % 2 else part for i, part in enumerate(parts))
    if any(escape[1] in "uU" for escape in parts[1::2]):
        raise ValueError("is not valid CEL: a bytes literal cannot hold \\u")
    return b"".join(
        _decode_escape(part).encode("latin-1") if i % 2 else part.encode()
        for i, part in enumerate(parts)
    )


def _decode_escape(escape: str) -> str:
    code = escape[1:]
    if code in _SIMPLE_ESCAPES:
        return _SIMPLE_ESCAPES[code]
    if len(code) > 1:
        code_point = int(code, 8) if code.isdigit() else int(code[1:], 16)
        if code_point <= 0x10FFFF and not 0xD800 <= code_point <= 0xDFFF:
            return chr(code_point)
    raise ValueError(
        f"is not valid CEL: {escape} is no escape sequence; write \\\\ for a backslash"
    )
