"""Admission: whether a proposal may be dispatched, given its subject's earlier effects."""

from dataclasses import dataclass

from reconciliation.rules.enums import Permission, Reason

DIGEST_SEPARATOR = ":"

Errors = tuple[dict[str, str], ...]


@dataclass(frozen=True, slots=True)
class DisprovedEffect:
    """An earlier `DISPROVED` effect of the same action, with no dispatch after it.

    `is_contradicted` is true if a later read found that it took effect after all.
    """

    id: str
    has_decision: bool
    is_contradicted: bool


@dataclass(frozen=True, slots=True)
class AdmissionHistory:
    """The facts about a subject's earlier effects that the admission of one proposal depends on."""

    # The number of effects that have been admitted on the subject.
    admitted_count: int = 0
    unresolved_id: str | None = None
    # Another proposal of the same action that is waiting for approval.
    pending_approval_id: str | None = None
    disproved: tuple[DisprovedEffect, ...] = ()
    # The last effect dispatched, if it is COMMITTED with the same organization, action and input.
    same_committed_id: str | None = None
    # The restore or failover that may have left this history incomplete.
    data_loss_id: str | None = None
    verifier_finds_effect_id: bool = False

    @property
    def ids_to_reverify(self) -> list[str]:
        return [earlier.id for earlier in self.disproved if not earlier.is_contradicted]


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a proposal is `NOT_DISPATCHED`. `errors` are for the caller, in the API's format."""

    reason: Reason
    blocked_by: str | None = None
    errors: Errors = ()


PRECONDITION_FAILED = Refusal(Reason.PRECONDITION_FAILED)


@dataclass(frozen=True, slots=True)
class PreflightResults:
    """The results of the calls that precede admission, and the `history` at that time.

    `precondition_refusal` is the refusal if `preconditions_hold` is false. `policy_errors` explain
    a `permission` other than `ALLOW`.
    """

    history: AdmissionHistory
    permission: Permission = Permission.ALLOW
    preconditions_hold: bool = True
    provider_ready: bool = True
    found_lost_effect: bool = False
    precondition_refusal: Refusal = PRECONDITION_FAILED
    policy_errors: Errors = ()


@dataclass(frozen=True, slots=True)
class Admit:
    """The proposal may be dispatched."""


@dataclass(frozen=True, slots=True)
class RecordAsFound:
    """The verifier found the change, so the effect is `COMMITTED` without a dispatch."""


@dataclass(frozen=True, slots=True)
class PreflightRequired:
    """The preflight checks must run, or run again. They cannot run under the subject's lock."""


def check_unsafe_retry(history: AdmissionHistory, *, follows: str | None) -> Refusal | None:
    """Return the refusal if a dispatch could repeat an earlier effect in `history`, or else None.

    `follows` is the id of the effect that the proposal deliberately repeats.
    """
    if history.unresolved_id:
        return Refusal(Reason.UNRESOLVED_EFFECT, history.unresolved_id)
    if history.pending_approval_id:
        return Refusal(Reason.APPROVAL_PENDING, history.pending_approval_id)
    for earlier in history.disproved:
        if not earlier.has_decision:
            return Refusal(Reason.DECISION_REQUIRED, earlier.id)
    committed = [earlier.id for earlier in history.disproved if earlier.is_contradicted]
    if history.same_committed_id:
        committed.append(history.same_committed_id)
    # `follows` holds one id, so any of `committed` marks the repeat as deliberate.
    if committed and follows not in committed:
        return Refusal(Reason.ALREADY_COMMITTED, committed[-1])
    return None


def is_possibly_lost_effect(history: AdmissionHistory, refusal: Refusal | None) -> bool:
    """Return whether to ask the verifier if this proposal was dispatched before a data loss.

    `refusal` is the result of `check_unsafe_retry`. It may depend on a lost result or decision, or
    on the order of the resends, and `NOT_DISPATCHED` would be false for an effect that was sent.
    Only a verifier that matches `effectId` can detect that.
    """
    return history.data_loss_id is not None and (not refusal or history.verifier_finds_effect_id)


def decide_admission(
    history: AdmissionHistory,
    checks: PreflightResults | None,
    *,
    follows: str | None,
    has_checks: bool,
) -> Admit | Refusal | RecordAsFound | PreflightRequired:
    """Decide on an authorized proposal with valid input. A refusal has the first applicable reason.

    `checks` is None until the preflight checks have run. `has_checks` is whether the action has
    any.
    """
    if checks is None and has_checks:
        return PreflightRequired()
    if checks and checks.permission is Permission.DENY:
        return Refusal(Reason.NOT_AUTHORIZED, errors=checks.policy_errors)
    refusal = check_unsafe_retry(history, follows=follows)
    if not is_possibly_lost_effect(history, refusal):
        if refusal:
            return refusal
        if not has_checks and not history.ids_to_reverify:
            return Admit()
    # Preflight results are stale once another effect has changed the subject's history.
    if checks is None or checks.history != history:
        return PreflightRequired()
    return (
        RecordAsFound() if checks.found_lost_effect else refusal or _apply_preflight_results(checks)
    )


def _apply_preflight_results(checks: PreflightResults) -> Admit | Refusal:
    if not checks.preconditions_hold:
        return checks.precondition_refusal
    if checks.permission is not Permission.ALLOW:
        return Refusal(Reason.CLARIFICATION_NEEDED, errors=checks.policy_errors)
    if not checks.provider_ready:
        return Refusal(Reason.PROVIDER_UNREACHABLE)
    return Admit()


def split_hashes(repeat_digest: str) -> list[str]:
    """Return the hashes of a `repeat_digest`, whose format is `DEFINITION:HASH[:HASH]`.

    `DEFINITION` identifies the fields that were compared, and each hash is one way to recognize the
    change. Format versions 1 and 2 stored one hash of the whole input.
    """
    return repeat_digest.split(DIGEST_SEPARATOR)[1:] or [repeat_digest]


def is_same_change(repeat_digest: str, other_digest: str) -> bool:
    """Return whether the two repeat digests have a hash in common."""
    return not set(split_hashes(repeat_digest)).isdisjoint(split_hashes(other_digest))
