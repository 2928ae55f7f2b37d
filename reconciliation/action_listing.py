"""The actions that an organization may propose, as `GET /actions` and MCP describe them."""

from functools import lru_cache
from typing import TypedDict

from reconciliation import registry
from reconciliation.actions.catalog import Action
from reconciliation.specs.published_schema import JsonSchema, build_published_schema, embed_schema
from reconciliation.specs.templates import BUILT_IN_FIELDS

__all__ = ["ActionDescription", "embed_schema", "list_actions"]


class ActionDescription(TypedDict):
    name: str
    description: str
    inputSchema: JsonSchema


def list_actions(organization_id: str) -> list[ActionDescription]:
    """Return the actions that name `organization_id`, sorted by name. Do not mutate them."""
    return [
        _describe_action(action)
        for _, action in sorted(registry.get_catalog().actions.items())
        if organization_id in action.spec.organizations
    ]


@lru_cache(maxsize=4096)
def _describe_action(action: Action) -> ActionDescription:
    spec = action.spec
    schema = build_published_schema(
        spec.input.declared_schema,
        fields=_list_template_fields(action),
        subject_fields=spec.subject.fields,
    )
    return {"name": action.name, "description": spec.description, "inputSchema": schema}


def _list_template_fields(action: Action) -> list[str]:
    """Return the input fields without which one of the templates of `action` cannot be rendered."""
    spec = action.spec
    requests = filter(None, [spec.provider, action.verifier.spec, spec.precondition])
    templates = [spec.subject, spec.claims.committed, spec.claims.disproved]
    templates += (template for request in requests for template in request.templates.values())
    other_fields = {*BUILT_IN_FIELDS, *spec.precondition_fields}
    other_fields |= spec.find_output_fields(action.verifier.spec)
    return sorted({field for template in templates for field in template.fields} - other_fields)
