"""Explains the value of an expression by the values of its operands."""

import json
from collections.abc import Iterator
from itertools import batched

from reconciliation.rules.cel.compiler import Evaluator, Options, Variables, compile_node, is_macro
from reconciliation.rules.cel.syntax import Node
from reconciliation.rules.cel.values import EvaluationError

_RELATIONS = ("==", "!=", "<", "<=", ">", ">=", "in")
# From the loosest to the tightest.
_PRECEDENCE = (("?:",), ("||",), ("&&",), _RELATIONS, ("+", "-"), ("*", "/", "%"), ("!", "negate"))
_MEMBER_PRECEDENCE = len(_PRECEDENCE)


def explain_node(
    node: Node, options: Options, variables: Variables
) -> Iterator[tuple[str, object]]:
    """Yield the source and the value of each operand that determines the value of `node`.

    The value of an operand that fails is its `EvaluationError`. A macro is explained by the item
    that decided it, or else by its first item.
    """
    operands = node.children
    if is_macro(node):
        yield from _explain_macro(node, options, variables)
    elif _is_path(node):
        value = _evaluate_node(node, options, variables)
        yield format_node(node), value
        if isinstance(value, EvaluationError) and operands:
            yield from explain_node(operands[0], options, variables)
    elif (node.kind, node.value) == ("call", "has"):
        yield format_node(node), _evaluate_node(node, options, variables)
    else:
        for operand in _find_deciding_operands(node, options, variables):
            if _is_computed(operand) and node.value in _RELATIONS:
                yield format_node(operand), _evaluate_node(operand, options, variables)
            yield from explain_node(operand, options, variables)


def _evaluate_node(node: Node, options: Options, variables: Variables) -> object:
    return _call_evaluator(compile_node(node, options), variables)


def _call_evaluator(evaluate: Evaluator, variables: Variables) -> object:
    try:
        return evaluate(variables)
    except EvaluationError as error:
        return error


def _is_path(node: Node) -> bool:
    return node.kind in ("variable", "select") or (node.kind, node.value) == ("operator", "[]")


def _is_computed(node: Node) -> bool:
    return node.kind in ("call", "method", "operator") and not _is_path(node)


def _find_deciding_operands(node: Node, options: Options, variables: Variables) -> list[Node]:
    operands = list(node.children)
    if node.kind != "operator" or node.value not in ("&&", "||", "?:"):
        return operands
    values = [_evaluate_node(operand, options, variables) for operand in operands]
    if node.value == "?:":
        if not isinstance(values[0], bool):
            return operands[:1]
        return [operands[0], operands[1 if values[0] else 2]]
    pairs = list(zip(operands, values, strict=True))
    deciding = [operand for operand, value in pairs if value is (node.value == "||")]
    failing = [operand for operand, value in pairs if not isinstance(value, bool)]
    return deciding[:1] or failing or operands


def _explain_macro(
    node: Node, options: Options, variables: Variables
) -> Iterator[tuple[str, object]]:
    source, variable, body = node.children[:3]
    items = _evaluate_node(source, options, variables)
    if not isinstance(items, list) or not items:
        yield from explain_node(source, options, variables)
        return
    yield f"size({format_node(source)})", len(items)
    evaluate = compile_node(body, options)
    results = [_call_evaluator(evaluate, variables | {variable.value: item}) for item in items]
    deciding = [index for index, result in enumerate(results) if result is (node.value != "all")]
    failing = [index for index, result in enumerate(results) if isinstance(result, Exception)]
    index = (deciding or failing or [0])[0]
    item = Node("operator", "[]", (source, Node("literal", index)))
    yield from explain_node(_substitute_variable(body, variable, item), options, variables)


def _substitute_variable(node: Node, variable: Node, replacement: Node) -> Node:
    """Return `node` with `replacement` for each use of `variable` that no macro rebinds."""
    if node == variable:
        return replacement
    if is_macro(node) and node.children[1] == variable:
        source = _substitute_variable(node.children[0], variable, replacement)
        return node._replace(children=(source, *node.children[1:]))
    return node._replace(
        children=tuple(
            _substitute_variable(child, variable, replacement) for child in node.children
        )
    )


def format_node(node: Node, min_precedence: int = 0) -> str:
    """Return the source of `node`, in parentheses if it binds looser than `min_precedence`."""
    if node.kind != "operator" or node.value == "[]":
        return _format_member(node)
    precedence = next(index for index, names in enumerate(_PRECEDENCE) if node.value in names)
    first = format_node(node.children[0], precedence + (node.value == "?:"))
    others = [format_node(child, precedence + 1) for child in node.children[1:]]
    if node.value == "?:":
        text = f"{first} ? {others[0]} : {others[1]}"
    elif others:
        text = f"{first} {node.value} {others[0]}"
    else:
        text = ("!" if node.value == "!" else "-") + first
    return f"({text})" if precedence < min_precedence else text


def _format_member(node: Node) -> str:
    parts = [format_node(child) for child in node.children]
    match node.kind:
        case "literal":
            is_bytes = isinstance(node.value, bytes)
            return repr(node.value) if is_bytes else json.dumps(node.value, ensure_ascii=False)
        case "variable":
            return str(node.value)
        case "call":
            return f"{node.value}({', '.join(parts)})"
        case "list":
            return f"[{', '.join(parts)}]"
        case "map":
            return "{" + ", ".join(map(": ".join, batched(parts, 2, strict=True))) + "}"
    receiver = format_node(node.children[0], _MEMBER_PRECEDENCE)
    if node.kind == "method":
        return f"{receiver}.{node.value}({', '.join(parts[1:])})"
    return f"{receiver}.{node.value}" if node.kind == "select" else f"{receiver}[{parts[1]}]"
