"""The list, detail and evidence pages of effects."""

from collections.abc import Iterator
from contextlib import suppress
from typing import cast
from uuid import UUID

import orjson
from django.contrib import admin
from django.db.models import QuerySet, Subquery, prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.html import format_html
from django_filters import UUIDFilter

from broker.portal import display, hooks, timelines
from broker.portal.filters import (
    DynamicSelectFilter,
    ListFilterSet,
    OrganizationFilter,
    SelectFilter,
    build_time_filters,
)
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin, build_related_panel
from broker.portal.roles import SUPPORT, has_role
from broker.portal.site import MenuItem, portal, render_page
from broker.portal.view_log import record_view
from outcomes.admin.formatting import format_reference_name
from outcomes.models import ExecutionReference
from reconciliation import external_refs
from reconciliation.admin import columns as shared
from reconciliation.admin import formatting
from reconciliation.admin.answers import build_claim_box
from reconciliation.admin.standing_authorities import is_reverification_pending
from reconciliation.admin.timeline import build_timeline
from reconciliation.models import Effect, Evidence, RecoveryRecord, Release
from reconciliation.models.effects import EVER_UNKNOWN
from reconciliation.rules.enums import Outcome


def _filter_by_outcome(rows: QuerySet[Effect], _name: str, outcome: str) -> QuerySet[Effect]:
    return rows.filter(EVER_UNKNOWN) if outcome == "ever-unknown" else rows.filter(outcome=outcome)


def _filter_by_same_subject(
    rows: QuerySet[Effect], _name: str, effect_id: UUID
) -> QuerySet[Effect]:
    subject = Subquery(Effect.objects.filter(id=effect_id).values("subject")[:1])
    return rows.filter(subject=subject).exclude(id=effect_id)


def _render_object_link(
    model: type[Effect] | type[RecoveryRecord], id: object, text: object
) -> str:
    return display.render_link(display.get_detail_url(model, id), text) if id else ""


def _render_reference(effect: Effect) -> str:
    if effect.reference is None:
        return ""
    url = display.get_detail_url(ExecutionReference, effect.reference_id)
    return display.render_with_subtitle(
        display.render_link(url, format_reference_name(effect.reference)), "Both on one timeline"
    )


def _get_detail(effect: Effect, name: str) -> object:
    return getattr(effect.details, name) if hasattr(effect, "details") else "(erased)"


def _render_input(effect: Effect) -> str:
    return display.render_json(effect.details.input) if hasattr(effect, "details") else "(erased)"


def _render_external_refs(effect: Effect) -> str:
    if not hasattr(effect, "details"):
        return "(erased)"
    text = effect.details.external_refs
    with suppress(ValueError, KeyError, TypeError):  # An edited list is shown whole.
        return display.render_lines(map(external_refs.format_ref, external_refs.parse_refs(text)))
    return display.render_json(text or "")


def render_output(effect: Effect) -> str:
    if not hasattr(effect, "output"):
        return ""
    document = effect.output.document
    with suppress(ValueError, KeyError, TypeError):  # An edited document is shown whole.
        document = orjson.dumps(orjson.loads(document)["output"]).decode()
    return display.render_json(document)


class EffectFilterSet(ListFilterSet):
    outcome = SelectFilter(
        label="Outcome",
        method=_filter_by_outcome,
        choices=[*((each.value, each.value) for each in Outcome), ("ever-unknown", "Ever UNKNOWN")],
    )
    action = DynamicSelectFilter(label="Action", choices=shared.get_action_choices)
    partner = OrganizationFilter("organization_id", label="Partner")
    reference = UUIDFilter(label="Reference id")
    blocked_by = UUIDFilter(label="Blocked by")
    beside = UUIDFilter(label="On the subject of", method=_filter_by_same_subject)
    since, until = build_time_filters("serial")
    hidden_filters = ["reference", "blocked_by", "beside"]


@admin.register(Effect)
class EffectAdmin(shared.EffectListView, ReadOnlyModelAdmin[Effect]):
    title = "Effects"
    intro = "Every change that a partner asked another system to make, newest first."
    empty_text = "An effect appears here when a partner proposes one through the API."
    menu_item = MenuItem("Ledger", "Effects", "bolt", 30)
    change_form_template = "effects/effect.html"
    ordering = ["-serial"]
    columns = [
        shared.SUBJECT_COLUMN,
        shared.STATE_COLUMN,
        shared.REASON_COLUMN,
        shared.PARTNER_COLUMN,
        Column("Proposed", "submitted_at", in_export=False),
        *shared.EXPORT_COLUMNS,
    ]
    filterset_class = EffectFilterSet
    has_search_hook = True
    detail_fields = [
        Column("Action", "action"),
        Column("Input", _render_input),
        Column(
            "Asked by",
            lambda e: display.render_with_subtitle(e.organization_id, f"client {e.client_id}"),
        ),
        Column("On behalf of", lambda effect: _get_detail(effect, "on_behalf_of")),
        Column("External references", _render_external_refs),
        Column("Deduplication key", "deduplication_key"),
        Column("Reference", _render_reference),
        Column("Id", lambda effect: display.render_code(effect.id)),
    ]

    def get_object_or_404(self, request: HttpRequest, object_id: str) -> Effect:
        effect = super().get_object_or_404(request, object_id)
        prefetch_related_objects([effect], "contradictions", "decision", "observation")
        return effect

    def get_object_title(self, record: Effect) -> str:
        return formatting.format_subject(record) if record.subject_id else record.action

    def get_object_context(self, request: HttpRequest, record: Effect) -> dict[str, object]:
        timeline = build_timeline(
            record, with_evidence=has_role(request, SUPPORT), show_all="all" in request.GET
        )
        if timeline.evidence_ids:
            _record_evidence_access(request, record.id, timeline.evidence_ids)
        return {
            "description": formatting.describe_effect(record),
            "state": shared.STATE_COLUMN.render_cell(record),
            "reason": formatting.format_reason(record),
            "claim_box": build_claim_box(record),
            "assignee": formatting.get_assignee_name(record),
            "errors": record.details.errors if hasattr(record, "details") else [],
            "output": render_output(record),
            "timeline": timeline,
            "recovery_record": _render_object_link(
                RecoveryRecord, record.turn and record.id, "Recovery record"
            ),
        }


