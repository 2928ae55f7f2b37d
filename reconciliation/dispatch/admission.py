"""Admission: decide under the subject's lock whether a proposal may be dispatched, and commit it.

Every effect is written by `admit_in_transaction`. Concurrent proposals share one call of it, and
so one WAL flush. A shared transaction waits only briefly for a lock; a proposal that it leaves
unwritten repeats the call in its own thread, so one locked row delays no other effect.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, assert_never

from django.db import Error as DatabaseError
from django.db import IntegrityError, transaction

from broker.core import db
from broker.core.db.group_commit import GroupCommitter
from reconciliation import registry, repository
from reconciliation.actions.catalog import Action
from reconciliation.dispatch import admission_facts, approval_admission, subject_history
from reconciliation.dispatch.admission_facts import AdmissionFacts, Rejection
from reconciliation.dispatch.approval_admission import ExpiredApproval, NewApproval
from reconciliation.dispatch.preflight import has_preflight_checks, run_preflight_checks
from reconciliation.dispatch.proposals import PreparedProposal
from reconciliation.dispatch.subject_history import SubjectHistory
from reconciliation.models import Effect
from reconciliation.outbound.deadlines import get_monotonic_time
from reconciliation.repository import EffectRows, ObservationSet, PendingResult, Row
from reconciliation.rules import claims
from reconciliation.rules.admission import (
    AdmissionHistory,
    Admit,
    PreflightRequired,
    PreflightResults,
    RecordAsFound,
    Refusal,
    decide_admission,
)
from reconciliation.rules.enums import DATA_LOSS_AUTHORITY, Outcome, Reason
from reconciliation.services import approvals, case_variants, failover

# The preflight checks are repeated if the subject's history changes while they run.
MAX_PREFLIGHT_ROUNDS = 3
# A statement that took longer may have waited for a lock, and missed a pause that came meanwhile.
MAX_FACTS_AGE_SECONDS = 0.02


class DatabaseClock(NamedTuple):
    """A reading of the database's clock, and the monotonic time at which it was requested."""

    database_time: datetime
    requested_at: float

    def get_time(self) -> datetime:
        """Extrapolate the reading. It can run ahead, so a deadline ends early and never late."""
        return self.database_time + timedelta(seconds=get_monotonic_time() - self.requested_at)


@dataclass(frozen=True, slots=True)
class AdmittedEffect:
    """Permission to dispatch. Only the request whose commit was acknowledged holds one."""

    action: Action
    rows: EffectRows
    clock: DatabaseClock


@dataclass(frozen=True, slots=True)
class UndispatchedEffect:
    """An effect that is committed with its final result: refused, or found after a data loss.

    `new_approval` is set if it was refused as `approval-required`.
    """

    rows: EffectRows
    result: Row
    new_approval: NewApproval | None = None


class AdmissionRequest(NamedTuple):
    """A proposal, with the results of its last preflight round and the number of rounds so far."""

    prepared: PreparedProposal
    observations: ObservationSet
    checks: PreflightResults | None = None
    round_count: int = 0


class Retry(Enum):
    """A shared transaction did not decide the request, which must run in one of its own."""

    INDIVIDUALLY = auto()


# A subject's history or, if it was not read, the request's decision.
_HistoryResult = SubjectHistory | Rejection | Retry


class _LockedState(NamedTuple):
    """What `_lock_and_read` found. `requested_at` is the monotonic time before `facts` was read."""

    histories: list[_HistoryResult]
    facts: list[AdmissionFacts]
    requested_at: float
    inserted_subjects: set[str]


_WrittenEffect = AdmittedEffect | UndispatchedEffect
# An `AdmissionHistory` means that nothing was written, and that preflight checks must run first.
_Decision = _WrittenEffect | AdmissionHistory | Rejection | ExpiredApproval | Retry


