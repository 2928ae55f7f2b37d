"""The Python API for guarded effects. The HTTP API calls the same functions."""

from collections.abc import Mapping, Sequence

from broker.core.actors import Caller
from broker.core.db.replication import require_replication
from broker.core.schemas import validate_schema
from reconciliation.dispatch.approved_proposals import approve_proposal
from reconciliation.dispatch.attempt import Attempt, execute_attempt
from reconciliation.dispatch.proposals import Proposal
from reconciliation.recovery import durable, live
from reconciliation.recovery.durable import Recovery
from reconciliation.recovery.live import LiveAuthority
from reconciliation.rules.enums import Outcome, Reason
from reconciliation.services import approvals, follow_ups

__all__ = [
    "Attempt",
    "Caller",
    "LiveAuthority",
    "Outcome",
    "Reason",
    "Recovery",
    "approve",
    "decide",
    "deny",
    "propose",
    "reconcile",
    "recover",
    "withdraw",
]

# Each can return a replay, which must not be acknowledged before the standby has it.
approve = require_replication()(approve_proposal)
deny = require_replication()(approvals.deny_proposal)
withdraw = require_replication()(approvals.withdraw_proposal)
decide = require_replication()(follow_ups.decide)
reconcile = require_replication()(live.reconcile)
recover = require_replication()(durable.recover)


@require_replication()
def propose(
    caller: Caller,
    *,
    action: str,
    input: Mapping[str, object],
    deduplication_key: str,
    execution_reference_id: object = None,
    on_behalf_of: str | None = None,
    follows: object = None,
    external_refs: Sequence[Mapping[str, str]] | None = None,
) -> Attempt:
    """Dispatch an effect at most once, and return the `Attempt` with its verified outcome.

    A `Problem` or a database error does not determine the outcome: call again with the same
    `deduplication_key`. Raises `RuntimeError` inside a transaction, whose rollback could not undo
    the dispatch.
    """
    body = {
        "action": action,
        "input": dict(input) if isinstance(input, Mapping) else input,
        "deduplicationKey": deduplication_key,
        "executionReferenceId": execution_reference_id and str(execution_reference_id),
        "onBehalfOf": on_behalf_of,
        "follows": follows and str(follows),
        "externalRefs": [
            dict(ref) if isinstance(ref, Mapping) else ref for ref in external_refs or ()
        ],
    }
    return execute_attempt(caller, validate_schema(Proposal, body))
