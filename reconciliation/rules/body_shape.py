"""The structure that a read's rules expect of `body`, inferred from how they use it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from reconciliation.rules.cel.compiler import is_macro
from reconciliation.rules.cel.syntax import Node


@dataclass(slots=True, eq=False)
class Shape:
    """The `fields` that the rules select from a value, or from its items if it `is_list`."""

    fields: dict[str, Shape] = field(default_factory=dict)
    is_list: bool = False


# The shapes that an expression may yield. The flag is set for one item of the shape.
_Uses = set[tuple[Shape, bool]]


def infer_shape(trees: Iterable[Node], variable: str = "body") -> Shape:
    """Return the shape of `variable` in the expressions `trees`."""
    root, tracer = Shape(), _Tracer()
    for tree in trees:
        tracer.trace(tree, {variable: {(root, True)}})
    # `'name' in value` tests a field if the rules also select it, and otherwise searches a list.
    for name, uses in tracer.membership_tests:
        for shape, is_item in uses:
            if is_item or name in shape.fields or name.startswith("@"):
                shape.fields.setdefault(name, Shape())
            else:
                shape.is_list = True
    return root


def restore_omitted_lists(value: object, shape: Shape, *, includes_leaves: bool) -> object:
    """Return `value` with `[]` for each list of `shape` that it omits, or has as null.

    With `includes_leaves`, so is an omitted field from which the rules select nothing, since they
    may test a list with `has` alone.
    """
    if not isinstance(value, dict):
        return value
    restored = dict(value)
    for name, child in shape.fields.items():
        if (member := value.get(name)) is not None:
            restored[name] = restore_omitted_lists(member, child, includes_leaves=includes_leaves)
        elif child.is_list or (includes_leaves and not child.fields and name not in value):
            restored[name] = []
        elif members := restore_omitted_lists({}, child, includes_leaves=includes_leaves):
            restored[name] = members
    return restored


class _Tracer:
    def __init__(self) -> None:
        self.membership_tests: list[tuple[str, _Uses]] = []

    def trace(self, node: Node, scope: dict[str, _Uses]) -> _Uses:
        """Record how `node` uses the variables in `scope`, and return what it may yield."""
        match node:
            case Node("variable", name):
                return scope.get(name, set())
            case Node("select", name, [operand]) | Node(
                "operator", "[]", [operand, Node("literal", str(name))]
            ):
                parents = self.trace(operand, scope)
                return {(shape.fields.setdefault(name, Shape()), False) for shape, _ in parents}
            case Node("operator", "in", [Node("literal", str(name)), container]):
                self.membership_tests.append((name, self.trace(container, scope)))
                return set()
            case Node("literal"):
                return set()
            case _ if is_macro(node):
                return self._trace_macro(node, scope)
        operands = [self.trace(child, scope) for child in node.children]
        match node.value:
            case "[]" | "size":
                return _mark_as_list(operands[0])
            case "in":
                return _mark_as_list(operands[1])
            case "?:" | "+" | "dyn" | None:
                return set().union(*operands)
        return set()

    def _trace_macro(self, node: Node, scope: dict[str, _Uses]) -> _Uses:
        source, variable, *bodies = node.children
        items = _mark_as_list(self.trace(source, scope))
        results = [self.trace(body, scope | {variable.value: items}) for body in bodies]
        return results[-1] if node.value == "map" else items


def _mark_as_list(uses: _Uses) -> _Uses:
    """Mark each of `uses` as a list, unless it is an item already, and return their items."""
    for shape, is_item in uses:
        shape.is_list |= not is_item
    return {(shape, True) for shape, _ in uses}