def admit_proposal(prepared: PreparedProposal) -> AdmittedEffect | UndispatchedEffect:
    """Commit the effect of `prepared` as in flight, refused or found.

    Raises `AlreadyRecordedError` for a replay, and `Problem` if the proposal is rejected.
    """
    request = AdmissionRequest(prepared, ObservationSet(prepared.id))
    while True:
        # An approval shares no transaction, because it can raise `Problem` under the lock.
        decision = Retry.INDIVIDUALLY if prepared.grant else _committer.submit(request)
        if decision is Retry.INDIVIDUALLY:
            decision = _admit_individually(request)
        match decision:
            case AdmittedEffect() | UndispatchedEffect():
                return decision
            case AdmissionHistory():
                assert prepared.action
                checks = run_preflight_checks(
                    prepared, prepared.action, decision, request.observations
                )
                request = request._replace(checks=checks, round_count=request.round_count + 1)
            case ExpiredApproval():
                approvals.expire_if_due(decision.proposal_id)
            case Rejection.DATABASE_CHANGED:
                failover.detect_failover()
            case Rejection():
                raise admission_facts.make_rejection_error(decision, prepared)


def _admit_group(requests: list[AdmissionRequest]) -> list[_Decision]:
    try:
        return admit_in_transaction(requests, lock_timeout=repository.GROUP_LOCK_TIMEOUT)
    except DatabaseError as error:
        if not repository.is_write_conflict(error):
            raise
        return [Retry.INDIVIDUALLY] * len(requests)


_committer = GroupCommitter(_admit_group, yields_cpu=True)


def _admit_individually(request: AdmissionRequest) -> _Decision:
    try:
        [decision] = admit_in_transaction([request])
    except IntegrityError:
        # A concurrent proposal with the same key shares no lock if its subject differs.
        if Effect.objects.filter(id=request.prepared.id).exists():
            admission_facts.check_admissible(request.prepared)
        raise
    assert decision is not Retry.INDIVIDUALLY
    return decision


def admit_in_transaction(
    requests: Sequence[AdmissionRequest], *, lock_timeout: str | None = None
) -> list[_Decision]:
    """Lock, decide and commit `requests` in one transaction. Return a decision for each.

    A request gets `Retry.INDIVIDUALLY` if its history is slow to read, or if an earlier one in
    `requests` wrote an effect with the same id or subject.
    """
    decisions: list[_Decision] = []
    written: list[tuple[ObservationSet, _WrittenEffect]] = []
    used_keys: set[str | None] = set()
    with transaction.atomic(durable=True):
        state = _lock_and_read([request.prepared for request in requests], lock_timeout)
        for request, history, facts in zip(requests, state.histories, state.facts, strict=True):
            keys = {request.prepared.id, request.prepared.folded_key} - {None}
            decision: _Decision = Retry.INDIVIDUALLY
            if used_keys.isdisjoint(keys):
                decision = facts.rejection or _decide_request(
                    request, history, facts, state.requested_at
                )
            decisions.append(decision)
            if isinstance(decision, AdmittedEffect | UndispatchedEffect):
                _insert_case_variant(request.prepared)
                if request.prepared.grant:
                    approval_admission.record_grant(request.prepared, decision.rows.effect)
                written.append((request.observations, decision))
                used_keys |= keys
        if written:
            _write_effects(written)
            subject_history.delete_subjects(state.inserted_subjects - used_keys)
        else:
            # Not through psycopg, whose rollback also deallocates every prepared statement.
            with db.hold_connection() as connection:
                connection.pgconn.exec_(b"ROLLBACK")
    return decisions


def _insert_case_variant(prepared: PreparedProposal) -> None:
    if prepared.is_case_variant:
        case_variants.insert_variant(str(prepared.subject_key), folded_key=str(prepared.folded_key))


