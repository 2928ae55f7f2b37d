"""Checks that call other systems before a dispatch. They hold no lock and no connection."""

import logging
from dataclasses import replace

from django.db import transaction

from broker.core.problems import Problem
from reconciliation import repository
from reconciliation.actions.catalog import Action
from reconciliation.dispatch.lost_effects import LostEffectError, find_lost_effect
from reconciliation.dispatch.preconditions import build_refusal_errors, check_precondition
from reconciliation.dispatch.proposals import PreparedProposal
from reconciliation.dispatch.providers import get_provider_client
from reconciliation.models import Effect
from reconciliation.outbound import http
from reconciliation.outbound.deadlines import Deadline
from reconciliation.plugins import PolicyResult
from reconciliation.recovery.context import load_recovery_context
from reconciliation.rules.admission import (
    AdmissionHistory,
    PreflightResults,
    check_unsafe_retry,
    is_possibly_lost_effect,
)
from reconciliation.rules.enums import (
    ContradictionType,
    Permission,
    ReadPurpose,
    Reason,
    Verdict,
)
from reconciliation.services.contradictions import record_contradiction

logger = logging.getLogger(__name__)


def has_preflight_checks(action: Action) -> bool:
    return bool(action.policy or action.precondition or get_provider_client(action).needs_token)


def run_preflight_checks(
    prepared: PreparedProposal,
    action: Action,
    history: AdmissionHistory,
    observations: repository.ObservationSet,
) -> PreflightResults:
    """Evaluate the policy, lost-effect lookup, credentials, re-verification and precondition.

    The results are valid only while the subject's history equals `history`. Reads that belong to
    this proposal are added to `observations`. Raises `LostEffectError` if it must be resent later.
    """
    policy_result = _evaluate_policy(prepared, action)
    permission = policy_result.permission
    refusal = check_unsafe_retry(history, follows=prepared.proposal.follows)
    # Before the precondition, which the lost effect's own change would make fail.
    is_found = (
        permission is not Permission.DENY
        and is_possibly_lost_effect(history, refusal)
        and find_lost_effect(prepared, action, observations, would_dispatch=refusal is None)
    )
    if is_found and history.unresolved_id:
        # If recorded now, it would be the subject's last effect and hide the unresolved one.
        raise LostEffectError(
            "The verifier found it, but an earlier effect on its subject is unresolved."
        )
    if is_found and prepared.is_lost_after_approval and history.pending_approval_id:
        raise LostEffectError(
            "The verifier found it, but another proposal on its subject is waiting for approval."
        )
    is_denied = permission is Permission.DENY
    reason = Reason.NOT_AUTHORIZED if is_denied else Reason.CLARIFICATION_NEEDED
    results = PreflightResults(
        history,
        permission,
        preconditions_hold=False,
        found_lost_effect=is_found,
        policy_errors=build_refusal_errors(reason, [policy_result.message or ""]),
    )
    if is_denied or refusal or is_found:
        return results
    return _check_readiness(prepared, action, results, observations)


def _check_readiness(
    prepared: PreparedProposal,
    action: Action,
    results: PreflightResults,
    observations: repository.ObservationSet,
) -> PreflightResults:
    """Return `results` with those of the credentials, re-verification and precondition."""
    if is_built_later := action.spec.needs_precondition_output:
        prepared.provider_request = None
    # Fetch the token first, to minimize the time between the reads and the dispatch.
    is_ready = results.permission is Permission.ALLOW and _fetch_credentials(prepared, action)
    prior_ids = results.history.ids_to_reverify
    verdicts = [_reverify_disproved(prior_id, prepared) for prior_id in prior_ids]
    if any(verdict is not Verdict.ABSENT_FINAL for verdict in verdicts):
        return results
    if action.precondition and (refusal := check_precondition(prepared, action, observations)):
        return replace(results, precondition_refusal=refusal)
    if is_ready and is_built_later:
        is_ready = _fetch_credentials(prepared, action)
    return replace(results, preconditions_hold=True, provider_ready=is_ready)


def _evaluate_policy(prepared: PreparedProposal, action: Action) -> PolicyResult:
    policy, spec = action.policy, action.spec.policy
    if policy is None or spec is None:
        return PolicyResult(Permission.ALLOW)
    try:
        result, _ = policy.read(prepared.request, Deadline(spec.timeout))
    except Exception as error:
        result = error
    if isinstance(result, Permission):
        return PolicyResult(result)
    if (
        isinstance(result, PolicyResult)
        and isinstance(result.permission, Permission)
        and isinstance(result.message, str | None)
    ):
        return result
    # Log only the type: a message could contain the input, and logs cannot be erased.
    logger.warning(
        "The policy of %s returned or raised %s: DENY.", action.name, type(result).__name__
    )
    return PolicyResult(Permission.DENY)


def _fetch_credentials(prepared: PreparedProposal, action: Action) -> bool:
    try:
        get_provider_client(action).authorize(prepared.provider_request)
    except http.ConnectError as error:
        logger.warning("The provider of %s cannot be used. %s", action.name, str(error))
        return False
    return True


def _reverify_disproved(effect_id: str, prepared: PreparedProposal) -> Verdict:
    """Read the verifier of the DISPROVED `effect_id`. A present verdict adds a contradiction."""
    try:
        prior = Effect.objects.get(id=effect_id)
        if prior.erased_at and not prepared.has_repeat_digest(prior.repeat_digest):
            # It cannot be verified again, and `prepared` does not repeat it: keep its verdict.
            return Verdict.ABSENT_FINAL
        context = load_recovery_context(prior, same_input=prepared.input_text)
    except (Problem, Effect.DoesNotExist) as error:
        logger.warning("Effect %s cannot be reverified: %s", effect_id, error)
        return Verdict.INDETERMINATE
    read = context.read_verifier()
    with transaction.atomic():
        effect = repository.lock_effect(effect_id)
        evaluation, observations = context.evaluate_reading(
            effect, read, purpose=ReadPurpose.BEFORE_RETRY
        )
        observations.save(erased=effect.erased_at is not None)
        if evaluation.verdict is Verdict.PRESENT:
            record_contradiction(effect, ContradictionType.LANDED_AFTER_ALL)
    return evaluation.verdict
