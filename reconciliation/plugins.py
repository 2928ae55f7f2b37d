"""The interfaces of an operator's Python providers, verifiers, preconditions and policies.

One instance of each class serves every call in a process, from many threads.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from string.templatelib import Template
from typing import Any, Protocol

import orjson

from reconciliation.rules.enums import Finding, Observed, Permission

__all__ = [
    "Connection",
    "Finding",
    "NotSent",
    "Observed",
    "Permission",
    "Policy",
    "PolicyResult",
    "Precondition",
    "PreconditionResult",
    "Provider",
    "Reading",
    "Reply",
    "Request",
    "RequestFailed",
    "Response",
    "Verifier",
]


@dataclass(frozen=True, slots=True)
class Response:
    """`headers` has lower-case names. `observed` classifies `status` as a provider's."""

    status: int
    headers: Mapping[str, str]
    body: bytes
    observed: Observed

    def json(self) -> Any:
        """Return the parsed body. Raises `ValueError`."""
        return json.loads(self.body)


class RequestFailed(Exception):
    """A request through a `Connection` has no complete response. It may have been sent."""


class Connection(Protocol):
    """The connection that a class's table names. It is valid until the call's deadline."""

    def send(
        self,
        method: str,
        path: str | Template,
        *,
        headers: Mapping[str, str] | None = None,
        json: object = None,
        form: Mapping[str, str] | None = None,
        body: bytes | str | None = None,
    ) -> Response:
        """Request `path` under the connection's URL, and return the response of any status.

        The values in a t-string `path` are percent-encoded. Raises `RequestFailed`; or, in a
        provider, `NotSent` if neither this request nor an earlier one of the call was sent.
        """


class _UndeclaredConnection:
    def send(self, *_: object, **__: object) -> Response:
        raise RuntimeError("The table of this class in the actions file names no connection.")


@dataclass(frozen=True, slots=True)
class Request:
    """The effect that a plug-in is called for. It never contains the provider's response.

    `precondition` is the precondition's output. Only a provider gets it.
    """

    effect_id: str
    organization_id: str
    action: str
    input: dict[str, Any]
    on_behalf_of: str | None = None
    precondition: dict[str, Any] | None = None
    connection: Connection = field(default=_UndeclaredConnection(), repr=False, compare=False)

    def copy(self) -> Request:
        """Return a deep copy, so that one plug-in cannot modify the input of the next."""
        return replace(self, input=orjson.loads(orjson.dumps(self.input)))

    def variables(self) -> dict[str, Any]:
        """Return the request as the variables of a CEL expression."""
        return {
            "input": self.input,
            "effectId": self.effect_id,
            "organizationId": self.organization_id,
            "onBehalfOf": self.on_behalf_of,
            "precondition": self.precondition,
        }


@dataclass(frozen=True, slots=True)
class Reply:
    """A provider's classified response. `content` is stored as a private observation."""

    observed: Observed
    content: bytes | str = b""
    status: int | None = None


@dataclass(frozen=True, slots=True)
class Reading:
    """A verifier's finding. `evidence` is stored for staff.

    `age` is the maximum age of the state when the read began, in seconds, as with a cache or a
    replica. `is_complete` is false if part of the state could not be read. `output` is a JSON
    object that describes what was found, and is returned to the caller of a `COMMITTED` effect.

    The broker sets the last two fields: why there is no `output`, and the `messages` of a
    precondition that does not hold.
    """

    finding: Finding
    evidence: bytes | str = b""
    status: int | None = None
    age: float = 0
    is_complete: bool = True
    output: dict[str, Any] | None = None
    output_error: str | None = None
    messages: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PreconditionResult:
    """The provider gets `output` if it `holds`. Otherwise the caller gets `message`."""

    holds: bool
    message: str | None = None
    output: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class PolicyResult:
    """The caller gets `message` if `permission` is the reason for a refusal."""

    permission: Permission
    message: str | None = None


class NotSent(Exception):
    """Raised by a provider only when it is certain that nothing reached the other system."""


class Provider(Protocol):
    def send(self, request: Request) -> Observed | Reply: ...


class Verifier(Protocol):
    def read(self, request: Request) -> Finding | Reading: ...


class Precondition(Protocol):
    def holds(self, request: Request) -> bool | PreconditionResult: ...


class Policy(Protocol):
    def decide(self, request: Request) -> Permission | PolicyResult: ...