def _record_evidence_access(
    request: HttpRequest, effect_id: object, evidence_ids: list[str]
) -> None:
    record_view(request, "effect", effect_id, action="effect.view-evidence", ids=evidence_ids)


@portal.register_page("evidence/<uuid:evidence_id>/", name="evidence", roles=SUPPORT)
def evidence_view(request: HttpRequest, evidence_id: UUID) -> HttpResponse:
    evidence = get_object_or_404(Evidence, id=evidence_id)
    _record_evidence_access(request, evidence.effect_id, [str(evidence.id)])
    return render_page(
        request,
        "effects/evidence.html",
        title="Evidence" if evidence.read_id else "The provider's reply",
        intro="As it arrived, up to 64 KiB. Partners never see it. Your look is in the audit log.",
        parent={"title": "The effect", "url": display.get_detail_url(Effect, evidence.effect_id)},
        text=evidence.text,
    )


@hooks.object_banners[Effect].register()
def get_warning_banners(_: HttpRequest, effect: Effect) -> list[hooks.Banner]:
    return [*_iter_state_banners(effect), *_iter_related_banners(effect)]


def _iter_state_banners(effect: Effect) -> Iterator[hooks.Banner]:
    for row in effect.contradictions.all():
        advice = "Reviewed." if row.reviewed_at else "Look into it before you tell the customer."
        yield hooks.Banner(
            f"Contradiction: {formatting.CONTRADICTION_LABELS[row.doubt].lower()}. {advice}", "bad"
        )
    if formatting.get_claim(effect) is None:
        yield hooks.Banner(
            "The action's wording cannot be shown, so the partner sees UNKNOWN with the reason "
            "projection-failed. The result below is the stored one, and it stands."
        )
    if effect.erased_at:
        yield hooks.Banner(
            "Its input, output, subject, external references, evidence and notes have been erased.",
            "info",
        )
    if is_reverification_pending(effect):
        due_at = display.format_local_time(effect.reverification.due_at)
        yield hooks.Banner(f"The next check that it still holds is due at {due_at}.", "info")
    if release := formatting.find_open_or_declined_release(effect):
        yield _build_release_banner(release)


def _build_release_banner(release: Release) -> hooks.Banner:
    entry = release.cancellation_entry or release.request_entry
    template = (
        "{} declined its release: “<bdi>{}</bdi>” It can be requested again."
        if release.is_declined
        else "{} has requested its release: “<bdi>{}</bdi>” Another support member must decide."
    )
    name = timelines.format_actor(entry.actor)
    return hooks.Banner(format_html(template, name, timelines.render_reason(entry)), "info")


def _iter_related_banners(effect: Effect) -> Iterator[hooks.Banner]:
    """Yield links to the effect that blocked `effect`, and to the one that it repeats."""
    for other, text, button in (
        (effect.blocked_by, "An earlier effect on this subject held this one back.", "Open it"),
        (effect.follows, "The partner asked for this change again, on purpose.", "Open the first"),
    ):
        if other:
            yield hooks.Banner(text, "info", button, display.get_detail_url(Effect, other))


@hooks.object_panels[Effect].register(order=10)
def get_related_panels(request: HttpRequest, effect: Effect) -> list[hooks.Panel]:
    hidden, id = ["Partner", "Why"], str(effect.id)
    title = "Proposals it is blocking" if effect.is_unresolved else "Proposals it blocked"
    empty = "None yet. Any new proposal on this subject is refused until this one is settled."
    blocked = build_related_panel(
        request, Effect, title=title, empty_text=empty, hidden_columns=hidden, blocked_by=id
    )
    siblings = build_related_panel(
        request, Effect, title="Also on this subject", hidden_columns=hidden, beside=id
    )
    panels = [blocked] if effect.is_unresolved or _get_row_ids(blocked) else []
    return panels + ([siblings] if _get_row_ids(siblings) - _get_row_ids(blocked) else [])


def _get_row_ids(panel: hooks.Panel) -> set[UUID]:
    return cast(set[UUID], panel.context["keys"])
