"""Pure rules: whether a chain or an effect is eligible for disposal, and what blocks it."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class TargetType(StrEnum):
    """The unit of review and disposal: a chain, or an effect that has no reference."""

    CHAIN = "reference"
    EFFECT = "effect"


class Blocker(StrEnum):
    HELD = "held"
    DISPUTED = "disputed"
    CONFLICTING = "conflicting"
    UNRESOLVED_EFFECT = "unresolved-effect"
    DECISION_REQUIRED = "decision-required"
    UNREVIEWED_CONTRADICTION = "unreviewed-contradiction"


class ItemStatus(StrEnum):
    """The status of one item of a disposal, stored in `DisposalItem.fate`."""

    WAITING = "waiting"
    HELD = "held"
    DISPOSED = "disposed"
    CHANGED = "changed"
    NOT_DUE = "not-due"
    GONE = "gone"
    FAILED = "failed"
    WITHDRAWN = "withdrawn"


OPEN_ITEM_STATUSES = (ItemStatus.WAITING, ItemStatus.HELD)


@dataclass(frozen=True, slots=True)
class RetentionStatus:
    """The retention facts of a chain with its effects, or of an effect that has no reference."""

    id: str
    kind: str
    scope: str
    """A chain's relationship, or an effect's action."""
    organization_ids: list[str]
    policy: str | None
    period: str | None
    last_at: datetime
    keep_until: datetime | None
    """None if the period never ends."""
    records: int
    effects: int
    results: int
    left_open: bool
    disputed: bool
    conflicting: bool
    unresolved: bool
    undecided: bool
    has_unreviewed_contradiction: bool
    hold_ids: list[str]
    now: datetime

    @property
    def is_due(self) -> bool:
        return self.keep_until is not None and self.keep_until <= self.now

    @property
    def blockers(self) -> list[Blocker]:
        conditions = {
            Blocker.HELD: bool(self.hold_ids),
            Blocker.DISPUTED: self.disputed,
            Blocker.CONFLICTING: self.conflicting,
            Blocker.UNRESOLVED_EFFECT: self.unresolved,
            Blocker.DECISION_REQUIRED: self.undecided,
            Blocker.UNREVIEWED_CONTRADICTION: self.has_unreviewed_contradiction,
        }
        return [blocker for blocker, applies in conditions.items() if applies]

    @property
    def is_eligible(self) -> bool:
        return self.is_due and not self.blockers

    @property
    def extent(self) -> str:
        """The row counts as text. They only increase, so any added row changes this value."""
        return f"{self.records}/{self.effects}/{self.results}"


def get_item_status(status: RetentionStatus | None, *, proposed_extent: str) -> ItemStatus:
    """Return the new status of an approved item, given its target's current `status`.

    `status` is None if the target no longer exists. The approval covers only the rows that existed
    at the proposal, so the item is CHANGED if the extent differs from `proposed_extent`.
    """
    if status is None:
        return ItemStatus.GONE
    if status.extent != proposed_extent:
        return ItemStatus.CHANGED
    if not status.is_due:
        return ItemStatus.NOT_DUE
    if status.hold_ids:
        return ItemStatus.HELD
    return ItemStatus.CHANGED if status.blockers else ItemStatus.DISPOSED
