"""Configuration pages for staff accounts."""

from datetime import datetime
from typing import Any, cast

from django import forms
from django.conf import settings
from django.contrib import admin
from django.contrib.auth.models import User
from django.db.models import F, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django_filters import CharFilter

from broker.accounts import lockouts, services
from broker.accounts.selectors import count_recovery_codes
from broker.portal import display, hooks
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    ReasonForm,
    register_global_action,
    register_object_action,
)
from broker.portal.filters import (
    ListFilterSet,
    SelectFilter,
)
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.roles import ADMINISTRATOR, get_assigned_roles
from broker.portal.site import MenuItem

LOW_RECOVERY_CODE_COUNT = 2
ROLE_CHOICES = [
    ("support", "Support: reads ledgers and evidence; verifies, decides and releases"),
    ("compliance", "Compliance: reads ledgers and the audit log; holds, disposal and exports"),
    ("administrator", "Administrator: set-up, pausing, standing authorities and webhook health"),
    ("approver", "Approver: approves or denies the requests that need a person's approval"),
]


def get_role_names(user: User) -> list[str]:
    return sorted(get_assigned_roles(user))


class AccessForm(forms.Form):
    roles = forms.MultipleChoiceField(choices=ROLE_CHOICES, widget=forms.CheckboxSelectMultiple)
    email = forms.EmailField(
        label="E-mail address",
        required=False,
        max_length=254,
        help_text=(
            "The first single sign-on finds the account by this address. If a wrong address let "
            "someone else in, correct it, then reset the sign-in."
        ),
    )


class NewStaffForm(AccessForm):
    username = forms.CharField(
        label="Name", max_length=150, help_text="It appears in the audit log, and never changes."
    )
    field_order = ["username"]


class ChangeStaffForm(ReasonForm, AccessForm):
    pass


@register_global_action
class AddStaffAction(AdminAction[None]):
    name, label, roles = "add-staff", "Add a staff member", ADMINISTRATOR
    form_class, style, icon = NewStaffForm, "primary", "plus"
    return_url_name = "auth_user_changelist"

    def perform(self, record: None, data: FormData) -> ActionResult:
        user, password = services.add_staff(**data, actor=self.actor)
        credentials = {"Name": user.username, "Password": password}
        return self.render_secrets(f"{user} can now sign in", credentials, user)


@register_object_action(User)
class ChangeStaffAction(AdminAction[User]):
    name, label, roles = "change", "Change roles or address", ADMINISTRATOR
    form_class, icon = ChangeStaffForm, "edit"
    audit_actions = {"staff.changed": "changed their roles or address"}

    def get_initial(self, record: User) -> FormData:
        return {"roles": get_role_names(record), "email": record.email}

    def perform(self, record: User, data: FormData) -> ActionResult:
        services.change_staff(record.username, **data, actor=self.actor)
        return "Saved."


class EntraIdentityForm(ReasonForm):
    object_id = forms.UUIDField(
        label="Object ID",
        required=False,
        help_text="Copy it from the person's page under Users in the Entra admin center.",
        error_messages={"invalid": "An object ID looks like 00aa00aa-bb11-cc22-dd33-44ee44ee44ee."},
    )
    field_order = ["object_id"]


@register_object_action(User)
class SetEntraIdentityAction(AdminAction[User]):
    name, label, roles = "entra-identity", "Link to Entra ID", ADMINISTRATOR
    form_class, icon = EntraIdentityForm, "chain"
    audit_actions = {
        "staff.entra-identity-set": "set their object ID",
        "staff.entra-identity-removed": "removed their object ID",
    }
    explanation = (
        "The Microsoft Entra ID user with this ID signs in to this account, whatever their e-mail "
        "address. Changing or emptying it unlinks whoever was linked before."
    )

    def is_available(self, record: User) -> bool:
        return bool(settings.BROKER_OIDC)

    def get_initial(self, record: User) -> FormData:
        identity = getattr(record, "entra_identity", None)
        return {"object_id": identity and identity.object_id}

    def perform(self, record: User, data: FormData) -> ActionResult:
        services.set_entra_identity(record.username, **data, actor=self.actor)
        return "Saved."


@register_object_action(User)
class UnlockSignInAction(AdminAction[User]):
    name, label, roles = "unlock", "Unlock", ADMINISTRATOR
    style, icon = "primary", "unlock"
    audit_actions = {"staff.unlocked": "unlocked their sign-in"}
    no_change_text = "Their sign-in is no longer locked."
    explanation = (
        "They can try again at once, with the same password and second factor. First check that "
        "the failed attempts were their own."
    )

    def is_available(self, record: User) -> bool:
        return get_locked_until(record) is not None and record != self.request.user

    def perform(self, record: User, data: FormData) -> ActionResult:
        services.unlock_sign_in(record.username, **data, actor=self.actor)
        return f"{record} can try to sign in again."


