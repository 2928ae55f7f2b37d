"""Pages and admin actions for erasure requests."""

from typing import Any, cast

from django import forms
from django.contrib import admin
from django.db.models import OuterRef, Q, QuerySet
from django.http import HttpRequest

from broker.core.models import AuditEntry
from broker.portal import hooks
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    ReasonForm,
    register_global_action,
    register_object_action,
)
from broker.portal.display import count_with_limit, get_list_url
from broker.portal.filters import ListFilterSet, SelectFilter, build_time_filters
from broker.portal.list_views import Column
from broker.portal.model_admin import MAX_RELATED_ROWS, ReadOnlyModelAdmin, get_model_admin
from broker.portal.request_cache import cache_per_request
from broker.portal.roles import COMPLIANCE
from broker.portal.site import MenuItem
from broker.portal.timelines import get_audit_entries
from broker.retention.admin import approvals, lookups
from broker.retention.admin.erasure_preview import (
    build_hold_panels,
    build_preview_panels,
    get_optional_items,
)
from broker.retention.erasure_scope import EFFECT, ErasureScope
from broker.retention.models import Erasure
from broker.retention.services import erasure as erasure_services
from broker.retention.subjects import build_subject_text
from reconciliation.models import Effect

_PENDING = Q(approved_at=None, withdrawn_at=None)
_SCOPE_DESCRIPTION = (
    "The input, output, subject text, external references, claims, provider's replies, evidence, "
    "notes and reasons of every effect on the subject go. So do the notes on their chains, and the "
    "details of refused proposals that name the subject."
)


@register_object_action(Effect)
class RequestErasureAction(AdminAction[Effect]):
    name, label, roles, icon = "request-erasure", "Request erasure", COMPLIANCE, "person"
    explanation = (
        f"Nothing is erased until a different compliance member approves. {_SCOPE_DESCRIPTION} "
        "The reason that you give here is erased too. The next page lists what goes and what stays."
    )

    def is_available(self, record: Effect) -> bool:
        return not record.erased_at and not record.is_unresolved

    def get_panels(self, record: Effect) -> list[hooks.Panel]:
        """After a refusal, name the holds. A first view skips the scan that a scope needs."""
        is_submitted = self.request.method == "POST"
        return build_hold_panels(ErasureScope.for_effect(record)) if is_submitted else []

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        erasure = erasure_services.request_erasure(
            record.id, actor=self.actor, reason=data["reason"]
        )
        return self.redirect_to_object(erasure, "Requested.")


class SubjectForm(ReasonForm):
    target = forms.CharField(
        label="Subject",
        max_length=2000,
        help_text="Such as subscription:sub-381, or the id of one of its effects.",
    )
    field_order = ["target"]


@register_global_action
class RequestSubjectErasureAction(AdminAction[None]):
    name, label, roles = "request-erasure", "Request erasure", COMPLIANCE
    form_class, style, icon = SubjectForm, "primary", "person"
    explanation = RequestErasureAction.explanation
    return_url_name = "retention_erasure_changelist"
    _target: Effect | str | None = None
    """What the submitted form named: an effect, or a subject's text."""

    def get_panels(self, record: None) -> list[hooks.Panel]:
        if isinstance(self._target, Effect):
            return RequestErasureAction(self.request).get_panels(self._target)
        return build_hold_panels(ErasureScope.for_subject(self._target)) if self._target else []

    def perform(self, record: None, data: FormData) -> ActionResult:
        effect = lookups.find_effect(data["target"])
        self._target = effect or data["target"]
        if effect:
            return RequestErasureAction(self.request).perform(effect, data)
        erasure = erasure_services.request_subject_erasure(
            data["target"], actor=self.actor, reason=data["reason"]
        )
        return self.redirect_to_object(erasure, "Requested.")


class ApprovalForm(forms.Form):
    keep = forms.MultipleChoiceField(
        label="Keep these, because they are not about this person",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="Whatever you leave unticked is erased.",
    )


@cache_per_request
def _get_scope(_: HttpRequest, erasure: Erasure) -> ErasureScope:
    """Return the scope of `erasure`. Caching it means one scan, and a version of what is shown."""
    return ErasureScope.for_erasure(erasure)


class BaseErasureAction(AdminAction[Erasure]):
    def get_audit_trail(self, record: Erasure, data: FormData) -> QuerySet[AuditEntry]:
        return get_audit_entries(record.target).filter(details__contains=str(record.id))


@register_object_action(Erasure)
class ApproveErasureAction(BaseErasureAction):
    name, label, roles, icon, style = "approve", "Approve and erase", COMPLIANCE, "trash", "danger"
    form_class = ApprovalForm
    explanation = "This happens at once, and cannot be undone."
    audit_actions = {"erasure.approve": "approved it"}
    no_change_text = "It was already erased."

    def is_available(self, record: Erasure) -> bool:
        return approvals.can_approve(self.request, record)

    def get_version(self, record: Erasure) -> str | None:
        return _get_scope(self.request, record).compute_version() if record.is_pending else None

    def get_panels(self, record: Erasure) -> list[hooks.Panel]:
        return build_preview_panels(_get_scope(self.request, record)) if record.is_pending else []

    def prepare_form(self, form: forms.Form, record: Erasure) -> None:
        choices = get_optional_items(_get_scope(self.request, record)) if record.is_pending else []
        if choices:
            cast(forms.ChoiceField, form.fields["keep"]).choices = choices
        else:
            del form.fields["keep"]

    def perform(self, record: Erasure, data: FormData) -> ActionResult:
        erasure_services.approve_erasure(record.id, actor=self.actor, keep_ids=data.get("keep", ()))
        return "Erased."


