"""Support's admin actions on an effect. None of them can dispatch to a provider."""

from collections import defaultdict
from typing import Any, assert_never

from django import forms
from django.contrib import messages
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone

from broker.core.models import AuditEntry
from broker.core.problems import Problem
from broker.portal.actions import (
    MAX_REASON_LENGTH,
    ActionResult,
    AdminAction,
    FormData,
    NoteForm,
    register_object_action,
)
from broker.portal.previews import Preview
from broker.portal.roles import SUPPORT
from broker.portal.timelines import TimelineEntry
from reconciliation.admin.columns import prefetch_details
from reconciliation.admin.formatting import REASON_LABELS, describe_outcome, format_subjects
from reconciliation.models import Effect
from reconciliation.recovery.context import load_recovery_context
from reconciliation.recovery.durable import recover
from reconciliation.rules.enums import Outcome
from reconciliation.services import follow_ups
from reconciliation.support import bulk_verification
from reconciliation.support import services as desk
from reconciliation.support.models import Assignment

ASSIGNABLE_MEMBERS = User.objects.filter(is_active=True, groups__name="support")


class SupportAction(AdminAction[Effect]):
    roles = SUPPORT


@register_object_action(Effect)
class VerifyAction(SupportAction):
    name, label, style, icon = "verify", "Verify now", "primary", "search"
    requires_form = False
    audit_actions = {"effect.recover": "verified it"}
    no_change_text = "It was already settled."

    def is_available(self, record: Effect) -> bool:
        if record.outcome != Outcome.UNKNOWN or record.erased_at:
            return False
        if record.in_flight:
            return record.attempt_deadline is not None and record.attempt_deadline < timezone.now()
        return not (record.released_at and _is_unverifiable(record))

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        recovery = recover(record.id, by=self.actor, reason="Verify now, in the portal.")
        match outcome := recovery.outcome:
            case Outcome.UNKNOWN:
                reason = REASON_LABELS.get(recovery.effect["reason"], "The result cannot be shown")
                messages.warning(self.request, f"Checked just now, and still UNKNOWN. {reason}.")
                return ""
            case Outcome.COMMITTED | Outcome.DISPROVED | Outcome.NOT_DISPATCHED:
                return f"Verified just now: {describe_outcome(outcome).headline.lower()}."
            case _:
                assert_never(outcome)

    def get_audit_trail(self, record: Effect, data: FormData) -> QuerySet[AuditEntry]:
        """Return only the recovery that resolved the effect: earlier ones preempted nothing."""
        final_results = record.results.exclude(outcome=Outcome.UNKNOWN)
        return AuditEntry.objects.filter(id__in=final_results.values("lease__entry"))


def _is_unverifiable(effect: Effect) -> bool:
    try:
        load_recovery_context(effect).raise_if_overtaken(effect)
    except Problem:
        return True
    return False


class BulkVerifyAction(SupportAction):
    name, label, style, icon = (
        VerifyAction.name,
        VerifyAction.label,
        VerifyAction.style,
        VerifyAction.icon,
    )
    explanation = (
        "The broker reads the other system's records for each effect, at a steady pace. It sends "
        "nothing again. You can leave the page while it works."
    )
    bulk_limit = 20_000

    def perform_bulk(self, records: QuerySet[Any], data: FormData) -> ActionResult:
        if not (ids := list(records.values_list("id", flat=True))):
            return ""
        return self.redirect_to_object(
            bulk_verification.start_run(ids, actor=self.actor, reason=data["reason"])
        )


@register_object_action(Effect)
class DecideAction(SupportAction):
    name, label, style = "decide", "Record a decision", "primary"
    explanation = (
        "This lets the partner propose the same change once more. It sends nothing itself. Just "
        "before the new attempt, the broker checks that this one has not landed after all."
    )
    audit_actions = {"effect.decide": "recorded a decision"}

    def is_available(self, record: Effect) -> bool:
        return record.outcome == Outcome.DISPROVED and not hasattr(record, "decision")

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        follow_ups.decide(record.id, by=self.actor, **data)
        return "Decision recorded. The partner may propose it once more."


@register_object_action(Effect)
class MarkFollowedUpAction(SupportAction):
    name, label = "followed-up", "Mark as followed up"
    explanation = "This takes it off the follow-up queue. It allows no further attempt."
    audit_actions = {"effect.follow-up": "marked it as followed up"}
    preempted_by = DecideAction.audit_actions
    no_change_text = "It is no longer in the follow-up queue."

    def is_available(self, record: Effect) -> bool:
        return record.needs_follow_up

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        follow_ups.mark_followed_up(record.id, actor=self.actor, **data)
        return "It is off the follow-up queue."


@register_object_action(Effect)
class ReviewContradictionAction(SupportAction):
    name, label = "review", "Mark as reviewed"
    explanation = "Say what you found. The result stands, and the contradiction stays on its page."
    audit_actions = {"effect.review-contradiction": "marked it as reviewed"}
    no_change_text = "No contradiction is waiting for review."

    def is_available(self, record: Effect) -> bool:
        return any(row.reviewed_at is None for row in record.contradictions.all())

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        follow_ups.review_contradictions(record.id, actor=self.actor, **data)
        return "It is off the queue of contradictions."


class AssignForm(forms.Form):
    assignee = forms.ModelChoiceField(
        ASSIGNABLE_MEMBERS.order_by("username"),
        to_field_name="username",
        required=False,
        empty_label="Nobody",
        label="Support member",
    )
    reason = forms.CharField(
        max_length=MAX_REASON_LENGTH, required=False, widget=forms.Textarea({"rows": 2})
    )


@register_object_action(Effect)
class AssignAction(SupportAction):
    name, label, icon, form_class = "assign", "Assign", "person", AssignForm
    audit_actions = {"effect.assign": "set the assignee"}
    no_change_text = "That choice of assignee was already in place."

    def is_available(self, record: Effect) -> bool:
        return record.is_waiting or record.needs_follow_up or hasattr(record, "assignment")

    def get_defaults(self) -> FormData:
        return {"assignee": self.actor.name}

    def get_preview(self, records: QuerySet[Effect]) -> Preview:
        """Show who has each of `records`, and offer to take those that other members have."""
        effect_ids = list(records.values_list("pk", flat=True))
        assignments = Assignment.objects.filter(effect__id__in=effect_ids).order_by("assigned_at")
        assignments = assignments.prefetch_related("assignee", prefetch_details("effect__details"))
        groups = defaultdict[str, list[Assignment]](list)
        for row in assignments:
            groups[row.assignee.username].append(row)
        entries = [
            TimelineEntry(
                rows[-1].assigned_at,
                f"{name} has {'this' if len(effect_ids) == 1 else f'{len(rows):,} of these'}",
                "person",
                "info" if name == self.actor.name else "warning",
                text=format_subjects([row.effect for row in rows]),
            )
            for name, rows in groups.items()
        ]
        colleagues = ", ".join(name for name in groups if name != self.actor.name)
        versions = [row.version for row in assignments]
        return Preview(entries, versions, colleagues and f"Take from {colleagues}")

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        preview = self.submitted_preview
        versions = preview.tokens if preview.is_override_checked else ()
        desk.assign_effect(record.id, actor=self.actor, replaceable_versions=versions, **data)
        return f"Assigned to {data['assignee'] or 'nobody'}."


@register_object_action(Effect)
class AddNoteAction(SupportAction):
    name, label, icon, form_class = "note", "Add a note", "note", NoteForm

    def is_available(self, record: Effect) -> bool:
        return record.erased_at is None

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        desk.add_note(record.id, data["note"], actor=self.actor)
        return "Note added."
