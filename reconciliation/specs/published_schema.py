"""An action's input schema as callers get it: self-contained, and with the templates' demands.

The broker also refuses an input that lacks a field of a template, whatever the schema requires. A
caller that trusted the declared schema alone would send such inputs.
"""

from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from referencing._core import Resolver

JsonSchema = dict[str, Any]

DIALECT = "https://json-schema.org/draft/2020-12/schema"
_SCALAR_TYPES = ("string", "number", "integer", "boolean")


def build_published_schema(
    declared: JsonSchema, *, fields: Iterable[str], subject_fields: Collection[str]
) -> JsonSchema:
    """Return a copy of `declared` for an object with a scalar at each dotted path in `fields`.

    The `subject_fields` must not be blank either. Every `$ref` is a JSON Pointer from the root.
    """
    schema = embed_schema(declared, "")
    references = [part["$ref"] for part, _ in _iter_subschemas(schema) if "$ref" in part]
    if not all(target.startswith(("#/$defs/", "#/definitions/")) for target in references):
        # A restriction that is added in place would also apply wherever that place is referenced.
        schema = {"$ref": "#/$defs/input", "$defs": {"input": embed_schema(schema, "/$defs/input")}}
    _restrict_type(schema, ["object"])
    for field in fields:
        member = schema
        for name in field.split("."):
            member = _require_member(member, name)
        _restrict_type(member, _SCALAR_TYPES)
        if field in subject_fields and _may_be_blank(member):
            _add_keyword(member, "pattern", r"\S")
    return {"$schema": DIALECT} | schema


def embed_schema(schema: JsonSchema, pointer: str = "/properties/input") -> JsonSchema:
    """Return a copy of `schema` that means the same at the JSON `pointer` of another schema.

    Ids and anchors are replaced by pointers, which are all that many consumers resolve.
    """
    schema = deepcopy(schema)
    pointers = dict(_iter_pointers(schema, pointer))
    targets = [
        (part, resolver.lookup(part[keyword]).contents)
        for part, resolver in _iter_subschemas(schema)
        for keyword in ("$ref", "$dynamicRef")
        if keyword in part
    ]
    for part, _ in list(_iter_subschemas(schema)):
        for keyword in ("$schema", "$id", "$anchor", "$dynamicAnchor", "$ref", "$dynamicRef"):
            part.pop(keyword, None)
    for part, target in targets:
        if isinstance(target, dict):
            _add_keyword(part, "$ref", "#" + quote(pointers[id(target)], safe="/$"))
        elif not target:
            _add_keyword(part, "not", {})
    return schema


def _iter_subschemas(
    schema: JsonSchema, resolver: Resolver[Any] | None = None
) -> Iterator[tuple[JsonSchema, Resolver[Any]]]:
    """Yield `schema` and each object among its subschemas, with the resolver of its `$ref`."""
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    resource = DRAFT202012.create_resource(schema)
    registry: Registry[Any] = Registry()
    resolver = (
        resolver.in_subresource(resource) if resolver else registry.resolver_with_root(resource)
    )
    yield schema, resolver
    for child in DRAFT202012.subresources_of(schema):
        if isinstance(child, dict):
            yield from _iter_subschemas(child, resolver)


def _iter_pointers(value: object, pointer: str) -> Iterator[tuple[int, str]]:
    """Yield the `id()` and the JSON Pointer of each container in `value`, which is at `pointer`."""
    if isinstance(value, dict | list):
        yield id(value), pointer
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            segment = str(key).replace("~", "~0").replace("/", "~1")
            yield from _iter_pointers(child, f"{pointer}/{segment}")


def _add_keyword(schema: JsonSchema, keyword: str, value: object) -> None:
    """Make `schema` also require `keyword`, keeping any value that it has for it."""
    if keyword in schema:
        schema.setdefault("allOf", []).append({keyword: value})
    else:
        schema[keyword] = value


def _restrict_type(schema: JsonSchema, allowed: Collection[str]) -> None:
    declared = schema.get("type", [name for name in allowed if name != "integer"])
    names = [declared] if isinstance(declared, str) else declared
    if common := [name for name in names if name in allowed]:
        schema["type"] = common if len(common) > 1 else common[0]
    else:
        _add_keyword(schema, "type", list(allowed))


def _require_member(schema: JsonSchema, name: str) -> JsonSchema:
    """Make `schema` require an object with the member `name`, and return that member's schema."""
    _restrict_type(schema, ["object"])
    if name not in schema.setdefault("required", []):
        schema["required"].append(name)
    member = schema.get("properties", {}).get(name)
    if not isinstance(member, dict):
        # A new entry in `properties` would exempt the member from `additionalProperties`.
        member = {}
        schema.setdefault("allOf", []).append({"properties": {name: member}})
    return member


def _may_be_blank(schema: JsonSchema) -> bool:
    from reconciliation.specs.json_schema import Validator

    own = {key: schema[key] for key in ("type", "enum", "const", "pattern") if key in schema}
    blanks = (" " * length for length in (0, 1, schema.get("minLength", 0)))
    return "format" not in schema and any(map(Validator(own).is_valid, blanks))