@register_object_action(Erasure)
class WithdrawErasureAction(BaseErasureAction):
    name, label, roles, icon = "withdraw", "Withdraw", COMPLIANCE, "cross"
    audit_actions = {"erasure.withdraw": "withdrew it"}
    preempted_by = ApproveErasureAction.audit_actions
    no_change_text = "It was already over."

    def is_available(self, record: Erasure) -> bool:
        return record.is_pending

    def perform(self, record: Erasure, data: FormData) -> ActionResult:
        erasure_services.withdraw_erasure(record.id, actor=self.actor, reason=data["reason"])
        return "Withdrawn."


def _get_target_name(erasure: Any) -> str:
    if erasure.kind == EFFECT:
        return f"effect {erasure.target}"
    # A later effect may store the subject's text again, which must not name an approved erasure.
    return str(
        (not erasure.approved_at and erasure.subject_text) or f"subject …{erasure.target[-8:]}"
    )


def _get_state(erasure: Erasure) -> tuple[str, hooks.Tone]:
    if erasure.is_pending:
        return approvals.PENDING_LABEL, "warning"
    return ("Erased", "good") if erasure.approved_at else ("Withdrawn", "neutral")


def _filter_pending(rows: QuerySet[Erasure], _name: str, _state: str) -> QuerySet[Erasure]:
    return rows.filter(_PENDING)


class ErasureFilterSet(ListFilterSet):
    state = SelectFilter(
        label="State", method=_filter_pending, choices=[("awaiting", approvals.PENDING_LABEL)]
    )
    since, until = build_time_filters("id")


@admin.register(Erasure)
class ErasureAdmin(ReadOnlyModelAdmin[Erasure]):
    title, roles = "Erasures", COMPLIANCE
    intro = "Each request to erase the personal details of a subject's effects, newest first."
    empty_text = "A request appears here until a second compliance member approves it, and after."
    menu_item = MenuItem("Compliance", "Erasures", "person", 70)
    global_actions = [RequestSubjectErasureAction]
    columns = [
        Column("Of", _get_target_name),
        approvals.build_state_column(_get_state),
        Column("Effects erased", "effects"),
        *approvals.COLUMNS,
    ]
    detail_fields = [*columns[1:3], *approvals.DETAIL_FIELDS]
    filterset_class = ErasureFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[Erasure]:
        erasures = Erasure.objects.select_related("proposal__reason")
        return erasures.annotate(subject_text=build_subject_text(OuterRef("target")))

    def get_object_title(self, record: Erasure) -> str:
        return f"Erasure of {_get_target_name(record)}"


hooks.object_banners[Erasure].register()(approvals.get_proposer_banner)


@hooks.object_banners[Erasure].register()
def get_blocker_banners(request: HttpRequest, erasure: Erasure) -> list[hooks.Banner]:
    blockers = _get_scope(request, erasure).get_blockers() if erasure.is_pending else []
    return [hooks.Banner(f"This cannot be erased now. {blocker}") for blocker in blockers]


@hooks.object_panels[Erasure].register(order=40)
def get_preview_panels(request: HttpRequest, erasure: Erasure) -> list[hooks.Panel]:
    return ApproveErasureAction(request).get_panels(erasure)


@hooks.object_panels[Erasure].register()
def get_effects_panel(request: HttpRequest, erasure: Erasure) -> hooks.Panel:
    covered = ErasureScope(erasure.kind, erasure.target, set()).effects
    if erasure.approved_at:
        covered = covered.filter(erased_at__lte=erasure.approved_at)
    effect_admin = get_model_admin(Effect)
    ids = list(covered.values_list("id", flat=True)[:MAX_RELATED_ROWS])
    rows = list(effect_admin.get_queryset(request).filter(id__in=ids))
    context = {
        "table": effect_admin.build_table(rows, ["Why"]),
        "empty": "It has none, or they were disposed of.",
    }
    count = count_with_limit(covered)
    if count != len(rows):
        context["more"] = get_list_url(Effect, beside=rows[0].id)
    return hooks.Panel(f"Effects that it covers: {count}", "portal/parts/related.html", context)


@hooks.home_tiles.register(roles=COMPLIANCE, order=82)
def get_pending_erasures_tile(_: HttpRequest) -> hooks.Tile:
    count = count_with_limit(Erasure.objects.filter(_PENDING))
    url = get_list_url(Erasure, state="awaiting")
    return hooks.Tile("Erasures to approve", count, url, icon="person")
