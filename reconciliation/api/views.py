from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpResponse
from django_filters import FilterSet
from rest_framework.request import Request

from broker.api.filters import (
    ExternalRefFilter,
    IdFilter,
    OneOfFilter,
    TextFilter,
    TimeFilter,
    parse_query,
)
from broker.api.pagination import KeysetPagination, SerializedRow
from broker.api.parsers import ExactNumberJsonParser
from broker.api.prefer import WaitPreference
from broker.api.responses import build_json_response, build_write_response
from broker.api.views import PartnerListView, PartnerView
from broker.core.actors import Caller
from broker.core.problems import Problem
from broker.core.schemas import validate_schema
from reconciliation import hashes, registry, serialization
from reconciliation.action_listing import list_actions
from reconciliation.dispatch.attempt import Attempt, execute_attempt, schedule_attempt_rechecks
from reconciliation.dispatch.proposals import Proposal
from reconciliation.models import Effect
from reconciliation.models.effects import EffectQuerySet
from reconciliation.outbound.concurrency_limit import ConcurrencyLimiter
from reconciliation.recovery.durable import recover
from reconciliation.repository import Row
from reconciliation.rules.enums import ApprovalStatus, Outcome, Reason
from reconciliation.services.follow_ups import decide
from reconciliation.services.reasons import Why
from reconciliation.waiting import wait_for_effect

_recovery_limiter = ConcurrencyLimiter(settings.BROKER_MAX_REQUESTS // 4)


class EffectFilterSet(FilterSet):
    outcome = OneOfFilter(values=[outcome.value for outcome in Outcome])
    approval = OneOfFilter(
        field_name="approval__status", values=[status.value for status in ApprovalStatus]
    )
    action = TextFilter()
    subject = TextFilter(method="filter_by_subject")
    deduplicationKey = TextFilter(field_name="deduplication_key")
    executionReferenceId = IdFilter(field_name="reference_id")
    externalRef = ExternalRefFilter(method="filter_by_external_ref")
    reason = OneOfFilter(values=[reason.value for reason in Reason], method="filter_by_reason")
    submittedAfter = TimeFilter("serial", lookup_expr="gt")
    submittedBefore = TimeFilter("serial", lookup_expr="lt")

    def filter_by_external_ref(
        self, effects: EffectQuerySet, _name: str, text: str
    ) -> EffectQuerySet:
        return effects.with_external_ref(text)

    def filter_by_reason(self, effects: EffectQuerySet, _name: str, reason: str) -> EffectQuerySet:
        return effects.with_visible_reason(reason)

    def filter_by_subject(
        self, effects: QuerySet[Effect], _name: str, text: str
    ) -> QuerySet[Effect]:
        return effects.filter(subject_id__in=hashes.compute_subject_keys(text))


def propose_with_rechecks(caller: Caller, proposal: Proposal) -> Attempt:
    """Run an attempt, and have this server recheck its effect if that is `UNKNOWN`."""
    attempted = execute_attempt(caller, proposal)
    schedule_attempt_rechecks(attempted)
    return attempted


def build_effect_response(effect: Row, *, replayed: bool) -> HttpResponse:
    location = f"/effects/{effect['id']}"
    return build_write_response(
        serialization.encode_json(effect), location=location, replayed=replayed
    )


class ActionListView(PartnerView):
    scopes = {"GET": "effects:read"}

    def get(self, request: Request) -> HttpResponse:
        parse_query(request, allowed=set())
        actions = list_actions(self.caller.organization_id)
        return build_json_response({"items": actions, "next": None})


class EffectPagination(KeysetPagination):
    ordering = "serial"


class EffectListView(PartnerListView):
    scopes = {"GET": "effects:read", "POST": "effects:write"}
    parser_classes = [ExactNumberJsonParser]
    filterset_class = EffectFilterSet
    pagination_class = EffectPagination

    def post(self, request: Request) -> HttpResponse:
        wait = WaitPreference(request)
        attempted = propose_with_rechecks(self.caller, validate_schema(Proposal, request.data))
        effect = wait_for_effect(
            attempted.effect,
            seconds=wait.remaining_seconds,
            reauthenticate=wait.reauthenticate,
            is_proposal=True,
        )
        return wait.add_headers(build_effect_response(effect, replayed=attempted.replayed))

    def get_queryset(self) -> QuerySet[Effect, Any]:
        effects = Effect.objects.filter(organization_id=self.caller.organization_id)
        return effects.values_list("id", "serial", named=True)

    def serialize_page(self, page: Sequence[Any]) -> Sequence[SerializedRow]:
        serials = {str(row.id): row.serial for row in page}
        effects = serialization.list_effect_json(list(serials))
        return [(serials[effect["id"]], serialization.encode_json(effect)) for effect in effects]


class EffectDetailView(PartnerView):
    scopes = {"GET": "effects:read"}

    def get(self, request: Request, effect_id: str) -> HttpResponse:
        parse_query(request, allowed=set())
        wait = WaitPreference(request)
        effect = wait_for_effect(
            serialization.get_effect_json(effect_id, organization_id=self.caller.organization_id),
            seconds=wait.remaining_seconds,
            reauthenticate=wait.reauthenticate,
        )
        return wait.add_headers(build_json_response(effect))


class DecisionCreateView(PartnerView):
    scopes = {"POST": "effects:decide"}

    def post(self, request: Request, effect_id: str) -> HttpResponse:
        is_new = decide(effect_id, by=self.caller, reason=validate_schema(Why, request.data).reason)
        return build_effect_response(serialization.get_effect_json(effect_id), replayed=not is_new)


class RecoveryCreateView(PartnerView):
    scopes = {"POST": "effects:recover"}

    def post(self, request: Request, effect_id: str) -> HttpResponse:
        reason = validate_schema(Why, request.data).reason
        organization_id, count = (
            self.caller.organization_id,
            registry.get_catalog().organization_count,
        )
        with _recovery_limiter.try_acquire(organization_id, count) as is_acquired:
            if not is_acquired:
                raise Problem("rate-limited", "Too many recoveries are running. Resend soon.")
            recovery = recover(effect_id, by=self.caller, reason=reason)
        if not recovery.read:
            return build_json_response(recovery.effect)
        return build_effect_response(recovery.effect, replayed=False)
