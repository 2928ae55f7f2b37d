"""The two-person rule of disposals, erasures and releases. Check constraints enforce it too."""

from broker.core.actors import Actor
from broker.core.problems import Problem


def require_staff(actor: Actor) -> None:
    """Raise `authority-not-accepted` unless `actor`, a requester or approver, is a staff member."""
    if actor.kind != "staff":
        detail = f"Only staff members can do this, and the actor's kind is {actor.kind}."
        raise Problem("authority-not-accepted", detail)


def is_second_person(actor: Actor, *, requested_by: str) -> bool:
    """Return whether `actor` is a staff member other than `requested_by`, a stored `str(Actor)`."""
    return actor.kind == "staff" and str(actor) != requested_by


def require_second_person(actor: Actor, *, requested_by: str, detail: str | None = None) -> None:
    """Raise `second-person-required`, with an optional `detail`, unless `is_second_person`."""
    if not is_second_person(actor, requested_by=requested_by):
        raise Problem("second-person-required", detail)
