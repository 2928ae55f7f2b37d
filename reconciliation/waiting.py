"""Waiting for an effect's final result, for the REST API and MCP."""

from collections.abc import Callable
from functools import partial

from django.db import Error as DatabaseError

from broker.core.feed_watcher import EventMatcher, wait_for_state
from broker.core.problems import Problem
from reconciliation import serialization
from reconciliation.repository import Row
from reconciliation.rules.enums import Outcome


def is_settled(effect: Row) -> bool:
    """Return whether the representation `effect` is final. A pending approval is not."""
    approval = effect.get("approval") or {}
    return effect["outcome"] != Outcome.UNKNOWN and approval.get("status") != "pending"


def wait_for_effect(
    effect: Row, *, seconds: float, reauthenticate: Callable[[], object], is_proposal: bool = False
) -> Row:
    """Return the representation of `effect` once it `is_settled`, or as it is after `seconds`.

    The wait ends early on shutdown, or if too many requests wait. `reauthenticate` raises a
    `Problem` if the caller has lost access. With `is_proposal`, that or a database error returns
    `effect` unchanged: it may have been dispatched, and an error could be taken for a refusal.
    """
    if seconds <= 0 or is_settled(effect):
        return effect
    organization_id = effect["submittedBy"]["organizationId"]
    try:
        latest = wait_for_state(
            partial(serialization.get_effect_json, effect["id"], organization_id=organization_id),
            is_ready=is_settled,
            matcher=EventMatcher(organization_id, subject_id=effect["id"]),
            seconds=seconds,
            reauthenticate=reauthenticate,
        )
    except Problem, DatabaseError:
        if is_proposal:
            return effect
        raise
    return latest or effect
