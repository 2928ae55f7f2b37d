"""Load-time checks of an action's uses of `{precondition.x}` and `{output.x}`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reconciliation.actions.config_errors import ConfigError, Key, suggest_name
from reconciliation.specs.schema import ActionSpec, ReadSpec, VerifierSpec
from reconciliation.specs.templates import OUTPUT_PREFIX, PRECONDITION_PREFIX


class _Source(NamedTuple):
    """The read of an action whose output has the fields that start with `prefix`."""

    kind: str
    prefix: str
    read: ReadSpec | None


def find_output_uses(action: ActionSpec, verifier: VerifierSpec) -> dict[Key, set[str]]:
    """Return the template fields that may name an output, by their key within `action`."""
    return {
        key: {field for field in fields if field.startswith(source.prefix)}
        for key, fields, source in _iter_templates(action, verifier)
    }


def check_output_uses(action: ActionSpec, verifier: VerifierSpec) -> Iterator[ConfigError]:
    """Yield a key within `action`, and a cause, for each use of an output that cannot exist."""
    declared = action.input.declared_fields
    for key, fields, source in _iter_templates(action, verifier):
        # Otherwise the fields are the input's, as they were before reads had an output.
        is_input = not declared or source.prefix[:-1] in declared
        if (source.read and source.read.output) or not is_input:
            yield from ((key, cause) for cause in _check_fields(action, fields, source))
    if body := action.provider.body_expression:
        key = ("provider", "json" if action.provider.json_body else "form")
        names = sorted(PRECONDITION_PREFIX + ".".join(path) for path in body.precondition_paths)
        source = _Source("precondition", PRECONDITION_PREFIX, action.precondition)
        yield from ((key, cause) for cause in _check_fields(action, names, source))


def _iter_templates(
    action: ActionSpec, verifier: VerifierSpec
) -> Iterator[tuple[Key, tuple[str, ...], _Source]]:
    """Yield the key and the fields of each template that may use an output, and its source."""
    source = _Source("verifier", OUTPUT_PREFIX, verifier)
    yield ("claims", "committed"), action.claims.committed.fields, source
    source = _Source("precondition", PRECONDITION_PREFIX, action.precondition)
    for key, template in action.provider.templates.items():
        yield ("provider", *key), template.fields, source
    for index, check in enumerate(action.precondition.checks if action.precondition else ()):
        yield ("precondition", "checks", index, "message"), check.message.fields, source


def _check_fields(action: ActionSpec, fields: Iterable[str], source: _Source) -> Iterator[str]:
    kind, prefix, read = source
    for field in (field for field in fields if field.startswith(prefix)):
        name = field.removeprefix(prefix).partition(".")[0]
        keys = read.output.keys if read and read.output else None
        if not (read and read.can_give_output):
            yield f"{field.removesuffix('.')} needs an output on the {kind}"
        elif prefix[:-1] in action.input.declared_fields:
            yield f"{prefix[:-1]} is also a field of the input; rename that field"
        elif name and keys is not None and name not in keys:
            yield f"the {kind}'s output has no {name}{suggest_name(name, keys)}"
