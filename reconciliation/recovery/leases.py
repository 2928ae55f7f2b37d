"""The two transactions of a durable recovery: acquiring leases, and writing with fencing tokens.

Each runs a fixed number of statements, for one effect or for many. The caller has locked them.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from broker.core import audit, db
from broker.core.actors import Actor, Caller
from broker.core.problems import Problem
from reconciliation.models import Effect, Lease, RecoveryRecord, StandingAuthority
from reconciliation.recovery.context import (
    UUID_ARRAY_PARAMETER,
    ContextLoader,
    RecoveryContext,
    VerifierRead,
    format_effect_ids,
    load_by_effect,
    validate_record,
)
from reconciliation.recovery.results import RecoveryRead, append_results
from reconciliation.rules.enums import Outcome, ResultKind
from reconciliation.rules.recovery_record import InvalidRecordError

Authority = Caller | Actor | StandingAuthority

LEASE_MARGIN_SECONDS = 5

# For each effect: the time, the next token, and whether the last lease is still held.
_NEXT_LEASES = f"""
    SELECT id, now, coalesce(token, 0) + 1, ended_at IS NULL AND expires_at > now
    FROM clock_timestamp() AS now CROSS JOIN unnest({UUID_ARRAY_PARAMETER}) AS effect (id)
    LEFT JOIN LATERAL (
        SELECT token, ended_at, expires_at FROM effect_lease
        WHERE effect_id = effect.id ORDER BY token DESC LIMIT 1
    ) last ON true
"""
_END_LEASES = f"""
    WITH ended AS (
        UPDATE effect_lease SET ended_at = clock_timestamp()
        WHERE id = ANY((SELECT %s::bigint[])::bigint[]) AND ended_at IS NULL
    )
    SELECT effect_id, max(token) FROM effect_lease
    WHERE effect_id = ANY({UUID_ARRAY_PARAMETER}) GROUP BY effect_id
"""


class HeldLease(NamedTuple):
    lease: Lease
    context: RecoveryContext


def acquire_leases(
    effects: Sequence[Effect], *, by: Authority, reason: str
) -> dict[UUID, HeldLease | Outcome | Problem]:
    """Return, by effect id, its new lease, its final outcome, or the problem that prevents one.

    Raises `Problem`, and leases nothing, unless `by` may recover every one of `effects`.
    """
    actor = _authorize_recovery(by, {effect.action for effect in effects})
    unknown = [effect for effect in effects if effect.outcome == Outcome.UNKNOWN]
    answers: dict[UUID, HeldLease | Outcome | Problem] = {
        effect.id: Outcome(effect.outcome) for effect in effects
    }
    if unknown:
        answers |= _build_leases(unknown, by if isinstance(by, StandingAuthority) else None)
    if leases := [answer.lease for answer in answers.values() if isinstance(answer, HeldLease)]:
        details = {str(lease.effect_id): {"token": lease.token} for lease in leases}
        entries = audit.record_entries(actor, "effect.recover", "effect", details, reason=reason)
        for lease, entry in zip(leases, entries, strict=True):
            lease.entry = entry
        db.insert_rows(leases)
    return answers


def _authorize_recovery(by: Authority, actions: set[str]) -> Actor:
    if isinstance(by, Caller):
        if "effects:recover" not in by.scopes:
            raise Problem("insufficient-scope", "This needs the scope effects:recover.")
        return by.actor
    if isinstance(by, StandingAuthority):
        in_force = StandingAuthority.objects.in_force().filter(id=by.id)
        if all(in_force.filter(action=action).exists() for action in actions):
            return by.actor
    elif isinstance(by, Actor) and by.kind in ("staff", "command"):
        return by
    raise Problem("authority-not-accepted")


def _build_leases(
    effects: Sequence[Effect], standing_authority: StandingAuthority | None
) -> dict[UUID, HeldLease | Problem]:
    """Return an unsaved lease for each of the `UNKNOWN` `effects`, or why it cannot have one."""
    loader = ContextLoader(effects)
    states = {id: row for id, *row in db.execute_sql(_NEXT_LEASES, [format_effect_ids(effects)])}

    def build_lease(effect: Effect) -> HeldLease:
        if effect.version is None:
            raise Problem("effect-in-flight")
        context = loader.build_context(effect)
        context.raise_if_overtaken(effect)
        now, token, is_held = states[effect.id]
        if is_held:
            raise Problem("recovery-in-progress")
        duration = timedelta(seconds=context.verifier.spec.timeout + LEASE_MARGIN_SECONDS)
        lease = Lease(
            effect_id=effect.id,
            token=token,
            standing_authority=standing_authority,
            effect_version=effect.version,
            record_digest=context.record_digest,
            taken_at=now,
            expires_at=now + duration,
        )
        return HeldLease(lease, context)

    answers: dict[UUID, HeldLease | Problem] = {}
    for effect in effects:
        try:
            answers[effect.id] = build_lease(effect)
        except Problem as problem:
            answers[effect.id] = problem
    return answers


def end_leases(
    effects: Sequence[Effect], held: Mapping[UUID, HeldLease], reads: Mapping[UUID, VerifierRead]
) -> dict[UUID, Outcome | Problem]:
    """End the `held` lease of each of `effects`, and record its read, if `reads` has one.

    A read is recorded only if its fencing token, record digest and effect version are current.
    Problems are returned, so that the caller commits and the lease does not last until its expiry.
    """
    lease_ids = [held[effect.id].lease.id for effect in effects]
    highest_tokens = dict(db.execute_sql(_END_LEASES, [lease_ids, format_effect_ids(effects)]))
    records = load_by_effect(RecoveryRecord, effects)
    accepted: list[RecoveryRead] = []
    answers: dict[UUID, Outcome | Problem] = {}
    for effect in (effect for effect in effects if effect.id in reads):
        lease, context = held[effect.id]
        is_current = highest_tokens.get(effect.id) == lease.token
        try:
            if not is_current or not _is_unchanged(effect, records.get(effect.id), since=lease):
                raise Problem("recovery-superseded")
            context.raise_if_overtaken(effect)
        except Problem as problem:
            answers[effect.id] = problem
            continue
        standing = lease.standing_authority
        authority = standing.label if standing else lease.entry.actor
        accepted.append(RecoveryRead(effect, context, reads[effect.id], authority, lease.id))
    results = append_results(accepted, kind=ResultKind.DURABLE)
    return answers | {
        item.effect.id: result.outcome for item, result in zip(accepted, results, strict=True)
    }


def _is_unchanged(effect: Effect, stored: RecoveryRecord | None, *, since: Lease) -> bool:
    try:
        validate_record(effect, stored)
    except InvalidRecordError:
        return False
    digest = stored and stored.digest
    return (digest, effect.version) == (since.record_digest, since.effect_version)
