"""Notes and assignments. A note is a reason in the audit log, so erasure removes it too."""

from collections.abc import Container

from django.contrib.auth.models import User
from django.db import transaction

from broker.core import audit
from broker.core.actors import Actor
from broker.core.problems import Problem, make_validation_error
from reconciliation import repository
from reconciliation.services.reasons import validate_reason
from reconciliation.support.models import Assignment


@transaction.atomic
def add_note(effect_id: object, text: str, *, actor: Actor) -> None:
    effect = repository.lock_effect(effect_id)
    if effect.erased_at:
        raise make_validation_error(
            "/note", "This effect's personal details were erased, so it takes no notes."
        )
    audit.record_entry(actor, "effect.note", "effect", effect.id, reason=validate_reason(text))


@transaction.atomic
def assign_effect(
    effect_id: object,
    assignee: User | None,
    *,
    actor: Actor,
    reason: str = "",
    replaceable_versions: Container[str] = (),
) -> None:
    """Set the assignee, or clear it if `assignee` is None. Do nothing if it is unchanged.

    If a member other than `actor` has the effect, raise `stale-resource-version` unless
    `replaceable_versions` has that `Assignment.version`, so that nobody takes it unknowingly.
    """
    effect = repository.lock_effect(effect_id)
    current = Assignment.objects.filter(effect=effect).select_related("assignee").first()
    if (current and current.assignee) == assignee:
        return
    details = {"assignee": assignee and assignee.username}
    if current and not current.is_assigned_to(actor):
        details["takenFrom"] = name = current.assignee.username
        if current.version not in replaceable_versions:
            detail = f"{name} has it. To change that, tick “Take from {name}” in the form."
            raise Problem("stale-resource-version", detail)
    entry = audit.record_entry(
        actor, "effect.assign", "effect", effect.id, reason=reason, **details
    )
    if assignee:
        values = {"assignee": assignee, "assigned_at": entry.at}
        Assignment.objects.update_or_create(effect=effect, defaults=values)
    else:
        Assignment.objects.filter(effect=effect).delete()
