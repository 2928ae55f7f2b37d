"""Pages and admin actions for redactions: requesting, deciding, and revealing an original."""

from itertools import islice
from typing import cast

from django import forms
from django.contrib import admin
from django.db.models import QuerySet, prefetch_related_objects
from django.http import HttpRequest
from django_filters import UUIDFilter

from broker.core.models import AuditEntry
from broker.core.two_person_rule import is_second_person
from broker.portal import display, hooks, timelines
from broker.portal.actions import (
    MAX_REASON_LENGTH,
    ActionResult,
    AdminAction,
    FormData,
    register_object_action,
)
from broker.portal.filters import ListFilterSet, SelectFilter, build_time_filters
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin, build_related_panel
from broker.portal.roles import COMPLIANCE, get_actor
from broker.portal.site import MenuItem, render_page
from outcomes.admin import formatting, redaction_preview
from outcomes.admin.records import format_outcome_name
from outcomes.models import ExecutionOutcome, ExecutionReference, RedactedVersion, Redaction
from outcomes.redaction_integrity import DECISION_AUDIT_ACTIONS
from outcomes.redaction_selectors import build_target, load_hidden_texts, mask_pointers
from outcomes.rules.redaction.statements import REDACTION_FIELD
from outcomes.services import redactions

MAX_CHOICES = 300
_STATES: dict[str | None, tuple[str, hooks.Tone]] = {
    None: ("Waiting for approval", "warning"),
    Redaction.Status.APPROVED: ("Redacted", "good"),
    Redaction.Status.DECLINED: ("Declined", "neutral"),
}
_HIDDEN_REASON = "Not shown, because it may quote the text. Reveal the record to read it."


class RedactionForm(forms.Form):
    pointers = forms.MultipleChoiceField(
        label="What to hide",
        widget=forms.CheckboxSelectMultiple,
        error_messages={
            "required": "Tick at least one.",
            "invalid_choice": "Something that you ticked has been redacted since. Tick again.",
        },
    )
    reason = forms.CharField(
        max_length=MAX_REASON_LENGTH,
        widget=forms.Textarea({"rows": 3}),
        help_text="The approver reads it. After the decision it is hidden, like the text.",
    )


@register_object_action(ExecutionOutcome)
class RequestRedactionAction(AdminAction[ExecutionOutcome]):
    name, label, roles, icon = "request-redaction", "Request redaction", COMPLIANCE, "person"
    form_class = RedactionForm
    explanation = (
        "Nothing is hidden until a different compliance member approves. The next page shows "
        "where else in the chain the same text stands."
    )

    def is_available(self, record: ExecutionOutcome) -> bool:
        return any(redaction_preview.iter_choices(formatting.parse_document(record)))

    def prepare_form(self, form: forms.Form, record: ExecutionOutcome) -> None:
        choices = redaction_preview.iter_choices(formatting.parse_document(record))
        cast(forms.ChoiceField, form.fields["pointers"]).choices = [*islice(choices, MAX_CHOICES)]

    def perform(self, record: ExecutionOutcome, data: FormData) -> ActionResult:
        redaction = redactions.request_redaction(
            record.id, data["pointers"], actor=self.actor, reason=data["reason"]
        )
        return self.redirect_to_object(redaction, "Requested." if redaction.is_pending else "")


@register_object_action(ExecutionOutcome)
class RevealOriginalAction(AdminAction[ExecutionOutcome]):
    name, label, roles, icon = "reveal", "Reveal the original", COMPLIANCE, "eye"
    explanation = "You see the record once, as it was sent. It stays hidden from everyone else."

    def is_available(self, record: ExecutionOutcome) -> bool:
        is_redacted = REDACTION_FIELD in formatting.parse_document(record)
        return is_redacted or Redaction.objects.filter(outcome=record).exists()

    def perform(self, record: ExecutionOutcome, data: FormData) -> ActionResult:
        """Render the original in the response, so that no URL or session holds it."""
        original = redactions.reveal_original(record.id, actor=self.actor, reason=data["reason"])
        return render_page(
            self.request,
            "outcomes/original.html",
            title=f"Original of {format_outcome_name(record)}",
            original=original,
            requests=[(timelines.format_actor(r.requested_by), r) for r in original.requests],
            done=display.get_detail_url(ExecutionOutcome, record.id),
        )


