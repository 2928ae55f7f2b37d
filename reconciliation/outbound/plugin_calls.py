"""Instantiates and calls an operator's Python class, keeping its options' secrets out of text."""

from dataclasses import replace
from typing import Any

from reconciliation.outbound.connections import Connection
from reconciliation.outbound.deadlines import Deadline
from reconciliation.outbound.http import format_exception
from reconciliation.outbound.plugin_connections import PluginConnection, ReadConnection
from reconciliation.plugins import (
    NotSent,
    PolicyResult,
    PreconditionResult,
    Reading,
    Reply,
    Request,
)
from reconciliation.specs.masking import SecretMasker
from reconciliation.specs.schema import CallSpec
from reconciliation.specs.variables import expand_options


class PluginError(Exception):
    """Replaces an exception of a class whose message quotes a secret."""


class Plugin:
    """The one instance of the class that `spec` names. `connection` is the one that it names.

    The options are expanded here and not in `spec`, so that a verifier's digest covers `${NAME}`
    and not the secret.
    """

    def __init__(self, spec: CallSpec, connection: Connection | None) -> None:
        assert spec.python_class
        self._method_name = spec.METHOD
        self._connection = connection
        self._masker = SecretMasker()
        options = expand_options(spec.options, self._masker)
        try:
            self._instance = spec.python_class(**options)
        except Exception as error:
            raise self._mask_error(error) from None

    def read(self, request: Request, deadline: Deadline) -> tuple[object, float]:
        """Call a verifier, precondition or policy. Return its result, and its responses' age."""
        if self._connection is None:
            return self.call(request, deadline, None), 0
        connection = ReadConnection(self._connection, deadline)
        return self.call(request, deadline, connection), connection.age

    def call(
        self, request: Request, deadline: Deadline, connection: PluginConnection | None
    ) -> object:
        """Return the method's result for a copy of `request`. Raises as `Deadline.run` does."""
        request = replace(request.copy(), connection=connection) if connection else request.copy()
        try:
            result = deadline.run(lambda: getattr(self._instance, self._method_name)(request))
        except Exception as error:
            raise self._mask_error(error) from None
        return self._mask_result(result)

    def _mask_error(self, error: Exception) -> Exception:
        if (message := self._masker.mask(str(error))) == str(error):
            return error
        if isinstance(error, NotSent):
            return NotSent(message)
        return PluginError(self._masker.mask(format_exception(error)))

    def _mask_result(self, result: Any) -> object:
        """Mask what is stored or shown. A precondition's `output` is sent, so it stays intact."""
        if not self._masker.has_secrets:
            return result
        mask = self._masker.mask_value
        match result:
            case Reply():
                return replace(result, content=mask(result.content))
            case Reading():
                return replace(result, evidence=mask(result.evidence), output=mask(result.output))
            case PreconditionResult() | PolicyResult():
                return replace(result, message=mask(result.message))
        # The `repr` of an invalid result is stored.
        return result if (text := mask(repr(result))) == repr(result) else text
