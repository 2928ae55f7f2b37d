"""Recording evidence against a final result. The result itself never changes."""

from broker.core import db, events
from reconciliation import repository, serialization
from reconciliation.models import Contradiction, Effect
from reconciliation.rules.enums import ContradictionType


def record_contradiction(effect: Effect, kind: ContradictionType) -> None:
    """Insert a contradiction and its event, unless `effect` already has one of this `kind`.

    The caller holds the lock of `effect`, in the transaction that stores the evidence.
    """
    at = max(db.get_database_time(), effect.last_recorded_at)
    _, is_new = Contradiction.objects.get_or_create(
        effect=effect, doubt=kind, defaults={"found_at": at, "has_event": True}
    )
    if is_new:
        data = serialization.serialize_contradiction(kind, at)
        events.emit_events(
            repository.build_effect_event(
                repository.CONTRADICTED, effect, at=at, outcome=effect.outcome, **data
            )
        )
