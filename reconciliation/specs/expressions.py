"""The CEL expressions of the actions file, compiled and checked when the file is loaded."""

from collections.abc import Collection, Iterator
from typing import Any

from reconciliation.rules.cel.compiler import TYPE_VARIABLES, Options, compile_node, is_macro
from reconciliation.rules.cel.syntax import Node, parse_expression
from reconciliation.rules.cel.values import EvaluationError

REQUEST_VARIABLES = ("input", "effectId", "organizationId", "onBehalfOf")

# A variable's name, followed by the fields that are selected from it.
Path = tuple[str, ...]


class Expression:
    """Raises `ValueError` if `source` is not valid CEL, or can only fail or mislead."""

    def __init__(self, source: str, options: Options) -> None:
        self.source = source
        self.options = options
        self.tree = tree = parse_expression(source)
        _reject_truncated_products(tree)
        try:
            self._evaluate = compile_node(tree, options)
        except EvaluationError as error:
            raise ValueError(f"always fails: {error}") from None
        paths = set(_find_paths(tree, bound=frozenset(TYPE_VARIABLES)))
        self.variables = {path[0] for path in paths}
        # An empty path denotes the whole input.
        self.input_paths = _filter_input_paths(paths)
        self.precondition_paths = {path[1:] for path in paths if path[0] == "precondition"}
        optional_paths = _find_argument_paths(tree, "has")
        self.input_fields = {path[0] for path in self.input_paths if path} - {
            path[0] for path in optional_paths
        }
        self.money_paths = _find_argument_paths(tree, "minorUnits")

    def find_unknown_variables(self, known: Collection[str]) -> list[str]:
        return sorted(self.variables - {*known, *REQUEST_VARIABLES})

    def evaluate(self, variables: dict[str, Any]) -> object:
        """Raises `EvaluationError`."""
        return self._evaluate(variables)


class OutputExpression(Expression):
    """An expression that yields a map. `keys` is None unless it is a literal with literal keys."""

    def __init__(self, source: str, options: Options) -> None:
        super().__init__(source, options)
        tree = self.tree
        if tree.kind in ("literal", "list"):
            raise ValueError("must yield a map, as in \"{'number': body.number}\"")
        keys = tree.children[::2]
        has_literal_keys = tree.kind == "map" and all(key.kind == "literal" for key in keys)
        if has_literal_keys and not all(isinstance(key.value, str) for key in keys):
            raise ValueError("must have strings as its keys")
        self.keys = {key.value for key in keys} if has_literal_keys else None


def _get_path(node: Node) -> Path | None:
    match node:
        case Node("variable", name):
            return (name,)
        case Node("select", field, [operand]) | Node(
            "operator", "[]", [operand, Node("literal", str(field))]
        ):
            path = _get_path(operand)
            return path and (*path, field)
    return None


def _find_paths(node: Node, bound: frozenset[str]) -> Iterator[Path]:
    """Yield the longest path at each use of a variable that is not in `bound`."""
    if path := _get_path(node):
        if path[0] not in bound:
            yield path
        return
    children = node.children
    if is_macro(node):
        yield from _find_paths(children[0], bound)
        bound, children = bound | {children[1].value}, children[2:]
    for child in children:
        yield from _find_paths(child, bound)


def _filter_input_paths(paths: Collection[Path | None]) -> set[Path]:
    return {path[1:] for path in paths if path and path[0] == "input"}


def _find_argument_paths(tree: Node, function: str) -> set[Path]:
    calls = (node for node in tree.walk() if (node.kind, node.value) == ("call", function))
    paths = [_get_path(argument) for call in calls for argument in call.children]
    return _filter_input_paths(paths) - {()}


def _reject_truncated_products(tree: Node) -> None:
    """By the specification, `int(19.99 * 100.0)` is 1998."""
    for node in tree.walk():
        match node:
            case Node("call", "int" | "uint", [Node("operator", "*", factors)]) if any(
                isinstance(factor.value, float) for factor in factors
            ):
                raise ValueError(
                    f"{node.value}() truncates a product of doubles, so 19.99 * 100.0 would become "
                    "1998; use minorUnits(amount, currency)"
                )
