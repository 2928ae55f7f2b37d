"""Durable recovery: check the authority, acquire a lease, read once, write with a fencing token."""

from dataclasses import dataclass

from django.db import transaction

from broker.core import db
from broker.core.actors import Caller
from broker.core.problems import Problem
from reconciliation import registry, repository, serialization
from reconciliation.models import Effect, Lease, StandingAuthority
from reconciliation.recovery.context import RecoveryContext, VerifierRead
from reconciliation.recovery.leases import Authority, HeldLease, acquire_leases, end_leases
from reconciliation.repository import Row
from reconciliation.rules.enums import Outcome
from reconciliation.services.reasons import validate_reason


@dataclass(frozen=True, slots=True)
class Recovery:
    """`effect` is the API representation. `read` is False if the outcome was already final."""

    effect: Row
    read: bool

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.effect["outcome"])


def recover(effect_id: object, *, by: Authority, reason: str = "") -> Recovery:
    """Read the verifier of the `UNKNOWN` `effect_id`, and record the result. Dispatches nothing.

    `by` is a partner's client, a staff member, a command or a standing authority. `reason` is
    required unless it is a standing authority. The portal checks a staff member's role. For an
    approved proposal, this recovers and returns the effect that the approval made.
    """
    if not isinstance(by, StandingAuthority):
        reason = validate_reason(reason)
    effect_id = repository.parse_effect_id(effect_id)
    repository.record_if_lost(effect_id)
    if not isinstance(by, Caller) and (stored := db.find_one(Effect, "id = %s", effect_id)):
        wait_for_rate_limit(stored)
    if leased := acquire_lease(effect_id, by=by, reason=reason):
        lease, context = leased
        record_reading(lease, context, context.read_verifier())
    effect = serialization.get_effect_json(effect_id)
    if effect["approval"] and effect["approval"]["effectId"] not in (None, effect_id):
        return recover(effect["approval"]["effectId"], by=by, reason=reason)
    return Recovery(effect, read=leased is not None)


def wait_for_rate_limit(effect: Effect) -> None:
    """Wait for the connection's `rate` before the lease starts, for bulk recoveries."""
    is_unknown = effect.outcome == Outcome.UNKNOWN and not effect.in_flight
    if is_unknown and (action := registry.get_catalog().actions.get(effect.action)):
        action.verifier.reader.wait_for_capacity()


def acquire_lease(effect_id: object, *, by: Authority, reason: str) -> HeldLease | None:
    """Acquire the recovery lease of `effect_id`. Return None if its outcome is already final."""
    with transaction.atomic(durable=True):
        organization_id = by.organization_id if isinstance(by, Caller) else None
        effect = repository.lock_effect(effect_id, organization_id=organization_id)
        answer = acquire_leases([effect], by=by, reason=reason)[effect.id]
        if isinstance(answer, Problem):
            raise answer
    return answer if isinstance(answer, HeldLease) else None


def record_reading(lease: Lease, context: RecoveryContext, read: VerifierRead) -> None:
    """End `lease`, and record `read` if its fencing token, digest and version are current."""
    with transaction.atomic():
        effect = repository.lock_effect(lease.effect_id)
        answers = end_leases([effect], {effect.id: HeldLease(lease, context)}, {effect.id: read})
    if isinstance(problem := answers[effect.id], Problem):
        raise problem