class ApprovalForm(forms.Form):
    keep = forms.MultipleChoiceField(
        label="Keep these, because they are not personal data",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="Whatever you leave unticked is hidden too.",
        error_messages={"invalid_choice": "Something that you ticked has been redacted since."},
    )
    allow = forms.MultipleChoiceField(
        label="Let new records use these words, because they are not personal data",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text=(
            "They are hidden here either way. From now on, a record or a dispute in this chain "
            "is refused if it has one that you leave unticked, whichever partner sends it."
        ),
        error_messages={"invalid_choice": "Something that you ticked has been redacted since."},
    )


class BaseDecisionAction(AdminAction[Redaction]):
    roles = COMPLIANCE
    no_change_text = "It was already decided."
    preempted_by = {
        DECISION_AUDIT_ACTIONS["approved"]: "approved it",
        DECISION_AUDIT_ACTIONS["declined"]: "declined it",
    }

    def get_audit_trail(self, record: Redaction, data: FormData) -> QuerySet[AuditEntry]:
        return _get_decision_entries(record)


def _get_decision_entries(redaction: Redaction) -> QuerySet[AuditEntry]:
    entries = timelines.get_audit_entries(redaction.reference_id)
    return entries.filter(details__contains=f'"redactionId":"{redaction.id}"')


@register_object_action(Redaction)
class ApproveRedactionAction(BaseDecisionAction):
    name, label, icon, style = "approve", "Approve and hide", "check", "danger"
    form_class = ApprovalForm
    explanation = (
        "This happens at once, and cannot be undone. Nothing is deleted: compliance can still "
        "reveal the original, and a legal hold is not affected."
    )
    audit_actions = {DECISION_AUDIT_ACTIONS["approved"]: "approved it"}

    def is_available(self, record: Redaction) -> bool:
        return record.is_pending and is_second_person(self.actor, requested_by=record.requested_by)

    def get_version(self, record: Redaction) -> str | None:
        if not record.is_pending:
            return None
        return redaction_preview.get_plan(self.request, record).compute_version()

    def get_panels(self, record: Redaction) -> list[hooks.Panel]:
        return redaction_preview.build_panels(self.request, record)

    def prepare_form(self, form: forms.Form, record: Redaction) -> None:
        warning = redaction_preview.describe_unlisted_texts(self.request, record)
        form.fields["allow"].help_text += warning
        for name, choices in (
            ("keep", redaction_preview.list_optional_items(self.request, record)),
            ("allow", redaction_preview.list_refused_texts(self.request, record)),
        ):
            if choices:
                cast(forms.ChoiceField, form.fields[name]).choices = choices
            else:
                del form.fields[name]

    def perform(self, record: Redaction, data: FormData) -> ActionResult:
        keep_ids = {*data.get("keep", ()), *data.get("allow", ())}
        redactions.approve_redaction(record.id, actor=self.actor, keep_ids=keep_ids)
        return "Redacted. The participants are told, so that they can clean their copies."


@register_object_action(Redaction)
class DeclineRedactionAction(BaseDecisionAction):
    name, label, icon = "decline", "Decline", "cross"
    explanation = "Nothing is hidden. A partner sees that its request was declined, but not why."
    audit_actions = {DECISION_AUDIT_ACTIONS["declined"]: "declined it"}

    def is_available(self, record: Redaction) -> bool:
        return record.is_pending

    def perform(self, record: Redaction, data: FormData) -> ActionResult:
        redactions.decline_redaction(record.id, actor=self.actor, reason=data["reason"])
        return "Declined."


def _get_visible_reason(redaction: Redaction) -> str:
    """Return the requester's reason while it is needed, unless it may quote what is now hidden."""
    approved_since = Redaction.objects.filter(
        reference_id=redaction.reference_id,
        status=Redaction.Status.APPROVED,
        decided_at__gte=redaction.requested_at,
    )
    is_hidden = (
        not redaction.is_pending
        or approved_since.exists()
        or load_hidden_texts(redaction.reference_id).is_in(redaction.reason)
    )
    return _HIDDEN_REASON if is_hidden else redaction.reason