def _lock_and_read(proposals: list[PreparedProposal], lock_timeout: str | None) -> _LockedState:
    """Lock the references and subjects of `proposals`, and read the state under those locks.

    A subject is locked by inserting it or, if it exists, with `select_for_update`. Either can wait
    for another writer, so the facts are then read again. Rejections need no lock.
    """
    non_participants = admission_facts.lock_references(proposals, lock_timeout)
    for prepared in proposals:
        prepared.subject_key = prepared.folded_key
    keys = {prepared.folded_key for prepared in proposals if prepared.folded_key}
    requested_at = get_monotonic_time()
    facts = admission_facts.read_facts(
        proposals, non_participants, insert_subjects=keys, lock_timeout=lock_timeout
    )
    pairs = list(zip(proposals, facts, strict=True))
    existing = keys - {prepared.folded_key for prepared, row in pairs if row.is_subject_inserted}
    histories: list[_HistoryResult] = [SubjectHistory(item, []) for item in proposals]
    is_stale = _may_have_waited(facts[-1], requested_at)
    to_read = [
        index
        for index, prepared in enumerate(proposals)
        if prepared.folded_key in existing or prepared.is_case_sensitive
    ]
    if is_stale or any(not facts[index].rejection for index in to_read):
        subject_history.lock_subjects(existing)
        for index in to_read:
            prepared = proposals[index]
            can_delay_others = len(proposals) > 1 and prepared.folded_key in existing
            histories[index] = _read_history(prepared, can_delay_others=can_delay_others)
        requested_at = get_monotonic_time()
        facts = admission_facts.read_facts(proposals, non_participants)
    return _LockedState(histories, facts, requested_at, keys - existing)


def _may_have_waited(facts: AdmissionFacts, requested_at: float) -> bool:
    """Return whether the statement that read `facts` exceeded `MAX_FACTS_AGE_SECONDS`.

    A busy process's own measurement includes its wait for the GIL. The database's excludes that,
    but is negative if its clock stepped back.
    """
    is_slow = get_monotonic_time() - requested_at > MAX_FACTS_AGE_SECONDS
    return is_slow and not 0 <= facts.elapsed_seconds <= MAX_FACTS_AGE_SECONDS


def _read_history(prepared: PreparedProposal, *, can_delay_others: bool) -> _HistoryResult:
    """If `can_delay_others`, a history that takes a scan of the subject's effects is not read."""
    if can_delay_others and subject_history.should_compare_all(prepared):
        return Retry.INDIVIDUALLY
    return subject_history.resolve_history(prepared) or Rejection.OTHER_CASE_VARIANTS


def _decide_request(
    request: AdmissionRequest, history: _HistoryResult, facts: AdmissionFacts, requested_at: float
) -> _Decision:
    """Decide `request`, and build its rows. If it is admitted, update its subject's `history`."""
    if not isinstance(history, SubjectHistory):
        return history
    prepared, action, now = request.prepared, request.prepared.action, facts.now
    if expired := approval_admission.find_expired_approval(history, now):
        return expired
    if refusal := (prepared.grant and approval_admission.check_grant(history)) or prepared.refusal:
        return _refuse_request(request, history, facts, refusal)
    assert action
    summary = _summarize_history(history, action, facts)
    checks, follows = request.checks, prepared.proposal.follows
    has_checks = has_preflight_checks(action)
    match admission_decision := decide_admission(
        summary, checks, follows=follows, has_checks=has_checks
    ):
        case Refusal():
            return _refuse_request(request, history, facts, admission_decision)
        case PreflightRequired() if request.round_count < MAX_PREFLIGHT_ROUNDS:
            return summary
        case PreflightRequired() if summary.data_loss_id:
            return Rejection.SUBJECT_BUSY_AFTER_DATA_LOSS
        case PreflightRequired():
            return build_refusal(history, Refusal(Reason.PRECONDITION_FAILED), at=now)
        case Admit():
            return _admit_or_request_approval(history, summary, facts, requested_at)
        case RecordAsFound():
            return _build_found_effect(request, history, summary, facts)
        case _:
            assert_never(admission_decision)


def _refuse_request(
    request: AdmissionRequest, history: SubjectHistory, facts: AdmissionFacts, refusal: Refusal
) -> UndispatchedEffect:
    """Build a refusal. After a data loss, only a verifier read supports the claim "not sent"."""
    is_unverified = facts.data_loss_id and not request.observations.reads
    authority = claims.UNVERIFIED_REFUSAL_AUTHORITY if is_unverified else None
    return build_refusal(history, refusal, at=facts.now, authority=authority)


