"""Retention policies and action periods. Triggers also reject any shortening of a period."""

from contextlib import suppress

from django.db import transaction

from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.models import PartnerRelationship, RetentionPolicy
from broker.core.problems import make_validation_error
from broker.core.retention_periods import parse_period
from broker.core.services.validation import validate_and_insert
from broker.retention.models import ActionPeriod
from broker.retention.retention_scan import schedule_scan
from broker.retention.services.locking import lock_retention
from reconciliation import registry
from reconciliation.services.reasons import validate_reason


@transaction.atomic
def add_policy(ref: str, period: str, *, actor: Actor) -> RetentionPolicy:
    """Create the policy `ref` with `period`, an ISO 8601 duration or `forever`."""
    policy = RetentionPolicy(ref=ref, period=_validate_period(period))
    if _is_name_misleading(ref, policy.period):
        raise make_validation_error(
            "/ref", "This name reads as another period. Choose one that does not."
        )
    validate_and_insert(policy)
    audit.record_entry(actor, "policy.added", "policy", ref, period=policy.period)
    return policy


@transaction.atomic
def lengthen_policy(ref: str, period: str, *, actor: Actor, reason: str) -> None:
    """Set the period of the policy `ref`. Raise `Problem` if `period` could end sooner."""
    reason, after = validate_reason(reason), _validate_period(period)
    lock_retention()
    queryset = RetentionPolicy.objects.filter(ref=ref)
    before = queryset.get().period
    _reject_shorter_period(before, after, "/period")
    if _is_name_misleading(ref, after):
        detail = "This policy is named after its period. Give its relationships a longer policy."
        raise make_validation_error("/period", detail)
    if after != before:
        queryset.update(period=after)
        audit.record_entry(
            actor, "policy.lengthened", "policy", ref, reason=reason, before=before, period=after
        )
        schedule_scan()


@transaction.atomic
def assign_policy(relationship_id: str, ref: str, *, actor: Actor, reason: str) -> None:
    """Apply the policy `ref` to all of a relationship's chains, existing ones included.

    Its first policy may have any period. Raise `Problem` if a later one could end sooner.
    """
    reason = validate_reason(reason)
    lock_retention()
    if (policy := RetentionPolicy.objects.filter(ref=ref).first()) is None:
        raise make_validation_error("/policy", "No retention policy has this name.")
    queryset = PartnerRelationship.objects.filter(id=relationship_id)
    before = queryset.get().retention_policy
    if before:
        _reject_shorter_period(before.period, policy.period, "/policy")
    if before != policy:
        queryset.update(retention_policy=policy)
        audit.record_entry(
            actor,
            "relationship.retention-changed",
            "relationship",
            relationship_id,
            reason=reason,
            before=before and before.ref,
            retentionPolicyRef=ref,
        )
        schedule_scan()


def store_declared_periods() -> None:
    """Store each action's `retention`, so that editing the actions file never shortens it.

    An action that declares none has no policy yet, and is skipped.
    """
    declared = {
        (name, action.spec.retention)
        for name, action in registry.get_catalog().actions.items()
        if "retention" in action.spec.model_fields_set
    }
    if missing := declared - set(ActionPeriod.objects.values_list("action", "period")):
        rows = [ActionPeriod(action=action, period=period) for action, period in missing]
        ActionPeriod.objects.bulk_create(rows, ignore_conflicts=True)


def _validate_period(text: str) -> str | None:
    try:
        return parse_period(text)
    except ValueError as error:
        raise make_validation_error("/period", str(error)) from None


def _is_name_misleading(ref: str, period: str | None) -> bool:
    """Return whether `ref` parses as a period other than `period`.

    `add_relationship --retention P7Y` uses the policy of that name, so its period must be P7Y.
    """
    with suppress(ValueError):
        return parse_period(ref) != period
    return False


def _reject_shorter_period(before: str | None, after: str | None, pointer: str) -> None:
    if db.execute_sql("SELECT broker_period_shortens(%s, %s)", [before, after])[0][0]:
        raise make_validation_error(
            pointer,
            f"A period cannot be shortened: {after} would end sooner than {before or 'forever'} "
            "for some or all chains.",
        )