@register_object_action(User)
class ResetSignInAction(AdminAction[User]):
    name, label, roles, icon = "reset", "Reset sign-in", ADMINISTRATOR, "key"
    audit_actions = {"staff.sign-in-reset": "reset their sign-in"}
    explanation = (
        "For a lost password or phone. This ends their sessions, removes their second factor and "
        "recovery codes, unlocks their sign-in and makes a new password. Their next single sign-on "
        "is linked afresh, by their address or object ID."
    )

    def is_available(self, record: User) -> bool:
        return record.is_active and record != self.request.user

    def perform(self, record: User, data: FormData) -> ActionResult:
        password = services.reset_sign_in(record.username, **data, actor=self.actor)
        return self.render_secrets(f"New password for {record}", {"Password": password}, record)


@register_object_action(User)
class DeactivateStaffAction(AdminAction[User]):
    name, label, roles, style = "deactivate", "Deactivate", ADMINISTRATOR, "danger"
    audit_actions = {"staff.deactivated": "deactivated them"}
    explanation = (
        "They lose access at once, and their sessions end for good. Their name stays on all that "
        "they did."
    )

    def is_available(self, record: User) -> bool:
        return record.is_active and record != self.request.user

    def perform(self, record: User, data: FormData) -> ActionResult:
        services.set_staff_active(record.username, False, **data, actor=self.actor)
        return f"{record} can no longer sign in."


@register_object_action(User)
class ActivateStaffAction(AdminAction[User]):
    name, label, roles = "activate", "Activate", ADMINISTRATOR
    audit_actions = {"staff.activated": "activated them"}

    def is_available(self, record: User) -> bool:
        return not record.is_active

    def perform(self, record: User, data: FormData) -> ActionResult:
        services.set_staff_active(record.username, True, **data, actor=self.actor)
        return f"{record} can sign in again."


def get_locked_until(user: User) -> datetime | None:
    """Return the end of the lockout that `StaffAdmin.prefetch_rows` found for `user`, if any."""
    return getattr(user, "locked_until", None)


def render_user_status(user: User) -> str:
    if not user.is_active:
        return display.render_badge("Deactivated")
    if locked_until := get_locked_until(user):
        return display.render_with_subtitle(
            display.render_badge("Locked", "warning", "lock"),
            f"until {timezone.localtime(locked_until):%H:%M:%S %Z}",
        )
    return display.render_badge("Active", "good")


def render_factor(user: Any) -> str:
    if user.recovery_code_count is None:
        return "No"
    codes = display.format_count(user.recovery_code_count, "recovery code")
    return display.render_with_subtitle("Yes", f"{codes} left")


@hooks.object_banners[User].register(roles=ADMINISTRATOR)
def build_lockout_banner(request: HttpRequest, user: User) -> hooks.Banner | None:
    if (locked_until := get_locked_until(user)) is None:
        return None
    return hooks.Banner(
        "After too many wrong passwords or codes, their sign-in is locked until "
        f"{display.format_local_time(locked_until)}."
    )


@hooks.home_banners.register()
def build_recovery_code_banner(request: HttpRequest) -> hooks.Banner | None:
    user = cast(User, request.user)
    count = count_recovery_codes([user]).get(user.pk)
    if count is None or count > LOW_RECOVERY_CODE_COUNT:
        return None
    return hooks.Banner(
        f"You have {display.format_count(count, 'recovery code')} in case you lose your phone.",
        button="Make new codes",
        url=reverse("mfa_generate_recovery_codes"),
    )


class StaffFilterSet(ListFilterSet):
    name = CharFilter("username", lookup_expr="icontains", label="Name")
    role = SelectFilter(
        "groups__name", label="Role", choices=[(role, role) for role, _ in ROLE_CHOICES]
    )


@admin.register(User)
class StaffAdmin(ReadOnlyModelAdmin[User]):
    title = "Staff"
    intro = "Who can sign in, and as what. Accounts are deactivated, never renamed or deleted."
    empty_text = "Each person who can sign in to the portal appears here."
    roles = ADMINISTRATOR
    menu_item = MenuItem("Set-up", "Staff", "people", 40)
    ordering = ["username"]
    global_actions = [AddStaffAction]
    columns = [
        Column("Name", "username"),
        Column("Roles", lambda user: ["superuser"] if user.is_superuser else get_role_names(user)),
        Column("E-mail address", "email"),
        Column("Second factor", lambda user: user.recovery_code_count is not None, render_factor),
        Column("Last signed in", "last_login"),
        Column("Status", "is_active", render_user_status, in_export=False),
        Column("Active", "is_active", on_page=False),
        Column("Locked until", "locked_until", on_page=False, is_time=True),
        Column("Recovery codes left", "recovery_code_count", on_page=False),
    ]
    if settings.BROKER_OIDC:
        detail_fields = [*columns[:6], Column("Entra ID object ID", "entra_object_id")]
    filterset_class = StaffFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        users = User.objects.annotate(entra_object_id=F("entra_identity__object_id"))
        return users.prefetch_related("groups")

    def prefetch_rows(self, rows: list[Any]) -> None:
        code_counts = count_recovery_codes(rows)
        ends = lockouts.load_lockout_ends(key for user in rows for key in lockouts.list_keys(user))
        for user in rows:
            user.recovery_code_count = code_counts.get(user.pk)
            user.locked_until = lockouts.get_lockout_end(user, ends)
