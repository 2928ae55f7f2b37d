"""Formats a page of a verifier's read as an entry of its `examples`."""

import json
import re
import tomllib
from collections.abc import Sequence
from typing import Any

import orjson

from reconciliation.actions.catalog import Verifier
from reconciliation.plugins import Request
from reconciliation.rules.enums import Finding
from reconciliation.specs.masking import SecretMasker
from reconciliation.specs.schema import Example
from reconciliation.trial.connections import decode_for_display
from reconciliation.trial.console import escape_unprintable
from reconciliation.trial.reads import TracedPage


class ExampleError(Exception):
    """A read cannot be written as an example."""


def format_example(
    verifier: Verifier,
    request: Request,
    pages: Sequence[TracedPage],
    finding: Finding,
    masker: SecretMasker,
) -> str:
    """Return an inline table for the last of `pages` that has `finding`, or else the last one.

    Raises `ExampleError` unless `check_actions` would accept it with that page's verdict.
    """
    if not pages:
        raise ExampleError("the verifier got no response that its rules could be given")
    page = next((page for page in reversed(pages) if page.finding is finding), pages[-1])
    fields = _build_request_fields(verifier, request) | _build_page_fields(verifier, page)
    entry = {name: _replace_nulls(masker.mask_value(value)) for name, value in fields.items()}
    text = _format_toml({"verdict": page.finding.value, **entry})
    example = Example.model_validate(tomllib.loads(f"entry = {text}")["entry"])
    if (verdict := verifier.reader.evaluate_example(example)) is not page.finding:
        raise ExampleError(
            f"the rules would find the example {verdict}, not {page.finding}. They depend on a "
            "masked secret, the page's number, or a value that an example cannot hold"
        )
    return text


def _build_request_fields(verifier: Verifier, request: Request) -> dict[str, Any]:
    """Return `input`, and the other variables of `request` that a rule uses."""
    used = {"input"}.union(*(rule.variables for rule in verifier.spec.rules.values()))
    variables = request.variables().items()
    return {name: value for name, value in variables if name in used and value is not None}


def _build_page_fields(verifier: Verifier, page: TracedPage) -> dict[str, Any]:
    if page.response is None:
        return {"rows": orjson.loads(orjson.dumps(page.rows))}
    rules = [rule for rule in verifier.spec.rules.values() if "headers" in rule.variables]
    names = {node.value for rule in rules for node in rule.tree.walk()}
    headers = {name: value for name, value in page.response.headers.items() if name in names}
    fields = {"status": page.response.status, "headers": headers}
    fields["body"] = decode_for_display(page.response)
    return {name: value for name, value in fields.items() if value}


def _replace_nulls(value: object) -> object:
    """Return `value`, or its JSON text if it holds a null, which TOML does not have."""
    return json.dumps(value, ensure_ascii=False) if _has_null(value) else value


def _has_null(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_null, value.values() if isinstance(value, dict) else value))
    return value is None


def _format_toml(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_format_key(key)} = {_format_toml(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_toml, value))}]"
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return escape_unprintable(json.dumps(value, ensure_ascii=False))


def _format_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _format_toml(key)
