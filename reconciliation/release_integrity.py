"""Verification of release requests against their audit entries, for `verify_ledger`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from broker.core.models import AuditEntry
from reconciliation.models import Effect, Release
from reconciliation.services import follow_ups

AuditFact = tuple[object, ...]
"""An audit entry's action, id, actor and time."""


def load_audit_facts(effect_ids: Sequence[str]) -> defaultdict[str, set[AuditFact]]:
    """Return what the audit log, which checkpoints cover, says of each effect's releases."""
    actions = (
        follow_ups.REQUEST_RELEASE,
        follow_ups.APPROVE_RELEASE,
        follow_ups.DECLINE_RELEASE,
        follow_ups.WITHDRAW_RELEASE,
    )
    entries = AuditEntry.objects.filter(target_id__in=effect_ids, action__in=actions)
    facts = defaultdict[str, set[AuditFact]](set)
    for target_id, *fact in entries.values_list("target_id", "action", "id", "actor", "at"):
        facts[target_id].add(tuple(fact))
    return facts


def check_releases(effect: Effect, audit_facts: set[AuditFact], *, has_event: bool) -> list[str]:
    """Return the violations in `effect.releases`. `has_event` is whether it has a released event.

    The comparison goes both ways, so a removed request or a cleared cancellation is found too.
    """
    rows, violations = effect.releases.all(), []
    approval_times = [row.approved_at for row in rows if row.approved_at]
    expected_times = [effect.released_at] if effect.released_at else []
    if approval_times != expected_times or bool(approval_times) != has_event:
        violations.append("A release was inserted, edited or removed.")
    if {fact for row in rows for fact in _iter_facts(row) if any(fact[1:])} != audit_facts:
        violations.append("Its release was edited: it does not match its audit entry.")
    return violations


def _iter_facts(row: Release) -> Iterator[AuditFact]:
    yield follow_ups.REQUEST_RELEASE, row.request_entry_id, row.requested_by, row.requested_at
    yield follow_ups.APPROVE_RELEASE, row.approval_entry_id, row.approved_by, row.approved_at
    action = follow_ups.DECLINE_RELEASE if row.is_declined else follow_ups.WITHDRAW_RELEASE
    yield action, row.cancellation_entry_id, row.cancelled_by, row.cancelled_at
