"""Role-based access control. A role is a group of that name; a superuser has them all."""

from collections.abc import Collection
from weakref import WeakKeyDictionary

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest

from broker.core.actors import ROLES, Actor

Roles = Collection[str]

SUPPORT = ("support",)
COMPLIANCE = ("compliance",)
ADMINISTRATOR = ("administrator",)
APPROVER = ("approver",)
READER_ROLES = SUPPORT + COMPLIANCE
ALL_ROLES = ROLES

_roles_by_request = WeakKeyDictionary[HttpRequest, frozenset[str]]()


def get_assigned_roles(user: User) -> frozenset[str]:
    """Return the roles that `user` has while active. A Django superuser has them all."""
    if user.is_superuser:
        return frozenset(ROLES)
    return frozenset(group.name for group in user.groups.all()).intersection(ROLES)


def get_roles(request: HttpRequest) -> frozenset[str]:
    """Return the roles of `request.user`, cached per request; none unless active staff."""
    if request not in _roles_by_request:
        user = request.user
        if not (isinstance(user, User) and user.is_active and user.is_staff):
            return frozenset()
        _roles_by_request[request] = get_assigned_roles(user)
    return _roles_by_request[request]


def has_role(request: HttpRequest, roles: Roles) -> bool:
    return not get_roles(request).isdisjoint(roles)


def require_role(request: HttpRequest, roles: Roles) -> None:
    if not has_role(request, roles):
        raise PermissionDenied(f"This needs the {' or '.join(roles)} role.")


def get_actor(request: HttpRequest) -> Actor:
    return Actor("staff", request.user.get_username())
