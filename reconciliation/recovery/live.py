"""Live reconciliation, which only the process that recorded an `UNKNOWN` result can run."""

import os
from typing import NamedTuple, NoReturn, final
from weakref import WeakKeyDictionary

from django.db import transaction

from broker.core.problems import Problem
from reconciliation import repository, serialization
from reconciliation.recovery.context import load_recovery_context
from reconciliation.recovery.results import RecoveryRead, append_results
from reconciliation.repository import Row
from reconciliation.rules.enums import Outcome, ResultKind
from reconciliation.rules.rechecks import Progress


@final
class LiveAuthority:
    """An opaque capability to reconcile one result. Only this process can map it to the result."""

    __slots__ = ("__weakref__",)

    def __new__(cls) -> LiveAuthority:
        raise TypeError("A LiveAuthority is created only by recording an UNKNOWN result.")

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("A LiveAuthority cannot be copied or pickled.")


class _Grant(NamedTuple):
    effect_id: str
    result_id: str


_grants: WeakKeyDictionary[LiveAuthority, _Grant] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_grants.clear)


def create_live_authority(result: Row) -> LiveAuthority:
    """Return an authority for the committed original `result`. Only its attempt may call this."""
    authority = object.__new__(LiveAuthority)
    _grants[authority] = _Grant(result["effect_id"], result["id"])
    return authority


def reconcile(authority: LiveAuthority) -> Row:
    """Read the verifier unless the outcome is final, and return the effect's representation."""
    reverify_effect(authority)
    return serialization.get_effect_json(_grants[authority].effect_id)


def reverify_effect(authority: LiveAuthority) -> Progress | None:
    """Read the verifier and record the result. Returns None once the effect is resolved."""
    grant = _grants.get(authority) if type(authority) is LiveAuthority else None
    if grant is None:
        raise Problem("authority-not-accepted", "This process holds no such live authority.")
    with transaction.atomic(durable=True):
        effect = repository.lock_effect(grant.effect_id)
        # After a restore, the same effect id may belong to another attempt.
        if not effect.results.filter(id=grant.result_id, number=1).exists():
            raise Problem("authority-not-accepted", "The live authority's result does not exist.")
        if effect.outcome != Outcome.UNKNOWN:
            return None
        context = load_recovery_context(effect)
        context.raise_if_overtaken(effect)
    context.verifier.reader.wait_for_capacity()
    read = context.read_verifier()
    with transaction.atomic():
        effect = repository.lock_effect(grant.effect_id)
        if effect.outcome != Outcome.UNKNOWN:
            return None
        context.raise_if_overtaken(effect)
        recovery_read = RecoveryRead(effect, context, read, authority="live")
        [result] = append_results([recovery_read], kind=ResultKind.LIVE)
    return result.progress if result.outcome is Outcome.UNKNOWN else None
