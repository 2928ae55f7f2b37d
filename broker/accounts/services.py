"""Staff account services. Two-person rules compare usernames, so none is renamed or deleted."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from allauth.account.utils import user_pk_to_url_str
from allauth.mfa.adapter import get_adapter
from allauth.mfa.models import Authenticator
from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.db import IntegrityError, transaction

from broker.accounts import lockouts
from broker.accounts.models import EntraIdentity
from broker.core import audit
from broker.core.actors import ROLES, Actor
from broker.core.problems import Problem, make_validation_error
from broker.core.services.validation import validate_and_insert
from broker.portal.roles import get_assigned_roles


class NewStaff(NamedTuple):
    user: User
    password: str


def add_staff(username: str, *, roles: Sequence[str], email: str = "", actor: Actor) -> NewStaff:
    """Create a staff user in the groups `roles`, and return it with its generated password.

    Only the password's hash is stored. Raise a `Problem` for invalid or duplicate values.
    """
    username = User.normalize_username(username)
    user = User(username=username, is_staff=True)
    # Hash outside the transaction: hashing is slow, and idle transactions time out.
    password = _set_random_password(user)
    with transaction.atomic():
        if User.objects.filter(username__iexact=username).exists():
            raise make_validation_error("/username", "A staff member has this name already.")
        _set_email(user, email)
        validate_and_insert(user)
        _set_roles(user, roles)
        audit.record_entry(actor, "staff.added", "staff", user.username, roles=sorted(set(roles)))
    return NewStaff(user, password)


def has_lost_role(username: str, role: str) -> bool:
    """Return whether the member `username` is deactivated, or does not have `role` now."""
    user = User.objects.filter(username=username).first()
    return user is not None and not (user.is_active and role in get_assigned_roles(user))


@transaction.atomic
def change_staff(
    username: str, *, roles: Sequence[str], email: str, actor: Actor, reason: str
) -> None:
    """Set the `roles` and `email` of `username`. Write nothing if both are unchanged."""
    user = _lock_user_and_actor(username, actor)
    are_roles_changed = set(roles) != get_assigned_roles(user)
    if are_roles_changed:
        _reject_own_account(user, actor)
        # A superuser would keep every role, whatever their groups.
        user.is_superuser = False
    email_before = user.email
    _set_email(user, email)
    if not are_roles_changed and user.email == email_before:
        return
    user.save(update_fields=["email", "is_superuser"])
    _set_roles(user, roles)
    changes = {"roles": sorted(set(roles)), "emailChanged": user.email != email_before}
    audit.record_entry(actor, "staff.changed", "staff", username, reason=reason, **changes)


@transaction.atomic
def set_staff_active(username: str, is_active: bool, *, actor: Actor, reason: str) -> None:
    """Activate or deactivate `username` and delete their sessions, if `is_active` differs."""
    user = _lock_user_and_actor(username, actor)
    _reject_own_account(user, actor)
    if user.is_active != is_active:
        user.is_active = is_active
        user.save(update_fields=["is_active"])
        # On activation too, for a session that was being created during the deactivation.
        _delete_sessions(user)
        action = "staff.activated" if is_active else "staff.deactivated"
        audit.record_entry(actor, action, "staff", username, reason=reason)


@transaction.atomic
def reset_sign_in(username: str, *, actor: Actor, reason: str) -> str:
    """Remove the member's sessions, second factor, single sign-on link and lockout.

    Return a new password. A remaining link would let its identity enroll the next second factor.
    """
    user = _lock_user(username)
    _reject_own_account(user, actor)
    password = _set_random_password(user)
    user.save(update_fields=["password"])
    Authenticator.objects.filter(user=user).delete()
    _delete_identity_links(user)
    lockouts.clear_failures(user)
    audit.record_entry(actor, "staff.sign-in-reset", "staff", username, reason=reason)
    return password


@transaction.atomic
def unlock_sign_in(username: str, *, actor: Actor, reason: str) -> None:
    """End the lockout of `username`. Write nothing if there is none."""
    user = _lock_user(username)
    _reject_own_account(user, actor)
    if lockouts.load_lockout_ends(lockouts.list_keys(user)):
        lockouts.clear_failures(user)
        audit.record_entry(actor, "staff.unlocked", "staff", username, reason=reason)


@transaction.atomic
def replace_authenticator(user: User, secret: str, *, kept_session_key: str | None) -> None:
    """Make `secret` the TOTP key of `user`, and end every session but `kept_session_key`.

    A lost phone may hold a session, as well as the old key.
    """
    _lock_user(user.username)
    authenticators = Authenticator.objects.filter(user=user, type=Authenticator.Type.TOTP)
    if authenticators.update(data={"secret": get_adapter().encrypt(secret)}):
        _delete_sessions(user, kept_session_key)
        actor = Actor("staff", user.username)
        audit.record_entry(actor, "staff.second-factor-replaced", "staff", user.username)


@transaction.atomic
def set_entra_identity(username: str, object_id: UUID | None, *, actor: Actor, reason: str) -> None:
    """Set or remove the Entra ID `object_id` of `username`, and unlink their previous identity.

    Unlinking ends the member's sessions, since that identity may hold one. Write nothing if
    `object_id` is unchanged. Raise a `Problem` if another member has it.
    """
    if not settings.BROKER_OIDC:
        raise Problem("validation-failed", "Single sign-on is off: BROKER_OIDC_ISSUER is not set.")
    user = _lock_user(username)
    identities = EntraIdentity.objects.filter(user=user)
    if identities.values_list("object_id", flat=True).first() == object_id:
        return
    identities.delete()
    if _delete_identity_links(user):
        _delete_sessions(user)
    if object_id:
        try:
            EntraIdentity.objects.create(user=user, object_id=object_id)
        except IntegrityError:
            raise make_validation_error("/object_id", "Another staff member has this ID.") from None
    action = "staff.entra-identity-set" if object_id else "staff.entra-identity-removed"
    audit.record_entry(actor, action, "staff", username, reason=reason)


def _lock_user(username: str) -> User:
    return User.objects.select_for_update(no_key=True).get(username=username)


def _lock_user_and_actor(username: str, actor: Actor) -> User:
    """Lock and return `username`. Raise a `Problem` if `actor` is no longer an administrator.

    Otherwise two administrators could remove each other concurrently, and leave none.
    """
    if actor.kind == "staff":
        for name in sorted({username, actor.name}):
            _lock_user(name)
        if has_lost_role(actor.name, "administrator"):
            raise make_validation_error("/by", "You are no longer an administrator.")
    return _lock_user(username)


def _delete_identity_links(user: User) -> bool:
    """Delete the single sign-on links of `user`, and return whether there was one."""
    if not settings.BROKER_OIDC:  # The model is installed only with single sign-on.
        return False
    from allauth.socialaccount.models import SocialAccount

    deleted_count, _ = SocialAccount.objects.filter(user=user).delete()
    return deleted_count > 0


def _delete_sessions(user: User, kept_session_key: str | None = None) -> None:
    """Delete the sessions in which `user` is signed in, or awaits a second factor."""
    pending_id = user_pk_to_url_str(user)
    session_keys = []
    for session in Session.objects.exclude(pk=kept_session_key).iterator():
        data = session.get_decoded()
        pending_login = data.get("account_login") or {}
        if data.get(SESSION_KEY) == str(user.pk) or pending_login.get("user_pk") == pending_id:
            session_keys.append(session.pk)
    Session.objects.filter(pk__in=session_keys).delete()


def _reject_own_account(user: User, actor: Actor) -> None:
    if actor == Actor("staff", user.username):
        raise make_validation_error(
            "/by", "Another administrator must do this to your own account."
        )


def _set_random_password(user: User) -> str:
    password = secrets.token_hex(12)
    user.set_password(password)
    return password


def _set_email(user: User, email: str) -> None:
    user.email = email.strip().lower()
    if user.email and User.objects.filter(email=user.email).exclude(pk=user.pk).exists():
        raise make_validation_error("/email", "Another staff member has this address.")


def _set_roles(user: User, roles: Sequence[str]) -> None:
    if not roles or not set(roles) <= set(ROLES):
        raise make_validation_error("/roles", f"Choose one or more of: {', '.join(ROLES)}.")
    user.groups.set([Group.objects.get_or_create(name=role)[0] for role in roles])
