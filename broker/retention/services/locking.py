"""The retention lock, which is acquired before all others, and row locks on effects."""

from broker.core import db
from reconciliation.models import Effect, Subject


def lock_retention() -> None:
    """Serialize holds, policies, disposal and erasure. Partners' writes never wait on this lock."""
    db.execute_sql("SELECT broker_lock_retention()")


def lock_effects(effect_ids: list[str]) -> None:
    """Lock the subjects of `effect_ids`, then the effects: the lock order of every writer."""
    effects = Effect.objects.filter(id__in=effect_ids)
    subjects = Subject.objects.filter(key__in=set(effects.values_list("subject_id", flat=True)))
    list(subjects.order_by("key").select_for_update(no_key=True).values_list("key"))
    list(effects.order_by("id").select_for_update().values_list("id"))
