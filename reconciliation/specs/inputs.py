"""An action's JSON Schema, and errors that name a field without repeating its value."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import orjson

from broker.core.problems import format_json_pointer

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from referencing._core import Resolver

MAX_ERRORS = 50
# Keywords that the validator does not list, because they only annotate or belong to another.
_ANNOTATION_KEYWORDS = {
    *("$schema", "$id", "$anchor", "$dynamicAnchor", "$defs", "$comment", "definitions"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("then", "else", "minContains", "maxContains", "contentEncoding", "contentMediaType"),
}
# Keywords whose subschemas may declare more members of the same object.
_APPLICATOR_KEYWORDS = {"allOf", "anyOf", "oneOf", "if", "dependentSchemas", "$ref"}


def build_input_error(pointer: str, detail: str) -> dict[str, str]:
    return {"code": "invalid-input", "pointer": pointer, "detail": detail}


class InputSchema:
    """A validator for an action's input. Raises `ValueError` if `schema` is not supported."""

    def __init__(self, schema: dict[str, Any]) -> None:
        from jsonschema import Draft202012Validator, FormatChecker, SchemaError
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012

        from reconciliation.specs.json_schema import FORMATS, Validator

        try:
            # `_check_keywords` validates the patterns, with RE2.
            Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))
        except SchemaError as error:
            location = ".".join(map(str, error.path))
            raise ValueError(f"is not a valid JSON Schema: {location}: {error.message}") from None
        # An empty registry: a `$ref` is never fetched from the network.
        registry: Registry[Any] = Registry()
        resolver = registry.resolver_with_root(DRAFT202012.create_resource(schema))
        known = {*Draft202012Validator.VALIDATORS, *_ANNOTATION_KEYWORDS}
        if {"patternProperties", "unevaluatedProperties"} <= _check_keywords(
            schema, known, resolver
        ):
            # The library would match the patterns with Python's backtracking engine.
            raise ValueError("has patternProperties, so use additionalProperties, not unevaluated")
        self._validator = Validator(schema, registry=registry, format_checker=FORMATS)
        self.declared_schema = schema
        parts = _find_object_schemas(schema, resolver)
        names = {name for part in parts for name in part.get("properties", ())}
        names.update(name for part in parts for name in part.get("required", ()))
        # Empty unless the schema names all the fields that it describes.
        self.declared_fields = set() if any(map(_has_unnamed_fields, parts)) else names

    def is_undeclared_field(self, field: str) -> bool:
        """Return whether the schema declares all its fields, and `field` is not one of them."""
        return bool(self.declared_fields) and field.partition(".")[0] not in self.declared_fields

    def get_declared_type(self, path: Iterable[str]) -> str | None:
        """Return the `type` that `properties` declare for the field at `path`, if it is one."""
        declared = self._get_subschema(path).get("type")
        return declared if isinstance(declared, str) else None

    def has_fixed_type(self, path: Iterable[str]) -> bool:
        """Return whether the field at `path`, and each value declared in it, has one `type`."""
        return _has_fixed_type(self._get_subschema(path))

    def is_undeclared_member(self, path: Sequence[str]) -> bool:
        """Return whether `path` names a member that its nested object's `properties` lack."""
        for depth in range(1, len(path)):
            parent = self._get_subschema(path[:depth])
            names = {*parent.get("properties", ()), *parent.get("required", ())}
            is_open = _has_unnamed_fields(parent) or parent.keys() & _APPLICATOR_KEYWORDS
            if names and not is_open and path[depth] not in names:
                return True
        return False

    def _get_subschema(self, path: Iterable[str]) -> dict[str, Any]:
        schema = self.declared_schema
        for name in path:
            member = schema.get("properties", {}).get(name)
            schema = member if isinstance(member, dict) else {}
        return schema

    def find_errors(self, value: object) -> list[dict[str, str]]:
        """Return up to `MAX_ERRORS` distinct errors in `value`, in the API's format."""
        if not isinstance(value, dict):
            return [build_input_error("/input", "Must be an object.")]
        errors = dict.fromkeys(
            pair
            for error in islice(self._validator.iter_errors(value), MAX_ERRORS)
            for pair in _describe_error(error)
        )
        return [build_input_error(*pair) for pair in islice(errors, MAX_ERRORS)]


def _find_object_schemas(root: dict[str, Any], resolver: Resolver[Any]) -> list[dict[str, Any]]:
    """Return `root`, and every subschema that applies to the same object."""
    schemas = [root]
    for schema in schemas:
        children = [
            *(child for name in ("allOf", "anyOf", "oneOf") for child in schema.get(name, ())),
            *map(schema.get, ("if", "then", "else")),
            *schema.get("dependentSchemas", {}).values(),
            "$ref" in schema and resolver.lookup(schema["$ref"]).contents,
        ]
        schemas.extend(child for child in children if type(child) is dict and child not in schemas)
    return schemas


def _has_fixed_type(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    match schema.get("type"):
        case "array":
            return _has_fixed_type(schema.get("items"))
        case "object":
            members = schema.get("properties", {})
            return bool(members) and all(map(_has_fixed_type, members.values()))
    return isinstance(schema.get("type"), str)


def _has_unnamed_fields(schema: dict[str, Any]) -> bool:
    has_keyword = bool(schema.keys() & {"patternProperties", "$dynamicRef"})
    return has_keyword or isinstance(schema.get("additionalProperties"), dict)


def _check_keywords(schema: Any, known: set[str], resolver: Resolver[Any]) -> set[str]:
    """Return the keywords in use. JSON Schema would ignore a misspelt one, and pass any input."""
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    from reconciliation.specs.json_schema import FORMATS, compile_schema_pattern

    if isinstance(schema, bool):
        return set()
    for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
        compile_schema_pattern(pattern)
    if "format" in schema and schema["format"] not in FORMATS.checkers:
        raise ValueError(
            f"the format {schema['format']} cannot be checked; "
            f"use a pattern, or one of {', '.join(sorted(FORMATS.checkers))}"
        )
    for keyword in schema:
        if keyword not in known and not keyword.startswith("x-"):
            raise ValueError(f"{keyword} is not a keyword of JSON Schema 2020-12")
    if "$ref" in schema:
        try:
            resolver.lookup(schema["$ref"])
        except Unresolvable:
            raise ValueError(f"$ref {schema['$ref']} is not within this schema") from None
    children = DRAFT202012.subresources_of(schema)
    return set(schema).union(*(_check_keywords(child, known, resolver) for child in children))


def _describe_error(error: ValidationError) -> Iterator[tuple[str, str]]:
    pointer = format_json_pointer(["input", *error.absolute_path])
    rule: Any = error.validator_value
    value: Any = error.instance
    if error.validator == "required":
        yield from (
            (pointer + format_json_pointer([name]), "Required.")
            for name in rule
            if name not in value
        )
    elif error.validator == "additionalProperties":
        yield pointer, "Not a field of this action."
    else:
        yield pointer, f"Must satisfy {error.validator}: {orjson.dumps(rule).decode()[:200]}."
