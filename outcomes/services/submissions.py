"""Submitting and correcting outcomes. Every write goes through one group committer."""

from collections.abc import Iterable
from functools import partial

from broker.core.actors import Caller
from broker.core.batches import BatchItemResult, WriteResult, process_batch, unwrap_single_result
from broker.core.db.group_commit import GroupCommitter
from outcomes.rules.confirmation_requests import parse_confirmation
from outcomes.rules.items import parse_batch_item, parse_correction, parse_submission
from outcomes.services.append import AppendRequest, append_outcomes

_committer = GroupCommitter[AppendRequest, list[BatchItemResult]](
    partial(append_outcomes, wait=False),
    write_inline=append_outcomes,
    count_items=lambda request: len(request.items),
    linger_seconds=0.002,
)


def submit_outcome(caller: Caller, body: object) -> WriteResult:
    """Validate and record the submission `body`, or raise its `Problem`."""
    return unwrap_single_result(_committer.submit(AppendRequest(caller, [parse_submission(body)])))


def correct_outcome(caller: Caller, outcome_id: str, body: object) -> WriteResult:
    """Validate and record `body` as the correction of `outcome_id`, or raise its `Problem`."""
    item = parse_correction(body, outcome_id=outcome_id)
    return unwrap_single_result(_committer.submit(AppendRequest(caller, [item])))


def confirm_outcome(caller: Caller, outcome_id: str, body: object) -> WriteResult:
    """Record `body`, the caller's confirmation or dispute of `outcome_id`, or raise a `Problem`."""
    item = parse_confirmation(body, outcome_id=outcome_id, organization_id=caller.organization_id)
    return unwrap_single_result(_committer.submit(AppendRequest(caller, [item])))


def submit_batch(
    caller: Caller, bodies: Iterable[object], *, is_large: bool = False
) -> list[BatchItemResult]:
    """Write `bodies` in one transaction. A body with `supersedes` is a correction."""
    return process_batch(
        bodies,
        parse=parse_batch_item,
        write=lambda items: _committer.submit(AppendRequest(caller, items), is_large=is_large),
    )
