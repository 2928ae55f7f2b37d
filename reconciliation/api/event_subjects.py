"""The subjects of this app's events, for the feed's `include=record`."""

from broker.api.event_records import SubjectType
from reconciliation import serialization


def _read_effects(ids: list[str], organization_id: str, *, max_bytes: int) -> list[tuple[str, str]]:
    """Ignores `max_bytes`, as `GET /effects` does."""
    return [
        (effect["id"], serialization.encode_json(effect))
        for effect in serialization.list_effect_json(ids)
        if effect["submittedBy"]["organizationId"] == organization_id
    ]


SUBJECT_TYPES = {"effect": SubjectType("effects:read", _read_effects)}
