"""Which input fields identify a change, so that a reworded retry is recognized as a repeat."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import rfc8785

from broker.core.canonical import compute_sha256, to_canonical_json
from broker.core.crypto import compute_hmac
from broker.core.text import normalize_text
from reconciliation import hashes
from reconciliation.plugins import Request
from reconciliation.rules.admission import DIGEST_SEPARATOR
from reconciliation.rules.cel.values import EvaluationError
from reconciliation.specs.expressions import Path
from reconciliation.specs.schema import ActionSpec, ProviderSpec
from reconciliation.specs.templates import (
    BUILT_IN_FIELDS,
    InvalidInputError,
    Template,
    format_scalar,
)

_WHOLE_INPUT: Path = ()


class Identity:
    """The identity of one action's inputs.

    Each digest starts with `prefix`, which identifies the fields that were compared. Digests with
    different prefixes cannot show that two changes differ.
    """

    def __init__(self, spec: ActionSpec) -> None:
        body = spec.provider.body_expression
        self._paths = sorted(_find_identity_paths(spec))
        # If only fields that are sent identify a change, equal requests make the same change.
        is_sent = spec.provider.path and set(self._paths) <= _find_request_paths(spec)
        self._provider = spec.provider if is_sent and not spec.needs_precondition_output else None
        self._subject_paths = sorted(_get_template_paths(spec.subject))
        self._money_paths = sorted(body.money_paths if body else ())
        definition = to_canonical_json([self._paths, self._subject_paths, self._money_paths])
        self.prefix = compute_sha256(definition)[:8] + DIGEST_SEPARATOR

    def compute_digest(self, input: dict[str, Any]) -> str:
        """Return the `repeat_digest` of `input`, in the format that `split_hashes` parses.

        One hash covers the identifying fields, and one the provider request built from them.
        """
        input = _transform_strings(input, self._subject_paths, normalize_text)
        normalized = _transform_strings(
            _normalize_value(input), self._money_paths, _normalize_money
        )
        forms: list[object] = [[self.prefix, [_get_value(normalized, p) for p in self._paths]]]
        if self._provider:
            # Folding the subject's values can make an expression fail that otherwise does not.
            with suppress(EvaluationError, InvalidInputError):
                forms.append(_describe_request(self._provider, input))
        parts = (compute_hmac("effect-identity", to_canonical_json(form))[:32] for form in forms)
        return self.prefix + DIGEST_SEPARATOR.join(parts)

    def compute_version_2_digest(self, input: dict[str, Any]) -> str:
        """Return the `repeat_digest` of format versions 1 and 2, which covers the whole input."""
        folded = _transform_strings(input, self._subject_paths, normalize_text)
        return hashes.compute_input_digest(rfc8785.dumps(folded).decode())


def _find_identity_paths(spec: ActionSpec) -> set[Path]:
    provider = spec.provider
    if spec.identity is not None:
        return _split_fields(spec.identity)
    if provider.path is None:
        return {(name,) for name in spec.input.declared_fields} or {_WHOLE_INPUT}
    return _find_request_paths(spec)


def _find_request_paths(spec: ActionSpec) -> set[Path]:
    """Return the paths of the input fields in the provider's request."""
    provider, body = spec.provider, spec.provider.body_expression
    paths = (_get_template_paths(template) for template in provider.templates.values())
    template_paths = set[Path]().union(*paths) - _split_fields(spec.precondition_fields)
    return template_paths | (body.input_paths if body else set())


def _describe_request(provider: ProviderSpec, input: dict[str, Any]) -> dict[str, object]:
    """Return the provider request for `input`, with constants for the per-proposal variables."""
    assert provider.path
    request, body = Request("effect", "organization", "", input, ""), provider.body_expression
    value = _normalize_value(body.evaluate(request.variables())) if body else None
    description: dict[str, object] = {
        "method": provider.method,
        "target": provider.path.build_target(request),
        "body": value,
    }
    # Only if they are set, so that the digests of other providers are unchanged.
    if provider.body:
        description["body"] = [provider.body.source, _format_values(provider.body, request)]
    if provider.headers:
        description["headers"] = {
            name.lower(): [template.source, _format_values(template, request)]
            for name, template in provider.headers.items()
        }
    return description


def _format_values(template: Template, request: Request) -> dict[str, str]:
    return {field: format_scalar(value) for field, value in template.get_values(request).items()}


def _get_template_paths(template: Template) -> set[Path]:
    return _split_fields(field for field in template.fields if field not in BUILT_IN_FIELDS)


def _split_fields(fields: Iterable[str]) -> set[Path]:
    return {tuple(field.split(".")) for field in fields}


def _normalize_value(value: Any) -> Any:
    """Drop null members, and format scalars as a path or a form does, where 5 equals "5"."""
    if isinstance(value, dict):
        members = ((str(key), _normalize_value(member)) for key, member in value.items())
        return {key: member for key, member in members if member not in (None, {})}
    if isinstance(value, list):
        return list(map(_normalize_value, value))
    if isinstance(value, str | int | float):
        return format_scalar(value)
    return None if value is None else repr(value)


def _normalize_money(text: str) -> str:
    """`minorUnits` gives the same for "7.5" and "7.50", and for "eur" and "EUR"."""
    try:
        return str(Decimal(text).normalize())
    except ArithmeticError:
        return normalize_text(text)


def _get_value(value: object, path: Path) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _transform_strings(value: Any, paths: Iterable[Path], function: Callable[[str], str]) -> Any:
    """Return a copy of `value` with `function` applied to the string at each of `paths`."""
    for path in paths:
        if not path and isinstance(value, str):
            value = function(value)
        elif path and isinstance(value, dict) and path[0] in value:
            value = value | {path[0]: _transform_strings(value[path[0]], [path[1:]], function)}
    return value
