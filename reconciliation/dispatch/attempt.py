"""An attempt: admit the proposal, dispatch it once, read the verifier and record the result."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, IntegrityError, connections, transaction
from django.db import Error as DatabaseError

from broker.core.actors import Caller
from broker.core.db.errors import is_database_outage
from broker.core.db.group_commit import GroupCommitter
from broker.core.problems import Problem, make_validation_error
from broker.core.startup import check_secret_key
from reconciliation import hashes, registry, repository, serialization
from reconciliation.actions.catalog import Action
from reconciliation.dispatch.admission import AdmittedEffect, UndispatchedEffect, admit_proposal
from reconciliation.dispatch.admission_facts import AlreadyRecordedError, check_admissible
from reconciliation.dispatch.proposals import PreparedProposal, Proposal, prepare_proposal
from reconciliation.dispatch.providers import get_provider_client
from reconciliation.dispatch.subject_history import undo_dispatch
from reconciliation.models import Result
from reconciliation.outbound.concurrency_limit import ConcurrencyLimiter
from reconciliation.outbound.deadlines import Deadline
from reconciliation.recovery import live, rechecks
from reconciliation.repository import ObservationSet, PendingResult, Row
from reconciliation.rules.enums import Outcome, ReadPurpose, Reason
from reconciliation.rules.evidence import (
    compute_finality_time,
    detect_late_contradiction,
    evaluate_reading,
)
from reconciliation.services.contradictions import record_contradiction

# Seconds before each retry of a result's write. The dispatch is never retried.
RESULT_RETRY_DELAYS = (0.1, 1, 2)

_process_limiter = ConcurrencyLimiter(settings.BROKER_MAX_REQUESTS // 2)
_action_limiters: dict[Action, ConcurrencyLimiter] = {}


@dataclass(frozen=True, slots=True)
class Attempt:
    """The return value of `propose`. `effect` is the API representation.

    `authority` is set only if this process recorded `UNKNOWN`.
    """

    effect: Row
    replayed: bool = False
    authority: live.LiveAuthority | None = None

    @property
    def id(self) -> str:
        return str(self.effect["id"])

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.effect["outcome"])

    @property
    def reason(self) -> Reason | None:
        return Reason(self.effect["reason"]) if self.effect["reason"] else None

    @property
    def claim(self) -> str:
        return str(self.effect["claim"])

    @property
    def output(self) -> Row | None:
        output: Row | None = self.effect["output"]
        return output


def execute_attempt(caller: Caller, proposal: Proposal) -> Attempt:
    """Run an attempt for `proposal`, or return its existing effect if it is a replay.

    Raises `Problem` if the proposal is rejected, and `RuntimeError` inside a transaction, whose
    rollback could not undo the dispatch.
    """
    require_autocommit("propose")
    return execute_prepared(prepare_proposal(caller, proposal, registry.get_catalog()))


def require_autocommit(function_name: str) -> None:
    database = connections[DEFAULT_DB_ALIAS]
    if database.in_atomic_block or not (database.connection is None or database.autocommit):
        raise RuntimeError(f"{function_name}() cannot run in a transaction or with autocommit off.")


def execute_prepared(prepared: PreparedProposal) -> Attempt:
    """Do what `execute_attempt` does, for a caller that has called `require_autocommit`."""
    try:
        _check_key_once(settings.SECRET_KEY)
        if not prepared.grant and hashes.is_approved_key(prepared.proposal.deduplication_key):
            check_admissible(prepared)
            detail = f"{hashes.APPROVED_KEY_PREFIX} and an id is reserved for approved effects."
            raise make_validation_error("/deduplicationKey", detail)
        if prepared.definition_error:
            check_admissible(prepared)
            raise prepared.definition_error
        if prepared.refusal or prepared.action is None:
            return _admit_and_dispatch(prepared)
        with _try_acquire_slots(prepared.action, prepared.caller.organization_id) as is_acquired:
            if is_acquired:
                return _admit_and_dispatch(prepared)
        check_admissible(prepared)
        detail = "Your organization's share of this action's `concurrency` is in use. Resend soon."
        raise Problem("rate-limited", detail)
    except AlreadyRecordedError:
        return replay_attempt(prepared.id)


def replay_attempt(effect_id: str) -> Attempt:
    """Return the current state of the recorded `effect_id`. Sends nothing."""
    repository.record_if_lost(effect_id)
    return Attempt(serialization.get_effect_json(effect_id), replayed=True)


def schedule_attempt_rechecks(attempt: Attempt) -> None:
    """Have this process recheck the effect of `attempt`, if it recorded that as `UNKNOWN`."""
    if attempt.authority:
        action = registry.get_catalog().actions[attempt.effect["action"]]
        rechecks.schedule_rechecks(action.name, attempt.authority, action.spec.recheck)


@contextmanager
def _try_acquire_slots(action: Action, organization_id: str) -> Iterator[bool]:
    """Yield whether the organization is within its share of the action and process limits."""
    if (limiter := _action_limiters.get(action)) is None:
        limiter = _action_limiters.setdefault(action, ConcurrencyLimiter(action.spec.concurrency))
    count = registry.get_catalog().organization_count
    with (
        limiter.try_acquire(organization_id, action.organization_count) as is_acquired,
        _process_limiter.try_acquire(organization_id, count) as has_process_slot,
    ):
        yield is_acquired and has_process_slot


@cache
def _check_key_once(_key: str) -> None:
    """Check the secret key, since a Python caller skips the startup checks.

    Under another key, subjects would have other hashes, and no prior effect would block a dispatch.
    """
    with transaction.atomic(durable=True):
        check_secret_key()


def _admit_and_dispatch(prepared: PreparedProposal) -> Attempt:
    admitted = admit_proposal(prepared)
    effect, details, _ = admitted.rows
    if isinstance(admitted, UndispatchedEffect):
        if admitted.new_approval:
            return Attempt(serialization.get_effect_json(prepared.id))
        return Attempt(serialization.serialize_effect(effect, details, [admitted.result]))
    observations = ObservationSet(prepared.id)
    result = _send_and_verify(prepared, admitted, observations)
    if not _record_with_retries(PendingResult(effect, result, observations)):
        return Attempt(serialization.get_effect_json(prepared.id))
    authority = live.create_live_authority(result) if result["outcome"] is Outcome.UNKNOWN else None
    return Attempt(serialization.serialize_effect(effect, details, [result]), authority=authority)


def _send_and_verify(
    prepared: PreparedProposal, admitted: AdmittedEffect, observations: ObservationSet
) -> Row:
    """Dispatch once and read the verifier. Add both to `observations`, and return the result."""
    action, effect, clock = admitted.action, admitted.rows.effect, admitted.clock
    timeout, verifier = action.spec.provider.timeout, action.verifier
    dispatch_deadline = effect.submitted_at + timedelta(seconds=timeout)
    deadline = Deadline(timeout, start=clock.requested_at)
    assert prepared.provider_request

    sent_at = clock.get_time()
    response, reason = get_provider_client(action).send(prepared.provider_request, deadline)
    observed_at = clock.get_time()
    observations.add_response(response, sent_at=sent_at, observed_at=observed_at)
    if reason:
        return repository.build_result(effect, Outcome.NOT_DISPATCHED, reason, at=observed_at)

    final_from = compute_finality_time(
        verifier.finality_delays,
        dispatch_deadline=dispatch_deadline,
        observed=response.observed,
        observed_at=observed_at,
    )
    began_at = clock.get_time()
    reading = verifier.reader.read(prepared.request)
    present_from = verifier.get_present_from(effect.submitted_at)
    evaluation = evaluate_reading(
        reading, began_at=began_at, final_from=final_from, present_from=present_from
    )
    observations.add_reading(
        reading,
        purpose=ReadPurpose.ORIGINAL,
        began_at=began_at,
        verifier=verifier.label,
        verdict=evaluation.verdict,
    )
    return repository.build_result(
        effect,
        evaluation.outcome,
        evaluation.reason,
        at=clock.get_time(),
        read=observations.reads[0],
        output=prepared.build_output_document(reading.output),
    )


def _record_group(group: list[PendingResult]) -> list[bool]:
    try:
        repository.record_results(group, lock_timeout=repository.GROUP_LOCK_TIMEOUT)
    except DatabaseError as error:
        if not repository.is_write_conflict(error):
            raise
        return [False] * len(group)
    return [True] * len(group)


_result_committer = GroupCommitter(_record_group, yields_cpu=True)


def _record_with_retries(pending: PendingResult) -> bool:
    """Write `pending` in a group commit, or else individually. Repeating the write is safe.

    Return False if another result became the effect's original one.
    """
    is_sent = pending.result["outcome"] is not Outcome.NOT_DISPATCHED
    with suppress(DatabaseError, Problem):
        if is_sent and _result_committer.submit(pending):
            return True
    for delay in RESULT_RETRY_DELAYS:
        try:
            return _record_individually(pending)
        except DatabaseError as error:
            if not is_database_outage(error):
                raise
            time.sleep(delay)
    return _record_individually(pending)


def _record_individually(pending: PendingResult) -> bool:
    effect, result, observations = pending
    try:
        if result["outcome"] is Outcome.NOT_DISPATCHED:
            with transaction.atomic():
                undo_dispatch(effect_id=str(effect.id), subject_key=str(effect.subject_id))
                repository.record_results([pending])
        else:
            repository.record_results([pending])
    except IntegrityError:
        original = Result.objects.filter(effect_id=effect.id, number=1).first()
        if original is None:
            raise
        # The ids are equal if an earlier write was committed but not acknowledged.
        if str(original.id) != result["id"]:
            _record_late_observations(observations)
            return False
    return True


@transaction.atomic
def _record_late_observations(observations: ObservationSet) -> None:
    """Store the `observations` of an attempt that already has a `process-lost` result.

    No result changes. Evidence against a final result is recorded as a contradiction.
    """
    effect = repository.lock_effect(observations.effect_id)
    if hasattr(effect, "observation"):
        return
    [observation] = observations.responses
    observation["late"] = True
    for read in observations.reads:
        read["purpose"] = ReadPurpose.LATE
    observations.save(erased=effect.erased_at is not None)
    contradiction = detect_late_contradiction(
        Outcome(effect.outcome),
        observed=observation["observed"],
        verdict=observations.reads[0]["verdict"] if observations.reads else None,
    )
    if contradiction:
        record_contradiction(effect, contradiction)
