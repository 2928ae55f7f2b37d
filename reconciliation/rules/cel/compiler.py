"""Compiles a CEL syntax tree into a function of the variables."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, assert_never

from reconciliation.rules.cel import functions
from reconciliation.rules.cel.syntax import NULL, Node, check_literal
from reconciliation.rules.cel.values import (
    TYPE_NAMES,
    EvaluationError,
    IncomparableError,
    OperandTypeError,
    Type,
    align_for_ordering,
    build_overload_error,
    get_type_name,
    is_equal,
    is_true_for_any,
)
from reconciliation.rules.patterns import compile_pattern

Variables = dict[str, Any]
Evaluator = Callable[[Variables], Any]

MACROS = ("all", "exists", "exists_one", "existsOne", "filter", "map")
TYPE_VARIABLES = {
    name: Type(name) for name in TYPE_NAMES.values() if name not in ("timestamp", "duration")
}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_KEY_TYPE_NAMES = ("string", "int", "uint", "bool")


@dataclass(frozen=True, slots=True)
class Options:
    """Where an expression fails although the specification gives it a value."""

    # Values of two types are not unequal but incomparable, and a map is not an empty list.
    strict_types: bool = False
    # With `strict_types`: once `filter` or `exists_one` has a match, it skips other types.
    skips_incomparable_items: bool = False
    # `size` and `in` fail on `{}`, which an API may send instead of an empty list.
    rejects_empty_maps: bool = False
    # Arithmetic on doubles must give the result that it gives on decimals.
    exact_arithmetic: bool = True


def compile_node(node: Node, options: Options) -> Evaluator:
    """Raises `ValueError` or `EvaluationError` for an expression that could never have a value."""
    match node.kind:
        case "literal":
            value = check_literal(node.value)
            return lambda _variables: value
        case "variable":
            return _compile_variable(node.value)
        case "select":
            return _compile_select(compile_node(node.children[0], options), node.value)
        case "list":
            items = _compile_children(node, options)
            return lambda variables: [item(variables) for item in items]
        case "map":
            parts = _compile_children(node, options)
            return lambda variables: _build_map([part(variables) for part in parts])
        case "operator":
            return _compile_operator(node, options)
        case "call" | "method":
            return _compile_macro(node, options) if is_macro(node) else _compile_call(node, options)
        case _:
            assert_never(node.kind)


def is_macro(node: Node) -> bool:
    return node.kind == "method" and node.value in MACROS


def _compile_children(node: Node, options: Options) -> list[Evaluator]:
    return [compile_node(child, options) for child in node.children]


def _compile_variable(name: str) -> Evaluator:
    def get_variable(variables: Variables) -> object:
        if name in variables:
            return variables[name]
        if name in TYPE_VARIABLES:
            return TYPE_VARIABLES[name]
        raise EvaluationError(f"there is no {name}")

    return get_variable


def _compile_select(operand: Evaluator, field: str, *, tests_presence: bool = False) -> Evaluator:
    def select_field(variables: Variables) -> object:
        value = operand(variables)
        if type(value) is not dict:
            raise OperandTypeError(f"{get_type_name(value)} has no field {field}")
        if tests_presence:
            return field in value
        if field not in value:
            raise EvaluationError(f"the field {field} is missing")
        return value[field]

    return select_field


def _build_map(keys_and_values: list[Any]) -> dict[Any, Any]:
    keys = keys_and_values[::2]
    if any(get_type_name(key) not in _KEY_TYPE_NAMES for key in keys) or len(set(keys)) < len(keys):
        raise EvaluationError("a map key is repeated, or is not a string, an integer or a bool")
    return dict(zip(keys, keys_and_values[1::2], strict=True))


def _get_item(container: Any, key: Any) -> object:
    key_type = get_type_name(key)
    if type(container) is list and key_type in ("int", "uint", "double"):
        if 0 <= key < len(container) and key == int(key):
            return container[int(key)]
        raise EvaluationError("a list index is out of range")
    if type(container) is dict and key_type in (*_KEY_TYPE_NAMES, "double"):
        # To Python, True is the key 1.
        if key in container and (key_type == "string" or _has_member(container, key, is_equal)):
            return container[key]
        raise EvaluationError("a map key is missing")
    raise build_overload_error("[]", container, key)


def _compile_call(node: Node, options: Options) -> Evaluator:
    if (node.kind, node.value) == ("call", "has"):
        match node.children:
            case [Node("select", field, [operand])]:
                return _compile_select(compile_node(operand, options), field, tests_presence=True)
        raise ValueError("has() takes one field, as in has(body.id)")
    overloads = (functions.FUNCTIONS if node.kind == "call" else functions.METHODS).get(node.value)
    if overloads is None:
        raise ValueError(f"CEL has no function {node.value}() in this position")
    if all(len(types.split()) != len(node.children) for types in overloads):
        raise ValueError(f"{node.value}() has the wrong number of arguments")
    match node.value, node.children:
        case "matches", [_, Node("literal", str(pattern))]:
            compile_pattern(pattern)
    return _compile_overloaded(node, overloads, options)


def _compile_overloaded(node: Node, overloads: functions.Overloads, options: Options) -> Evaluator:
    name, operands = node.value, _compile_children(node, options)
    if name == "size":
        operands = [_compile_container(node.children[0], options)]
    checks_rounding = options.exact_arithmetic and name in ("+", "-", "*", "/")

    def call_function(variables: Variables) -> object:
        values = [operand(variables) for operand in operands]
        result = functions.call_overload(name, overloads, *values)
        if checks_rounding:
            functions.check_rounding(name, values[0], values[1], result)
        return result

    if all(child.kind == "literal" for child in node.children):
        constant = call_function({})
        return lambda _variables: constant
    return call_function


def _compile_container(node: Node, options: Options) -> Evaluator:
    evaluate = compile_node(node, options)

    def evaluate_container(variables: Variables) -> object:
        if (container := evaluate(variables)) == {}:
            raise EvaluationError("found an empty map; if that is expected, compare it with {}")
        return container

    return evaluate_container if options.rejects_empty_maps else evaluate


def _compile_operator(node: Node, options: Options) -> Evaluator:
    match node.value:
        case "&&" | "||":
            return _compile_logic(node, options)
        case "?:":
            condition = _compile_predicate(node.children[0], options)
            then, otherwise = (compile_node(child, options) for child in node.children[1:])
            return lambda variables: (then if condition(variables) else otherwise)(variables)
        case "==":
            return _compile_equality(*node.children, options=options)
        case "!=":
            equals = _compile_equality(*node.children, options=options)
            return lambda variables: not equals(variables)
        case "in":
            return _compile_membership(*node.children, options=options)
        case "[]":
            container, key = _compile_children(node, options)
            return lambda variables: _get_item(container(variables), key(variables))
        case name if name in _ORDERINGS:
            left, right = _compile_children(node, replace(options, exact_arithmetic=False))
            return lambda variables: _compare_order(name, left(variables), right(variables))
        case "!":
            options = replace(options, skips_incomparable_items=False)
    return _compile_overloaded(node, functions.OPERATORS[node.value], options)


def _compare_order(name: str, left: object, right: object) -> bool:
    return bool(_ORDERINGS[name](*align_for_ordering(name, left, right)))


def _compile_predicate(node: Node, options: Options) -> Callable[[Variables], bool]:
    evaluate = compile_node(node, options)

    def evaluate_bool(variables: Variables) -> bool:
        value = evaluate(variables)
        if type(value) is not bool:
            raise OperandTypeError(f"expected a bool, but found {get_type_name(value)}")
        return value

    return evaluate_bool


def _compile_logic(node: Node, options: Options) -> Evaluator:
    left, right = (_compile_predicate(child, options) for child in node.children)
    decisive = node.value == "||"

    def evaluate_logic(variables: Variables) -> bool:
        try:
            if left(variables) is decisive:
                return decisive
        except EvaluationError:
            if right(variables) is decisive:
                return decisive
            raise
        return right(variables)

    return evaluate_logic


def _is_equal_by_specification(left: object, right: object) -> bool:
    try:
        return is_equal(left, right)
    except IncomparableError:
        return False


def _compile_equality(*operands: Node, options: Options) -> Evaluator:
    left, right = (compile_node(operand, options) for operand in operands)
    is_strict = options.strict_types and NULL not in operands
    equals = is_equal if is_strict else _is_equal_by_specification
    return lambda variables: equals(left(variables), right(variables))


def _compile_membership(*operands: Node, options: Options) -> Evaluator:
    item_node, container_node = operands
    has_null_item = container_node.kind == "list" and NULL in container_node.children
    if has_null_item:
        others = tuple(child for child in container_node.children if child != NULL)
        container_node = container_node._replace(children=others)
    item, container = compile_node(item_node, options), _compile_container(container_node, options)
    is_strict = options.strict_types and item_node != NULL
    equals = is_equal if is_strict else _is_equal_by_specification

    def evaluate_membership(variables: Variables) -> bool:
        value, members = item(variables), container(variables)
        return (has_null_item and value is None) or _has_member(members, value, equals)

    return evaluate_membership


def _has_member(container: Any, item: object, equals: Callable[[object, object], bool]) -> bool:
    is_key_lookup = type(container) is dict and type(item) not in (list, dict)
    if type(container) is not list and not is_key_lookup:
        raise build_overload_error("in", item, container)
    if is_key_lookup and type(item) is str and item in container:
        return True
    return is_true_for_any(lambda member: equals(item, member), container)


def _compile_macro(node: Node, options: Options) -> Evaluator:
    match node.value, node.children:
        case "map", [_, Node("variable", _) as variable, _, transform]:
            filtered = Node("method", "filter", node.children[:3])
            return _compile_macro(Node("method", "map", (filtered, variable, transform)), options)
        case _, [source, Node("variable", name), body]:
            pass
        case _:
            raise ValueError(f"{node.value}() takes a variable and an expression")
    if node.value == "all":
        options = replace(options, skips_incomparable_items=False)
    # A map's keys have no fields, so a body that selects one expects a list, even an empty one.
    selects_field = any(
        child.children[:1] == (Node("variable", name),)
        for child in body.walk()
        if child.kind == "select" or (child.kind, child.value) == ("operator", "[]")
    )
    allowed_types = (list,) if selects_field and options.strict_types else (list, dict)
    evaluate_source, reduce = compile_node(source, options), _compile_reducer(node, body, options)

    def evaluate_macro(variables: Variables) -> object:
        items = evaluate_source(variables)
        if type(items) not in allowed_types:
            raise build_overload_error(node.value, items)
        return reduce(list(items), lambda item: variables | {name: item})

    return evaluate_macro


# Takes a macro's items, and a function that binds its variable to one of them.
_Reducer = Callable[[list[Any], Callable[[Any], Variables]], object]


def _compile_reducer(macro: Node, body: Node, options: Options) -> _Reducer:
    if macro.value == "map":
        transform = compile_node(body, options)
        return lambda items, bind: [transform(bind(item)) for item in items]
    predicate = _compile_predicate(body, options)
    if macro.value == "exists":
        return lambda items, bind: is_true_for_any(predicate, map(bind, items))
    if macro.value == "all":
        return lambda items, bind: not is_true_for_any(lambda v: not predicate(v), map(bind, items))
    lenient_predicate = _compile_predicate(body, Options(exact_arithmetic=False))

    def is_match(variables: Variables, *, has_match: bool) -> bool:
        try:
            return predicate(variables)
        except IncomparableError:
            if has_match and not lenient_predicate(variables):
                return False
            raise

    def filter_items(items: list[Any], bind: Callable[[Any], Variables]) -> object:
        has_match = options.skips_incomparable_items and is_true_for_any(
            predicate, map(bind, items)
        )
        matches = [item for item in items if is_match(bind(item), has_match=has_match)]
        return matches if macro.value == "filter" else len(matches) == 1

    return filter_items
