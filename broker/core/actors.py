"""Who is acting: a partner's API client, a staff member, a command, or the broker itself."""

import getpass
import os
from dataclasses import dataclass
from typing import Literal

SCOPES = {
    "references:read": "Read execution references and partner relationships",
    "references:write": "Create execution references",
    "outcomes:read": "Read outcomes",
    "outcomes:write": "Submit and correct outcomes",
    "effects:read": "Read effects",
    "effects:write": "Propose effects",
    "effects:recover": "Recover UNKNOWN effects",
    "effects:decide": "Record a decision after DISPROVED",
    "effects:approve": "Approve or deny the proposals of the organization's other clients",
    "events:read": "Read the event feed and checkpoints",
    "webhooks:write": "Manage webhooks",
    "metrics:read": "Read /metrics",
    "reports:read": "Read reports on all organizations; for the operator's own clients only",
}
_SCOPES_ON_REQUEST = {
    *("effects:recover", "effects:decide", "effects:approve"),
    *("metrics:read", "reports:read"),
}
DEFAULT_SCOPES = [scope for scope in SCOPES if scope not in _SCOPES_ON_REQUEST]
ROLES = ("support", "compliance", "administrator", "approver")


@dataclass(frozen=True, slots=True)
class Actor:
    """The identity that an audit entry attributes an operation to."""

    kind: Literal["staff", "client", "command", "system"]
    name: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}"

    @classmethod
    def for_command(cls) -> Actor:
        """Return the actor for the operating system user who runs this process."""
        try:
            return cls("command", getpass.getuser())
        except KeyError, OSError:  # A container's uid may have no passwd entry.
            return cls("command", f"uid-{os.getuid()}")


@dataclass(frozen=True, slots=True)
class Caller:
    """A partner's API client, with the scopes of its token."""

    organization_id: str
    client_id: str
    scopes: frozenset[str] = frozenset()

    @property
    def actor(self) -> Actor:
        return Actor("client", f"{self.organization_id}/{self.client_id}")

    def to_json(self) -> dict[str, str]:
        return {"organizationId": self.organization_id, "clientId": self.client_id}
