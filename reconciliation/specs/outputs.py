"""A read's `output`: its validation, and its use in the claim of a `COMMITTED` effect."""

from contextlib import suppress
from dataclasses import replace
from string import Formatter
from typing import Any

import orjson

from reconciliation.plugins import Request
from reconciliation.rules.cel.values import EvaluationError
from reconciliation.rules.claims import TEMPLATE_KEY
from reconciliation.rules.exact_json import MAX_DEPTH
from reconciliation.specs.requests import to_json_value
from reconciliation.specs.templates import OUTPUT_PREFIX, ClaimTemplate, InvalidInputError

MAX_OUTPUT_BYTES = 16 * 1024


def convert_output(value: object) -> dict[str, Any]:
    """Return a copy of `value` as a JSON object. Raises `EvaluationError` if it cannot be one."""
    if not isinstance(value, dict):
        raise EvaluationError("it is not a map")
    try:
        content = orjson.dumps(to_json_value(value))
    except InvalidInputError, TypeError, LookupError, RecursionError:
        raise EvaluationError("a key or a value in it is not valid in JSON") from None
    if len(content) > MAX_OUTPUT_BYTES:
        raise EvaluationError(f"it is over {MAX_OUTPUT_BYTES} bytes as JSON")
    output: dict[str, Any] = orjson.loads(content)
    # A response nests the output, and orjson refuses over 254 levels.
    if _measure_depth(output) > MAX_DEPTH:
        raise EvaluationError(f"it is nested deeper than {MAX_DEPTH} levels")
    return output


def _measure_depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_measure_depth, children), default=0)


def render_input_fields(template: ClaimTemplate, request: Request) -> str:
    """Return the source of `template` with only its `{output.x}` placeholders left to render.

    It is stored at admission, so an edit of the actions file cannot change an effect's claim.
    Raises `InvalidInputError`.
    """
    source = ""
    for literal, field, currency, _ in Formatter().parse(template.source):
        source += _escape_braces(literal)
        if field:
            placeholder = f"{{{field}:{currency}}}" if currency else f"{{{field}}}"
            if any(name.startswith(OUTPUT_PREFIX) for name in (field, currency or "")):
                source += placeholder
            else:
                source += _escape_braces(ClaimTemplate(placeholder).render(request))
    return source


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def build_output_document(
    output: dict[str, Any] | None, claims: dict[str, str], request: Request
) -> str | None:
    """Return the JSON text to store for `output`, or None if there is no `output`.

    It has a `claim` if the effect's `claims` have a template whose placeholders `output` fills.
    """
    if output is None:
        return None
    document: dict[str, object] = {"output": output}
    if source := claims.get(TEMPLATE_KEY):
        with suppress(InvalidInputError):
            fields = replace(request, input=request.input | {"output": output})
            document["claim"] = ClaimTemplate(source).render(fields)
    return orjson.dumps(document).decode()
