"""Pausing dispatch, and standing authorities for recovery."""

from collections.abc import Sequence
from datetime import datetime

from django.db import transaction

from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.db.advisory_locks import LockKey, acquire_advisory_lock
from broker.core.ids import generate_id
from broker.core.problems import Problem, make_validation_error
from broker.core.suspension import end_suspension
from broker.core.timestamps import format_time
from reconciliation import registry
from reconciliation.actions.catalog import Catalog
from reconciliation.actions.config_errors import suggest_name
from reconciliation.actions.loader import ActionsFileError
from reconciliation.models import Effect, Pause, StandingAuthority
from reconciliation.services import data_loss, failover
from reconciliation.services.reasons import validate_reason

_ACTIONS_FILE = Actor("system", "actions-file")


@transaction.atomic
def pause_actions(actions: Sequence[str] = (), *, actor: Actor, reason: str) -> None:
    """Reject new proposals of `actions`. If it is empty, pause every action and disposal."""
    reason = validate_reason(reason)
    for action in actions:
        _require_action(action)
    for action in actions or [Pause.EVERYTHING]:
        if not Pause.objects.filter(action=action).exists():
            entry = audit.record_entry(actor, "action.pause", "action", action, reason=reason)
            Pause.objects.bulk_create([Pause(action=action, entry=entry)], ignore_conflicts=True)


@transaction.atomic
def resume_actions(
    actions: Sequence[str] = (), *, actor: Actor, reason: str, nothing_lost: bool = False
) -> None:
    """Remove the pauses of `actions`. If it is empty, end the general pause and any suspension.

    With no `actions`, `nothing_lost` also ends the checks that follow a restore or failover.
    """
    reason = validate_reason(reason)
    # Otherwise a failover that is still undetected would pause dispatch again immediately.
    failover.detect_failover()
    paused = set(Pause.objects.select_for_update().values_list("action", flat=True))
    for action in set(actions) - paused:
        _require_action(action)
        if Pause.EVERYTHING in paused:
            raise make_validation_error(
                "/action", "Everything is paused. Resume with no action named."
            )
    if Pause.EVERYTHING in actions:
        raise make_validation_error(
            "/action", "To lift the general pause, resume with no action named."
        )
    for action in sorted(paused.intersection(actions or [Pause.EVERYTHING])):
        audit.record_entry(actor, "action.resume", "action", action, reason=reason)
        Pause.objects.filter(action=action).delete()
    if not actions:
        end_suspension(by=actor, reason=reason)
        data_loss.start_check_period(actor=actor, reason=reason, nothing_lost=nothing_lost)


def is_disposal_paused() -> bool:
    """Return True under the general pause, or before `detect_failover` has handled a change.

    A failover can lose legal holds.
    """
    return failover.has_database_changed() or Pause.objects.filter(action=Pause.EVERYTHING).exists()


@transaction.atomic
def grant_standing_authority(
    action: str, *, expires_at: datetime, actor: Actor, reason: str
) -> StandingAuthority:
    """Grant a standing authority for `action` until `expires_at`, replacing any current one."""
    reason = validate_reason(reason)
    _require_action(action)
    _reject_if_declared(action)
    return _replace_authority(action, expires_at=expires_at, actor=actor, reason=reason)


@transaction.atomic
def end_standing_authority(authority_id: object, *, actor: Actor, reason: str) -> bool:
    """End the authority `authority_id`. Return False if it had already been ended."""
    reason = validate_reason(reason)
    authority = StandingAuthority.objects.filter(id=str(authority_id)).first()
    if authority is None:
        raise Problem("not-found", "There is no such standing authority.")
    if _lock_authority(authority.action) != authority:
        return False
    if authority.is_declared:
        _reject_if_declared(authority.action)
    _end_authority(authority, actor=actor, reason=reason)
    return True


def sync_declared_authorities(catalog: Catalog) -> None:
    """Make the stored authorities match the `recovery` keys of `catalog`, and audit each change."""
    declared = {name for name in catalog.actions if has_declared_authority(catalog, name)}
    stored = StandingAuthority.objects.filter(ended_at=None, expires_at=None)
    for action in sorted(declared ^ set(stored.values_list("action", flat=True))):
        with transaction.atomic():
            current = _lock_authority(action)
            if action in declared and not (current and current.is_declared):
                reason = 'The actions file sets recovery = "automatic".'
                _replace_authority(action, expires_at=None, actor=_ACTIONS_FILE, reason=reason)
            elif action not in declared and current and current.is_declared:
                reason = 'The actions file no longer sets recovery = "automatic".'
                _end_authority(current, actor=_ACTIONS_FILE, reason=reason)


def has_declared_authority(catalog: Catalog, action: str) -> bool:
    return action in catalog.actions and catalog.actions[action].spec.recovery == "automatic"


def _reject_if_declared(action: str) -> None:
    if has_declared_authority(registry.get_catalog(), action):
        detail = f'The actions file sets recovery = "automatic" for {action}. Change it there.'
        raise make_validation_error("/action", detail)


def _lock_authority(action: str) -> StandingAuthority | None:
    """Lock `action`, and return its authority that has not been ended. It may have expired."""
    # An advisory lock, because the first grant has no row to lock.
    acquire_advisory_lock(LockKey.STANDING_AUTHORITY, action)
    return StandingAuthority.objects.filter(action=action, ended_at=None).first()


def _replace_authority(
    action: str, *, expires_at: datetime | None, actor: Actor, reason: str
) -> StandingAuthority:
    previous = _lock_authority(action)
    now = db.get_database_time()
    if expires_at and expires_at <= now:
        raise make_validation_error("/expiresAt", "Choose a time in the future.")
    authority_id = generate_id(now)
    if previous:
        _end_authority(previous, actor=actor, reason=reason, replacedBy=authority_id)
    entry = audit.record_entry(
        actor,
        "standing-authority.grant",
        "standing-authority",
        authority_id,
        reason=reason,
        actionName=action,
        expiresAt=expires_at and format_time(expires_at),
    )
    return StandingAuthority.objects.create(
        id=authority_id,
        action=action,
        entry=entry,
        granted_by=str(actor),
        granted_at=now,
        expires_at=expires_at,
    )


def _end_authority(
    authority: StandingAuthority, *, actor: Actor, reason: str, **details: str
) -> None:
    entry = audit.record_entry(
        actor,
        "standing-authority.end",
        "standing-authority",
        authority.id,
        reason=reason,
        **details,
    )
    StandingAuthority.objects.filter(id=authority.id).update(ended_at=entry.at)


def _require_action(action: str) -> None:
    # An action with an admitted effect is accepted without loading the actions file, whose
    # secrets may be missing from the environment of an operator who must pause it.
    if "\0" not in action and Effect.objects.filter(action=action, turn__isnull=False).exists():
        return
    try:
        declared = registry.get_catalog().actions
    except ActionsFileError as error:
        raise make_validation_error("/action", f"{action} cannot be looked up. {error}") from None
    if action not in declared:
        raise make_validation_error(
            "/action", f"There is no action {action}{suggest_name(action, declared) or '.'}"
        )
