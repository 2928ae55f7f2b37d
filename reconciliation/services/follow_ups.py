"""Decisions, releases and reviews. None of them changes an outcome or sends anything."""

from collections.abc import Container

from django.db import transaction

from broker.core import audit, events
from broker.core.actors import Actor, Caller
from broker.core.problems import Problem
from broker.core.two_person_rule import is_second_person, require_second_person, require_staff
from reconciliation import repository
from reconciliation.models import Decision, Effect, Release
from reconciliation.rules.enums import Outcome
from reconciliation.services.reasons import validate_reason

REQUEST_RELEASE = "effect.request-release"
APPROVE_RELEASE = "effect.approve-release"
DECLINE_RELEASE = "effect.decline-release"
WITHDRAW_RELEASE = "effect.withdraw-release"


@transaction.atomic
def decide(effect_id: object, *, by: Actor | Caller, reason: str) -> bool:
    """Allow one more dispatch after a `DISPROVED` effect. Return False if already decided."""
    reason = validate_reason(reason)
    organization_id = None
    if isinstance(by, Caller):
        if "effects:decide" not in by.scopes:
            raise Problem("insufficient-scope", "This needs the scope effects:decide.")
        organization_id, by = by.organization_id, by.actor
    effect = repository.lock_effect(effect_id, organization_id=organization_id)
    if effect.outcome != Outcome.DISPROVED:
        raise Problem("not-disproved")
    if hasattr(effect, "decision"):
        return False
    entry = audit.record_entry(by, "effect.decide", "effect", effect.id, reason=reason)
    Decision.objects.create(effect=effect, entry=entry, decided_by=str(by), decided_at=entry.at)
    Effect.objects.filter(id=effect.id).update(needs_follow_up=False)
    events.emit_events(repository.build_effect_event(repository.DECIDED, effect, at=entry.at))
    return True


@transaction.atomic
def request_release(effect_id: object, *, actor: Actor, reason: str) -> bool:
    """Request the release of the `UNKNOWN` `effect_id`. Return False if already requested."""
    reason = validate_reason(reason)
    effect = _lock_unknown(effect_id, actor)
    if effect.current_release:
        return False
    entry = audit.record_entry(actor, REQUEST_RELEASE, "effect", effect.id, reason=reason)
    Release.objects.create(
        effect=effect, requested_by=str(actor), requested_at=entry.at, request_entry=entry
    )
    return True


@transaction.atomic
def approve_release(
    effect_id: object, *, actor: Actor, reason: str, request_ids: Container[str] | None = None
) -> bool:
    """Unblock the subject; the effect stays `UNKNOWN`. Return False if already released.

    `request_ids` are the requests that `actor` has read. If it is given and lacks the open one,
    raise `stale-resource-version`: a request can be cancelled and made again for another reason.
    """
    reason = validate_reason(reason)
    effect = _lock_unknown(effect_id, actor)
    if effect.released_at:
        return False
    if (release := _find_open_release(effect, request_ids)) is None:
        raise Problem("second-person-required", "No request to release this effect is open.")
    require_second_person(actor, requested_by=release.requested_by)
    entry = audit.record_entry(actor, APPROVE_RELEASE, "effect", effect.id, reason=reason)
    Release.objects.filter(pk=release.pk).update(
        approved_by=str(actor), approved_at=entry.at, approval_entry=entry
    )
    Effect.objects.filter(id=effect.id).update(released_at=entry.at)
    events.emit_events(repository.build_effect_event(repository.RELEASED, effect, at=entry.at))
    return True


@transaction.atomic
def decline_release(
    effect_id: object, *, actor: Actor, reason: str, request_ids: Container[str] | None = None
) -> bool:
    """Cancel another member's request. Return False if none is open. See `approve_release`."""
    reason = validate_reason(reason)
    if (release := _find_open_release(_lock_unknown(effect_id, actor), request_ids)) is None:
        return False
    detail = "You requested this release, so you cannot decline it. Withdraw the request."
    require_second_person(actor, requested_by=release.requested_by, detail=detail)
    _cancel_release(release, DECLINE_RELEASE, actor=actor, reason=reason)
    return True


@transaction.atomic
def withdraw_release(
    effect_id: object, *, actor: Actor, reason: str, request_ids: Container[str] | None = None
) -> bool:
    """Cancel the request of `actor`. Return False if none is open. See `approve_release`."""
    reason = validate_reason(reason)
    if (release := _find_open_release(_lock_unknown(effect_id, actor), request_ids)) is None:
        return False
    if is_second_person(actor, requested_by=release.requested_by):
        detail = "Only the member who requested a release can withdraw it. You can decline it."
        raise Problem("authority-not-accepted", detail)
    _cancel_release(release, WITHDRAW_RELEASE, actor=actor, reason=reason)
    return True


def _find_open_release(effect: Effect, request_ids: Container[str] | None) -> Release | None:
    release = None if effect.released_at else effect.current_release
    if release and request_ids is not None and str(release.pk) not in request_ids:
        detail = "The open request is newer than your form. Read its reason, then confirm again."
        raise Problem("stale-resource-version", detail)
    return release


def _cancel_release(release: Release, action: str, *, actor: Actor, reason: str) -> None:
    entry = audit.record_entry(actor, action, "effect", release.effect_id, reason=reason)
    Release.objects.filter(pk=release.pk).update(
        cancelled_by=str(actor), cancelled_at=entry.at, cancellation_entry=entry
    )


def _lock_unknown(effect_id: object, actor: Actor) -> Effect:
    require_staff(actor)
    effect = repository.lock_effect(effect_id)
    if effect.in_flight:
        raise Problem("effect-in-flight")
    if effect.outcome != Outcome.UNKNOWN:
        raise Problem("not-unknown")
    return effect


@transaction.atomic
def mark_followed_up(effect_id: object, *, actor: Actor, reason: str) -> bool:
    """Clear `needs_follow_up`, and return its old value. This allows no further dispatch."""
    reason = validate_reason(reason)
    effect = repository.lock_effect(effect_id)
    if effect.needs_follow_up:
        audit.record_entry(actor, "effect.follow-up", "effect", effect.id, reason=reason)
        Effect.objects.filter(id=effect.id).update(needs_follow_up=False)
    return effect.needs_follow_up


@transaction.atomic
def review_contradictions(effect_id: object, *, actor: Actor, reason: str) -> bool:
    """Mark the contradictions of `effect_id` as reviewed. Return False if none was unreviewed."""
    reason = validate_reason(reason)
    effect = repository.lock_effect(effect_id)
    unreviewed = effect.contradictions.filter(reviewed_at=None)
    if not unreviewed.exists():
        return False
    entry = audit.record_entry(
        actor, "effect.review-contradiction", "effect", effect.id, reason=reason
    )
    unreviewed.update(reviewed_at=entry.at)
    return True
