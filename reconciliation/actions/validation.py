"""Validation of the actions file across tables: references, variables and input fields."""

import re
from collections.abc import Iterator, Mapping

from broker.core.text import normalize_keeping_case, normalize_text
from reconciliation.actions import output_validation, request_validation
from reconciliation.actions.config_errors import ConfigError, Key, format_toml_key, suggest_name
from reconciliation.specs.expressions import Expression
from reconciliation.specs.request_templates import PagePosition
from reconciliation.specs.schema import (
    NAME_PATTERN,
    ActionSpec,
    BaseSpec,
    FileSpec,
    ReadSpec,
    RequestSpec,
    VerifierSpec,
)
from reconciliation.specs.templates import BUILT_IN_FIELDS, Template

HTTP_VARIABLES = ("status", "headers", "body", "text", "page")


def validate_references(file: FileSpec) -> Iterator[ConfigError]:
    """Yield the key and the cause of each error in `file` that involves more than one table."""
    for label, verifier in file.verifiers.items():
        yield from _check_verifier(("verifiers", label), label, verifier)
        yield from _check_read(("verifiers", label), verifier, file)
    for name, precondition in file.preconditions.items():
        yield from _check_read(("preconditions", name), precondition, file)
    for name, action in file.actions.items():
        key = ("actions", name)
        if not re.fullmatch(NAME_PATTERN, name):
            yield key, "a name is up to 100 letters, digits, dots, dashes and underscores"
        yield from _check_provider((*key, "provider"), action, file)
        if action.policy:
            yield from _check_connection(
                (*key, "policy"), action.policy.connection, file, sql=False
            )
        if action.precondition:
            yield from _check_read((*key, "precondition"), action.precondition, file)
        if action.approval:
            yield from _check_variables((*key, "approval", "when"), action.approval.when)
        if action.verifier not in file.verifiers:
            yield (
                (*key, "verifier"),
                _describe_undeclared("verifier", action.verifier, file.verifiers),
            )
            continue
        yield from _check_verifier_independence(key, action, file.verifiers[action.verifier])
        yield from _check_input_fields(key, action, file.verifiers[action.verifier])
        yield from _check_action_requests(key, action, file)
        for subkey, cause in output_validation.check_output_uses(
            action, file.verifiers[action.verifier]
        ):
            yield (*key, *subkey), cause
    yield from _check_case_sensitivity(file)


def _check_case_sensitivity(file: FileSpec) -> Iterator[ConfigError]:
    """Actions on the same things must agree on which ids are one subject."""
    first_names: dict[str, str] = {}
    for name, action in file.actions.items():
        shape = normalize_text(_describe_subject(action))
        other = first_names.setdefault(shape, name)
        if action.case_sensitive != file.actions[other].case_sensitive:
            cause = f"must be the same as for {other}, which has the same subject"
            yield ("actions", name, "case_sensitive"), cause
        elif action.case_sensitive and _describe_subject(action) != _describe_subject(
            file.actions[other]
        ):
            cause = f"differs only in letter case from that of {other}; write both in the same case"
            yield ("actions", name, "subject"), cause


def _describe_subject(action: ActionSpec) -> str:
    """Return the subject's template without the names of its fields."""
    return normalize_keeping_case(action.subject.render_sample("{}"))


def _describe_undeclared(kind: str, name: str, declared: Mapping[str, object]) -> str:
    return f"no {kind} named {name} is declared{suggest_name(name, declared)}"


def _check_verifier(key: Key, label: str, verifier: VerifierSpec) -> Iterator[ConfigError]:
    if not re.fullmatch(NAME_PATTERN + r"@[1-9][0-9]{0,5}", label):
        yield key, 'a verifier\'s name ends in its version, as in "refund-found@1"'
    elif any(earlier >= int(label.partition("@")[2]) for earlier in verifier.succeeds):
        yield (*key, "succeeds"), "must name an earlier version"


def _check_connection(
    key: Key, name: str | None, file: FileSpec, *, sql: bool
) -> Iterator[ConfigError]:
    if name is None:
        return
    if name not in file.connections:
        yield (*key, "connection"), _describe_undeclared("connection", name, file.connections)
    elif file.connections[name].is_database != sql:
        yield (*key, "connection"), f"{name} is not {'a PostgreSQL' if sql else 'an HTTP'} URL"


def _check_variables(key: Key, rule: Expression | None, *known: str) -> Iterator[ConfigError]:
    for name in rule.find_unknown_variables(known) if rule else ():
        suggestion = suggest_name(name, [*known, "input", *BUILT_IN_FIELDS])
        yield key, f"there is no variable {name} here{suggestion}"