def _render_pointers(redaction: Redaction) -> str:
    pointers = mask_pointers(redaction, build_target(redaction.outcome))
    return display.render_lines(map(display.render_code, pointers))


def _render_record_link(redaction: Redaction) -> str:
    url = display.get_detail_url(ExecutionOutcome, redaction.outcome_id)
    return display.render_link(url, format_outcome_name(redaction.outcome))


def _get_decline_reason(redaction: Redaction) -> str:
    return "".join(map(timelines.get_reason_text, _get_decision_entries(redaction)))


def _filter_pending(rows: QuerySet[Redaction], _name: str, _state: str) -> QuerySet[Redaction]:
    return rows.filter(status=None)


class RedactionFilterSet(ListFilterSet):
    state = SelectFilter(
        label="State", method=_filter_pending, choices=[("awaiting", _STATES[None][0])]
    )
    reference = UUIDFilter(label="Reference id")
    since, until = build_time_filters("id")
    hidden_filters = ["reference"]


@admin.register(Redaction)
class RedactionAdmin(ReadOnlyModelAdmin[Redaction]):
    title, roles = "Redactions", COMPLIANCE
    intro = "Each request to hide personal data that slipped into a record, newest first."
    empty_text = "A partner asks through the API, or a compliance member from a record's page."
    menu_item = MenuItem("Compliance", "Redactions", "edit", 75)
    columns = [
        Column("Record", lambda row: format_outcome_name(row.outcome)),
        Column(
            "State",
            lambda row: _STATES[row.status][0],
            lambda row: display.render_badge(*_STATES[row.status]),
        ),
        Column("Requested", "requested_at"),
        Column("Requested by", lambda row: timelines.format_actor(row.requested_by)),
        Column("Decided", "decided_at"),
        Column("Decided by", lambda row: timelines.format_actor(row.decided_by or "")),
        Column("Id", "id", on_page=False),
        Column("Record id", "outcome_id", on_page=False),
    ]
    detail_fields = [
        Column("Record", _render_record_link),
        columns[1],
        Column("Fields", _render_pointers),
        Column("Why", _get_visible_reason),
        *columns[2:6],
        Column("Why declined", _get_decline_reason),
    ]
    filterset_class = RedactionFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[Redaction]:
        return Redaction.objects.select_related("outcome").defer(
            "hidden_texts", "outcome__document"
        )

    def prefetch_rows(self, rows: list[Redaction]) -> None:
        prefetch_related_objects(rows, "outcome__reference")

    def get_object_title(self, record: Redaction) -> str:
        return f"Redaction of {format_outcome_name(record.outcome)}"


hooks.object_panels[Redaction].register()(redaction_preview.build_panels)


@hooks.object_banners[Redaction].register()
def get_requester_banner(request: HttpRequest, redaction: Redaction) -> hooks.Banner | None:
    if redaction.is_pending and redaction.requested_by == str(get_actor(request)):
        return hooks.Banner(
            "You requested this. Another compliance member must approve it.", "info"
        )
    return None


@hooks.object_banners[ExecutionReference].register()
def get_redacted_refs_banner(_: HttpRequest, reference: ExecutionReference) -> hooks.Banner | None:
    if RedactedVersion.objects.filter(target_id=reference.id).exists():
        return hooks.Banner("Text in this chain's external references was redacted.", "info")
    return None


@hooks.object_panels[ExecutionReference].register(roles=COMPLIANCE, order=80)
def get_redactions_panel(request: HttpRequest, reference: ExecutionReference) -> hooks.Panel | None:
    if not Redaction.objects.filter(reference=reference).exists():
        return None
    return build_related_panel(
        request, Redaction, hidden_columns=["Decided", "Decided by"], reference=str(reference.id)
    )


@hooks.home_tiles.register(roles=COMPLIANCE, order=83)
def get_pending_redactions_tile(_: HttpRequest) -> hooks.Tile:
    count = display.count_with_limit(Redaction.objects.filter(status=None))
    url = display.get_list_url(Redaction, state="awaiting")
    return hooks.Tile("Redactions to approve", count, url, icon="edit")
