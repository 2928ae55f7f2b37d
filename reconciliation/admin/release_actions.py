"""Support's admin actions that request, approve, decline and withdraw a release."""

from collections import defaultdict
from collections.abc import Callable
from typing import ClassVar

from django.db.models import QuerySet

from broker.core.two_person_rule import is_second_person
from broker.portal import timelines
from broker.portal.actions import ActionResult, FormData, register_object_action
from broker.portal.previews import Preview
from reconciliation.admin import formatting
from reconciliation.admin.columns import prefetch_details
from reconciliation.admin.effect_actions import SupportAction
from reconciliation.models import Effect, Release
from reconciliation.models.follow_ups import OPEN_RELEASE
from reconciliation.services import follow_ups

_APPROVED = {follow_ups.APPROVE_RELEASE: "approved its release"}
_DECLINED = {follow_ups.DECLINE_RELEASE: "declined its release"}
_WITHDRAWN = {follow_ups.WITHDRAW_RELEASE: "withdrew the request for its release"}


@register_object_action(Effect)
class RequestReleaseAction(SupportAction):
    name, label = "request-release", "Request release"
    explanation = (
        "Only for when the truth can never be read. Once a second support member approves, the "
        "effect stays UNKNOWN but stops blocking its subject. If it did happen, a new proposal "
        "would then make the change twice."
    )
    audit_actions = {follow_ups.REQUEST_RELEASE: "requested its release"}
    preempted_by = _APPROVED

    def is_available(self, record: Effect) -> bool:
        return record.is_waiting and record.current_release is None

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        follow_ups.request_release(record.id, actor=self.actor, **data)
        return "Release requested. Another support member must approve it."


class OpenRequestAction(SupportAction):
    """An action on an open request. It applies only to a request that its form showed."""

    service: ClassVar[Callable[..., bool]]
    success_text: ClassVar[str]
    is_for_requester: ClassVar[bool] = False

    def is_available(self, record: Effect) -> bool:
        if not record.is_waiting or (release := record.current_release) is None:
            return False
        is_requester = not is_second_person(self.actor, requested_by=release.requested_by)
        return is_requester == self.is_for_requester

    def get_preview(self, records: QuerySet[Effect]) -> Preview:
        """Show the open requests of `records`, grouped by requester and reason."""
        effect_ids = list(records.values_list("pk", flat=True))
        requests = Release.objects.filter(OPEN_RELEASE, effect__id__in=effect_ids)
        requests = requests.order_by("requested_at").prefetch_related(
            "request_entry__reason", prefetch_details("effect__details")
        )
        groups = defaultdict[tuple[str, str], list[Release]](list)
        for row in requests:
            groups[row.requested_by, timelines.render_reason(row.request_entry)].append(row)
        entries = [
            timelines.TimelineEntry(
                rows[0].requested_at,
                f"{timelines.format_actor(requester)} requested the release",
                "lock",
                "info",
                text=formatting.format_subjects([row.effect for row in rows]),
                quote=reason,
            )
            for (requester, reason), rows in groups.items()
        ]
        return Preview(entries, [str(row.pk) for row in requests])

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        request_ids = self.submitted_preview.tokens
        type(self).service(record.id, actor=self.actor, request_ids=request_ids, **data)
        return self.success_text


@register_object_action(Effect)
class ApproveReleaseAction(OpenRequestAction):
    name, label, style = "approve-release", "Approve release", "danger"
    explanation = (
        "The effect stays UNKNOWN but stops blocking its subject, for good. If it did happen, a "
        "new proposal would make the change twice. You cannot approve your own request."
    )
    audit_actions = _APPROVED
    service = follow_ups.approve_release
    success_text = "Released. It stays UNKNOWN, and no longer blocks its subject."


@register_object_action(Effect)
class DeclineReleaseAction(OpenRequestAction):
    name, label = "decline-release", "Decline release"
    explanation = (
        "The effect goes on blocking its subject. Your reason is shown on its page, and a release "
        "can be requested again."
    )
    audit_actions, preempted_by = _DECLINED, _APPROVED | _WITHDRAWN
    no_change_text = "No request for its release is open."
    service = follow_ups.decline_release
    success_text = "Release declined. It still blocks its subject."


@register_object_action(Effect)
class WithdrawReleaseAction(OpenRequestAction):
    name, label = "withdraw-release", "Withdraw request"
    explanation = (
        "This takes back your own request for a release. The effect goes on blocking its subject, "
        "and a release can be requested again."
    )
    audit_actions, preempted_by = _WITHDRAWN, _APPROVED | _DECLINED
    no_change_text = DeclineReleaseAction.no_change_text
    service = follow_ups.withdraw_release
    success_text = "Request withdrawn. It still blocks its subject."
    is_for_requester = True