def _check_read(key: Key, read: ReadSpec, file: FileSpec) -> Iterator[ConfigError]:
    yield from _check_connection(key, read.connection, file, sql=bool(read.sql))
    variables = ["rows"] if read.sql else HTTP_VARIABLES
    for subkey, rule in read.response_expressions.items():
        yield from _check_variables((*key, *subkey), rule, *variables)
    yield from _check_variables((*key, "json"), read.json_body, *PagePosition._fields)
    yield from _check_variables((*key, "form"), read.form, *PagePosition._fields)
    yield from _check_request(key, read, file)


def _check_request(key: Key, spec: RequestSpec, file: FileSpec) -> Iterator[ConfigError]:
    if spec.path and (connection := file.connections.get(spec.connection or "")):
        for subkey, cause in request_validation.check_request(spec, connection):
            yield (*key, *subkey), cause


def _check_action_requests(key: Key, action: ActionSpec, file: FileSpec) -> Iterator[ConfigError]:
    """Check each HTTP request against the input schema, and each read against the provider."""
    tables = {
        (*key, "provider"): action.provider,
        (*key, "precondition"): action.precondition,
        ("verifiers", action.verifier): file.verifiers[action.verifier],
    }
    provider_request = None
    for table_key, spec in tables.items():
        if not (spec and spec.path and (connection := file.connections.get(spec.connection or ""))):
            continue
        for subkey, cause in request_validation.check_against_schema(spec, action.input):
            yield (*table_key, *subkey), cause
        request = request_validation.describe_declared_request(spec, connection.url)
        if spec is action.provider:
            provider_request = request
        elif request == provider_request:
            provider_key = format_toml_key((*key, "provider"))
            yield table_key, f"repeats the request of {provider_key}, so it would dispatch again"


def _check_provider(key: Key, action: ActionSpec, file: FileSpec) -> Iterator[ConfigError]:
    yield from _check_connection(key, action.provider.connection, file, sql=False)
    yield from _check_request(key, action.provider, file)
    yield from _check_variables((*key, "json"), action.provider.json_body, "precondition")
    yield from _check_variables((*key, "form"), action.provider.form, "precondition")


def _check_verifier_independence(
    key: Key, action: ActionSpec, verifier: VerifierSpec
) -> Iterator[ConfigError]:
    provider, precondition = action.provider, action.precondition
    if provider.connection and provider.connection == verifier.connection:
        yield (*key, "verifier"), "may not share the provider's connection; declare a second one"
    if provider.python and provider.python_class is verifier.python_class:
        yield (*key, "verifier"), "may not be the provider's own class"
    if 404 not in verifier.statuses:
        return
    if not precondition or precondition.connection != verifier.connection:
        yield (
            (*key, "precondition"),
            f"is required, on connection {verifier.connection}, because the verifier's statuses "
            "allow 404, which a wrong path or account also gives",
        )
    elif 404 in precondition.statuses:
        yield (
            (*key, "precondition", "statuses"),
            "may not allow 404 when the verifier does: it must show that the connection works",
        )


def _check_input_fields(
    key: Key, action: ActionSpec, verifier: VerifierSpec
) -> Iterator[ConfigError]:
    """Yield undeclared input fields. In a verifier, one would otherwise fail after the dispatch."""
    checks = action.precondition.checks if action.precondition else []
    tables: dict[Key, BaseSpec | None] = {
        key: action,
        (*key, "claims"): action.claims,
        (*key, "approval"): action.approval,
        (*key, "provider"): action.provider,
        (*key, "precondition"): action.precondition,
        ("verifiers", action.verifier): verifier,
    }
    tables |= {(*key, "precondition", "checks", index): item for index, item in enumerate(checks)}
    output_uses = {
        (*key, *subkey): fields
        for subkey, fields in output_validation.find_output_uses(action, verifier).items()
    }
    for field in filter(action.input.is_undeclared_field, action.identity or ()):
        yield (*key, "identity"), f"{field} is not a field of {format_toml_key((*key, 'input'))}"
    for table_key, table in tables.items():
        values: dict[Key, object] = {(k.removesuffix("_body"),): v for k, v in table or ()}
        if isinstance(table, RequestSpec):
            values.update(table.templates.items())
        for subkey, value in values.items():
            output_fields = output_uses.get((*table_key, *subkey), ())
            for field in _get_input_fields(value):
                if field not in output_fields and action.input.is_undeclared_field(field):
                    cause = f"{field} is not a field of {format_toml_key((*key, 'input'))}"
                    yield (*table_key, *subkey), cause


def _get_input_fields(value: object) -> list[str]:
    if isinstance(value, Template):
        return [field for field in value.fields if field not in BUILT_IN_FIELDS]
    return sorted(value.input_fields) if isinstance(value, Expression) else []
