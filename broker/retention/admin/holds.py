"""Pages and admin actions for legal holds."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from broker.core.models import AuditEntry
from broker.core.problems import make_validation_error
from broker.portal import display, hooks
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    ReasonForm,
    register_global_action,
    register_object_action,
)
from broker.portal.fields import OrganizationField
from broker.portal.filters import ListFilterSet, SelectFilter, build_time_filters
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.pickers import PickerInput
from broker.portal.roles import COMPLIANCE
from broker.portal.site import MenuItem
from broker.portal.timelines import get_audit_entries, get_reason_text
from broker.retention.admin import hold_labels, lookups
from broker.retention.admin.approvals import build_step_columns
from broker.retention.admin.hold_labels import format_hold_target
from broker.retention.models import LegalHold, Review
from broker.retention.rules import TargetType
from broker.retention.services import holds
from outcomes.models import ExecutionReference
from reconciliation.models import Effect

On = LegalHold.On

PLACED_MESSAGE = "The hold is in force. Nothing that it covers can be disposed of or erased."


class HoldForm(ReasonForm):
    kind = forms.ChoiceField(
        label="On", choices=On.choices, initial=On.REFERENCE, widget=forms.RadioSelect
    )
    target = forms.CharField(
        label="Which one",
        max_length=2000,
        widget=PickerInput(kind_field="kind"),
        help_text="A reference's id or external reference, a subject such as "
        "subscription:sub-381, or the id of a relationship or an organization.",
    )
    field_order = ["kind", "target"]

    def clean_target(self) -> str:
        text: str = self.cleaned_data["target"]
        fields = {On.ORGANIZATION: OrganizationField, On.RELATIONSHIP: lookups.ScopeField}
        field = fields.get(self.cleaned_data.get("kind", ""), forms.CharField)
        return str(field().clean(text))


def _get_subject_key(effect: Effect | None) -> str:
    if effect is None or effect.subject_id is None:
        raise make_validation_error(
            "/target", "This effect has no subject. Hold its organization instead."
        )
    return effect.subject_id


@register_global_action
class PlaceHoldAction(AdminAction[None]):
    name, label, roles = "place-hold", "Place a hold", COMPLIANCE
    form_class, style, icon = HoldForm, "primary", "lock"
    return_url_name = "retention_legalhold_changelist"
    explanation = (
        "A hold stops disposal and erasure, approved ones too, until it is lifted. "
        "It also covers what is recorded later."
    )

    def perform(self, record: None, data: FormData) -> ActionResult:
        return self.redirect_to_object(
            self._place_hold(data["kind"], data["target"], data["reason"]), PLACED_MESSAGE
        )

    def _place_hold(self, kind: str, target: str, reason: str) -> LegalHold:
        if kind == On.REFERENCE:
            target = str(lookups.find_reference(target).id)
        elif kind == On.SUBJECT:
            if (effect := lookups.find_effect(target)) is None:
                return holds.place_subject_hold(target, actor=self.actor, reason=reason)
            target = _get_subject_key(effect)
        return holds.place_hold(kind, target, actor=self.actor, reason=reason)


@register_object_action(Effect)
@register_object_action(ExecutionReference)
class HoldObjectAction(AdminAction[ExecutionReference | Effect | Review]):
    name, label, roles, icon = "hold", "Place a hold", COMPLIANCE, "lock"
    explanation = (
        "A hold stops disposal and erasure, approved ones too, until it is lifted. A chain is "
        "held with its effects. An effect is held by its subject, with all others on it."
    )

    def is_available(self, record: ExecutionReference | Effect | Review) -> bool:
        return not isinstance(record, Effect) or record.subject_id is not None

    def get_reason_target(self, record: ExecutionReference | Effect | Review) -> tuple[str, object]:
        if isinstance(record, Effect):
            return On.SUBJECT.value, record.subject_id
        return super().get_reason_target(record)

    def perform(self, record: ExecutionReference | Effect | Review, data: FormData) -> ActionResult:
        if isinstance(record, Effect) or getattr(record, "kind", None) == TargetType.EFFECT:
            kind, target = On.SUBJECT, _get_subject_key(Effect.objects.filter(id=record.id).first())
        else:
            kind, target = On.REFERENCE, str(record.id)
        holds.place_hold(kind, target, actor=self.actor, reason=data["reason"])
        return PLACED_MESSAGE


@register_object_action(LegalHold)
class LiftHoldAction(AdminAction[LegalHold]):
    name, label, roles, icon = "lift", "Lift the hold", COMPLIANCE, "unlock"
    audit_actions = {"hold.lift": "lifted it"}
    no_change_text = "It was already lifted."
    explanation = (
        "An approved disposal that this hold suspended goes on at once, unless another hold "
        "covers the same thing. To stop that, withdraw the disposal first."
    )

    def is_available(self, record: LegalHold) -> bool:
        return record.lifted_at is None

    def get_reason_target(self, record: LegalHold) -> tuple[str, object]:
        return record.kind, record.target

    def perform(self, record: LegalHold, data: FormData) -> ActionResult:
        holds.lift_hold(record.id, actor=self.actor, reason=data["reason"])
        return "The hold is lifted."

    def get_audit_trail(self, record: LegalHold, data: FormData) -> QuerySet[AuditEntry]:
        return get_audit_entries(record.target).filter(details__contains=str(record.id))


def _render_target(hold: Any) -> str:
    name = format_hold_target(hold)
    if hold.kind == On.REFERENCE:
        name = display.render_link(display.get_detail_url(ExecutionReference, hold.target), name)
    elif hold.subject_text:
        name = display.render_link(display.get_page_url("search", q=hold.subject_text), name)
    return _render_with_kind(hold, name)


def _render_with_kind(hold: LegalHold, name: str) -> str:
    return display.render_with_subtitle(name, hold.get_kind_display())


def _render_state(hold: LegalHold) -> str:
    if hold.lifted_at:
        return display.render_badge("Lifted", "neutral", "unlock")
    return display.render_badge("In force", "warning", "lock")


def _filter_by_state(rows: QuerySet[LegalHold], _name: str, state: str) -> QuerySet[LegalHold]:
    return rows.filter(lifted_at__isnull=state == "in-force")


def _get_lift_reason(hold: LegalHold) -> str:
    return get_reason_text(hold.lifting) if hold.lifting else ""


class LegalHoldFilterSet(ListFilterSet):
    state = SelectFilter(
        label="State",
        method=_filter_by_state,
        choices=[("in-force", "In force"), ("lifted", "Lifted")],
    )
    kind = SelectFilter(label="On", choices=On.choices)
    since, until = build_time_filters("id")


@admin.register(LegalHold)
class LegalHoldAdmin(ReadOnlyModelAdmin[LegalHold]):
    title, roles = "Legal holds", COMPLIANCE
    intro = "What must be kept whatever its retention period says, newest first."
    empty_text = "A hold on a reference, a subject, a relationship or an organization appears here."
    menu_item = MenuItem("Compliance", "Legal holds", "lock", 40)
    global_actions = [PlaceHoldAction]
    change_form_template = "retention/hold.html"
    columns = [
        Column(
            "On", format_hold_target, lambda row: _render_with_kind(row, format_hold_target(row))
        ),
        Column("Kind", "kind", on_page=False),
        Column("Target", "target", on_page=False),
        Column("State", lambda hold: "Lifted" if hold.lifted_at else "In force", _render_state),
        *build_step_columns("Placed", "placed"),
        Column("Why", lambda hold: get_reason_text(hold.placing)),
        *build_step_columns("Lifted", "lifted"),
        Column("Why lifted", _get_lift_reason, on_page=False),
        Column("Id", "id", on_page=False),
    ]
    detail_fields = [
        Column("On", _render_target),
        *(column for column in columns[1:] if column.on_page),
        Column("Why lifted", _get_lift_reason),
        Column("Id", lambda hold: display.render_code(hold.id)),
    ]
    filterset_class = LegalHoldFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[LegalHold]:
        return hold_labels.build_hold_queryset()

    def prefetch_rows(self, rows: list[LegalHold]) -> None:
        hold_labels.prefetch_hold_targets(rows)

    def get_object_title(self, record: LegalHold) -> str:
        return f"Hold on {format_hold_target(record)}"


@hooks.object_banners[LegalHold].register()
def get_unused_subject_banner(_: HttpRequest, hold: LegalHold) -> hooks.Banner | None:
    """Warn if no effect has the held subject: a hold on a misspelt subject protects nothing."""
    is_on_subject = hold.kind == On.SUBJECT and hold.lifted_at is None
    if not is_on_subject or Effect.objects.under_subject_key(hold.target).exists():
        return None
    return hooks.Banner(
        "No effect has this subject yet. The hold covers those that come later, if this is the "
        "whole subject, such as subscription:sub-381. Check its spelling."
    )