def _summarize_history(
    history: SubjectHistory, action: Action, facts: AdmissionFacts
) -> AdmissionHistory:
    """Add the active data loss or, for an approved proposal, any since that was made."""
    summary, grant = history.summarize(), history.prepared.grant
    earlier_loss_id = str(grant.data_loss.id) if grant and grant.data_loss else None
    if not (loss_id := facts.data_loss_id or earlier_loss_id):
        return summary
    finds_id = action.verifier.matches_effect_id("present")
    return replace(summary, data_loss_id=loss_id, verifier_finds_effect_id=finds_id)


def _admit_or_request_approval(
    history: SubjectHistory, summary: AdmissionHistory, facts: AdmissionFacts, requested_at: float
) -> _Decision:
    prepared = history.prepared
    assert prepared.action
    if prepared.needs_approval:
        return _build_pending_proposal(history, at=facts.now, data_loss_id=None)
    if prepared.grant:
        approval_admission.require_previewed_request(prepared)
    if not (rows := _build_admitted_rows(history, summary, facts)):
        return Rejection.VERIFIER_MODIFIED
    transaction.on_commit(
        partial(failover.set_last_admission, rows.effect, database=facts.database)
    )
    return AdmittedEffect(prepared.action, rows, DatabaseClock(facts.now, requested_at))


def _build_found_effect(
    request: AdmissionRequest,
    history: SubjectHistory,
    summary: AdmissionHistory,
    facts: AdmissionFacts,
) -> _Decision:
    """The result commits with the effect, so that nothing can dispatch it."""
    if request.prepared.is_lost_after_approval:
        # It is pending again, and approving it records the effect that was found.
        return _build_pending_proposal(history, at=facts.now, data_loss_id=summary.data_loss_id)
    if not (rows := _build_admitted_rows(history, summary, facts)):
        return Rejection.VERIFIER_MODIFIED
    result = repository.build_result(
        rows.effect,
        Outcome.COMMITTED,
        None,
        at=facts.now,
        read=request.observations.reads[-1],
        output=request.prepared.build_output_document(request.observations.last_output),
        authority=f"{DATA_LOSS_AUTHORITY}{summary.data_loss_id}",
    )
    return UndispatchedEffect(rows, result)


def _build_admitted_rows(
    history: SubjectHistory, summary: AdmissionHistory, facts: AdmissionFacts
) -> EffectRows | None:
    """Update `history`, and return the new rows; or None if the verifier was edited after use."""
    action = history.prepared.action
    assert action
    is_registered = facts.verifier_digest == action.verifier.digest
    if not is_registered and not registry.register_verifier(action.verifier):
        return None
    history.consume_decisions()
    turn = summary.admitted_count + 1
    return history.prepared.build_admitted_rows(action, turn=turn, at=facts.now)


def build_refusal(
    history: SubjectHistory, refusal: Refusal, *, at: datetime, authority: str | None = None
) -> UndispatchedEffect:
    """Build the rows and the `NOT_DISPATCHED` result of `history.prepared`."""
    is_foreign = history.belongs_to_other_organization(refusal.blocked_by)
    rows = history.prepared.build_refused_rows(refusal, by_other_organization=is_foreign, at=at)
    result = repository.build_result(
        rows.effect, Outcome.NOT_DISPATCHED, refusal.reason, at=at, authority=authority
    )
    return UndispatchedEffect(rows, result)


def _build_pending_proposal(
    history: SubjectHistory, *, at: datetime, data_loss_id: str | None
) -> UndispatchedEffect:
    refused = build_refusal(history, Refusal(Reason.APPROVAL_REQUIRED), at=at)
    new_approval = approval_admission.build_approval(
        history.prepared, refused.rows.effect, data_loss_id=data_loss_id
    )
    return replace(refused, new_approval=new_approval)


def _write_effects(written: list[tuple[ObservationSet, _WrittenEffect]]) -> None:
    repository.insert_effects([decision.rows for _, decision in written])
    results = []
    for observations, decision in written:
        if isinstance(decision, UndispatchedEffect):
            results.append(PendingResult(decision.rows.effect, decision.result, observations))
        elif observations.reads:
            observations.save()
    if results:
        repository.record_results(results)
    for _, decision in written:
        if isinstance(decision, UndispatchedEffect) and decision.new_approval:
            approval, preview = decision.new_approval
            approvals.insert_approval(approval, proposal=decision.rows.effect, preview=preview)
