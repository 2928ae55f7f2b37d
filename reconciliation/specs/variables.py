"""Environment variables in the actions file: `${NAME}`."""

import os
import re
from typing import Any

from reconciliation.specs.masking import SecretMasker

VARIABLE = re.compile(r"\$\{([^}]*)\}")
_OPTION_VARIABLE = re.compile(r"(\$?)\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


class UnsetVariableError(ValueError):
    """`key` is the location, within the options, of a variable that is unset or empty."""

    def __init__(self, key: tuple[str | int, ...], name: str) -> None:
        super().__init__(f"the environment variable {name} is not set")
        self.key = key


def get_variable(name: str) -> str:
    """Return the environment variable `name`, or "" if it is unset."""
    # A secret read from a file often has a trailing newline.
    return os.environ.get(name, "").strip()


def expand_options(value: Any, masker: SecretMasker, key: tuple[str | int, ...] = ()) -> Any:
    """Return a copy of a class's options with each `${NAME}` expanded, and added to `masker`.

    Raises `UnsetVariableError`. `$${NAME}` is a literal `${NAME}`. An unset name that is not in
    upper case stays as it is, because options also hold a class's own templates: `${amount}`.
    """

    def expand_variable(match: re.Match[str]) -> str:
        escape, name = match.groups()
        found = get_variable(name)
        if not found and not name.isupper():
            return match[0]
        if escape:
            return match[0].removeprefix(escape)
        if not found:
            raise UnsetVariableError(key, name)
        masker.add(found, match[0])
        return found

    if isinstance(value, dict):
        return {name: expand_options(item, masker, (*key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [expand_options(item, masker, (*key, index)) for index, item in enumerate(value)]
    return _OPTION_VARIABLE.sub(expand_variable, value) if isinstance(value, str) else value
