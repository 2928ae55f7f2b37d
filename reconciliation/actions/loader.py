"""Parses the actions file into a `Catalog`, or reports the key and the cause of every error."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from reconciliation.actions.catalog import Action, Catalog, Verifier
from reconciliation.actions.config_errors import (
    ConfigError,
    Key,
    format_toml_key,
    suggest_name,
)
from reconciliation.actions.validation import validate_references
from reconciliation.outbound.certificates import check_ca_file, find_client_certificate_error
from reconciliation.outbound.connections import Connection
from reconciliation.outbound.http import format_exception
from reconciliation.outbound.plugin_calls import Plugin
from reconciliation.outbound.provider_endpoints import ProviderEndpoint, iter_provider_endpoints
from reconciliation.outbound.readers import Reader
from reconciliation.specs import schema
from reconciliation.specs.variables import VARIABLE, UnsetVariableError, get_variable

ConnectionFactory = Callable[[str, schema.ConnectionSpec], Connection]

_KNOWN_KEYS = {
    field.alias or name
    for table in vars(schema).values()
    if isinstance(table, type) and issubclass(table, schema.BaseSpec)
    for name, field in table.model_fields.items()
}


class ActionsFileError(ImproperlyConfigured):
    """The actions file is invalid. `errors` has one `key: cause` string for each error."""

    def __init__(self, errors: Iterable[ConfigError]) -> None:
        self.errors = [
            f"{format_toml_key(key)}: {cause}" if key else cause for key, cause in errors
        ]
        super().__init__("The actions file is invalid. " + " | ".join(self.errors))


def load_catalog(path: Path) -> Catalog:
    """Load the actions file at `path`. Raises `ActionsFileError`."""
    return parse_catalog(read_actions_file(path))


def read_actions_file(path: Path) -> str:
    """Raises `ActionsFileError`."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ActionsFileError([((), f"{path} cannot be read: {error.strerror}")]) from None
    except UnicodeDecodeError:
        raise ActionsFileError([((), f"{path} is not UTF-8; save it as UTF-8")]) from None


def parse_catalog(text: str, build_connection: ConnectionFactory = Connection) -> Catalog:
    """Build a catalog from the TOML in `text`, and run its examples. Raises `ActionsFileError`."""
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ActionsFileError([((), f"It is not valid TOML: {error}")]) from None
    if not document:
        raise ActionsFileError([((), "It is empty; declare an action, or unset BROKER_ACTIONS")])
    errors: list[ConfigError] = []
    if "connections" in document:
        document["connections"] = _expand_variables(
            document["connections"], ("connections",), errors
        )
    errors.extend(_inline_preconditions(document))
    _raise_if_any(errors)
    try:
        file = schema.FileSpec.model_validate(document)
    except ValidationError as error:
        raise ActionsFileError(map(_convert_pydantic_error, error.errors())) from None
    _raise_if_any(validate_references(file))
    catalog = _build_catalog(file, build_connection)
    _raise_if_any(_check_examples(catalog))
    return catalog


def _raise_if_any(errors: Iterable[ConfigError]) -> None:
    if unique_errors := list(dict.fromkeys(errors)):
        raise ActionsFileError(unique_errors)


def _expand_variables(value: object, key: Key, errors: list[ConfigError]) -> object:
    """Return `value` with each `${NAME}` expanded. An unset variable is appended to `errors`."""

    def expand_variable(match: re.Match[str]) -> str:
        if not (found := get_variable(match[1])):
            errors.append((key, f"the environment variable {match[1]} is not set"))
        return found

    if isinstance(value, dict):
        return {name: _expand_variables(item, (*key, name), errors) for name, item in value.items()}
    return VARIABLE.sub(expand_variable, value) if isinstance(value, str) else value


def _inline_preconditions(document: dict[str, Any]) -> Iterator[ConfigError]:
    """Replace each action's precondition name with its table, and yield undeclared names."""
    actions, named = document.get("actions"), document.get("preconditions", {})
    if not isinstance(actions, dict) or not isinstance(named, dict):
        return
    for action_name, action in actions.items():
        name = action.get("precondition") if isinstance(action, dict) else None
        if isinstance(name, str) and name in named:
            action["precondition"] = named[name]
        elif isinstance(name, str):
            cause = f"no precondition named {name} is declared{suggest_name(name, named)}"
            yield ("actions", action_name, "precondition"), cause


def _convert_pydantic_error(error: ErrorDetails) -> ConfigError:
    match error["type"]:
        case "missing":
            cause = "is required"
        case "extra_forbidden":
            name = str(error["loc"][-1])
            cause = f"is not a known key here{suggest_name(name, _KNOWN_KEYS - {name})}"
        case "model_type" | "dict_type":
            cause = "must be a table"
        case _:
            cause = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return error["loc"], cause


def build_or_raise[T](key: Key, build: Callable[[], T]) -> T:
    """Return `build()`. Any exception is raised as an `ActionsFileError` for `key`."""
    try:
        return build()
    except UnsetVariableError as error:
        raise ActionsFileError([((*key, "options", *error.key), str(error))]) from None
    except Exception as error:
        raise ActionsFileError([(key, f"cannot be set up: {format_exception(error)}")]) from None


def _build_catalog(file: schema.FileSpec, build_connection: ConnectionFactory) -> Catalog:
    connections: dict[str | None, Connection] = {}
    for name, connection in file.connections.items():
        _check_pem_files(("connections", name), connection)
        connections[name] = build_connection(name, connection)
    endpoints = list(iter_provider_endpoints(file))
    verifiers = {
        label: build_or_raise(
            ("verifiers", label),
            partial(Verifier, label, spec, connections.get(spec.connection), endpoints),
        )
        for label, spec in file.verifiers.items()
    }
    actions = {
        name: _build_action(name, spec, verifiers[spec.verifier], connections, endpoints)
        for name, spec in file.actions.items()
    }
    return Catalog(actions, verifiers)


def _check_pem_files(key: Key, spec: schema.ConnectionSpec) -> None:
    if spec.ca_file:
        build_or_raise((*key, "ca_file"), partial(check_ca_file, spec.ca_file))
    if spec.client_certificate and (
        error := find_client_certificate_error(spec.client_certificate, spec.client_key)
    ):
        raise ActionsFileError([((*key, error[0]), error[1])])


def _build_action(
    name: str,
    spec: schema.ActionSpec,
    verifier: Verifier,
    connections: dict[str | None, Connection],
    endpoints: list[ProviderEndpoint],
) -> Action:
    precondition = policy = None
    if spec.precondition:
        build = partial(
            Reader, spec.precondition, connections.get(spec.precondition.connection), endpoints
        )
        precondition = build_or_raise(("actions", name, "precondition"), build)
    if spec.policy:
        build_policy = partial(Plugin, spec.policy, connections.get(spec.policy.connection))
        policy = build_or_raise(("actions", name, "policy"), build_policy)
    connection = connections.get(spec.provider.connection)
    return Action(name, spec, verifier, connection, precondition, policy)


def _check_examples(catalog: Catalog) -> Iterator[ConfigError]:
    for label, verifier in catalog.verifiers.items():
        for index, example in enumerate(verifier.spec.examples):
            finding = verifier.reader.evaluate_example(example)
            if finding is not example.verdict:
                cause = f"the rules find it {finding}, not {example.verdict}"
                yield ("verifiers", label, "examples", index), cause
