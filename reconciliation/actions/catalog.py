"""The loaded actions file. It declares providers but holds no code that can call one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from typing import Any

import rfc8785

from reconciliation.actions.identity import Identity
from reconciliation.outbound.connections import Connection
from reconciliation.outbound.plugin_calls import Plugin
from reconciliation.outbound.provider_endpoints import ProviderEndpoint
from reconciliation.outbound.readers import Reader
from reconciliation.rules.evidence import FinalityDelays
from reconciliation.rules.shares import Shares, compute_shares
from reconciliation.specs.schema import ActionSpec, VerifierSpec


class Verifier:
    """A declared verifier. `label` is `name@version`, and recovery records pin its `digest`."""

    def __init__(
        self,
        label: str,
        spec: VerifierSpec,
        connection: Connection | None,
        endpoints: Sequence[ProviderEndpoint],
    ) -> None:
        self.label = label
        self.name, _, version = label.partition("@")
        self.version = int(version)
        self.spec = spec
        self.reader = Reader(spec, connection, endpoints)
        self.finality_delays = FinalityDelays(spec.final_after, spec.final_after_uncertain)
        self.digest = _compute_digest(spec)
        self._selecting_fields = spec.selecting_fields
        self._rules = spec.rules

    def matches_effect_id(self, rule: str) -> bool:
        """Return whether `rule` (`present` or `absent`) tests this effect, not a state."""
        if self.spec.template is None:
            return self.spec.finds_effect_id
        return "effectId" in self._selecting_fields or "effectId" in self._rules[rule].variables

    def get_present_from(self, dispatched_at: datetime) -> datetime | None:
        """Return the earliest time of a state that can prove presence, or None for any time.

        An `effectId` cannot predate its dispatch, so a rule that matches it needs no bound.
        """
        return None if self.matches_effect_id("present") else dispatched_at


def _compute_digest(spec: VerifierSpec) -> str:
    """Hash all that determines a verdict. The connection and the timeout are free to change."""
    pinned: dict[str, Any] = {
        "path": spec.path.source if spec.path else None,
        "sql": spec.sql.source if spec.sql else None,
        "python": spec.python,
        "options": spec.options,
        "statuses": sorted(set(spec.statuses)),
        "rules": {key: rule.source for key, rule in spec.rules.items()},
        "findsEffectId": spec.finds_effect_id,
        "finalAfter": spec.final_after,
        "finalAfterUncertain": spec.final_after_uncertain,
    }
    # A key is pinned only if it is set, so that digests from before it existed are unchanged.
    request = {
        "method": spec.method if spec.method != "GET" else None,
        "headers": {name.lower(): value.source for name, value in spec.headers.items()},
        "json": spec.json_body.source if spec.json_body else None,
        "form": spec.form.source if spec.form else None,
        "body": spec.body.source if spec.body else None,
        "contentType": spec.content_type,
    }
    pinned |= {key: value for key, value in request.items() if value}
    return sha256(rfc8785.dumps(pinned)).hexdigest()


@dataclass(frozen=True, eq=False)
class Action:
    """A declared action, with its references resolved. `connection` is the provider's."""

    name: str
    spec: ActionSpec
    verifier: Verifier
    connection: Connection | None
    precondition: Reader | None
    policy: Plugin | None

    @cached_property
    def readers(self) -> dict[str, Reader]:
        """The verifier's reader and any precondition's, by their names in a message."""
        readers = {"the verifier": self.verifier.reader, "the precondition": self.precondition}
        return {name: reader for name, reader in readers.items() if reader}

    @cached_property
    def identity(self) -> Identity:
        return Identity(self.spec)

    @cached_property
    def organization_count(self) -> int:
        return len(set(self.spec.organizations))

    @cached_property
    def claim_needs_output(self) -> bool:
        return bool(self.spec.find_output_fields(self.verifier.spec))

    @cached_property
    def unknown_shares(self) -> Shares:
        return compute_shares(self.spec.max_unknown, self.organization_count)


@dataclass(frozen=True, eq=False)
class Catalog:
    """The actions by name, and the verifiers by label."""

    actions: Mapping[str, Action] = field(default_factory=dict)
    verifiers: Mapping[str, Verifier] = field(default_factory=dict)

    @cached_property
    def organization_count(self) -> int:
        """The number of organizations that may propose at least one action."""
        return len({name for action in self.actions.values() for name in action.spec.organizations})

    def find_verifier(self, name: str, version: int, digest: str) -> Verifier | None:
        """Return the last successor of the verifier that a record pins, or else that verifier.

        Without a successor, returns None if `name@version` is undeclared or has another `digest`.
        """
        result = self.verifiers.get(f"{name}@{version}")
        if result and result.digest != digest:
            result = None
        lineage = {version}
        for candidate in sorted(self.verifiers.values(), key=lambda verifier: verifier.version):
            if candidate.name == name and lineage.intersection(candidate.spec.succeeds):
                result = candidate
                lineage.add(candidate.version)
        return result
