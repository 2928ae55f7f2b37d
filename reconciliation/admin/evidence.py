"""Admin actions that export an effect as a signed bundle, and the printable report's view."""

from collections.abc import Iterator
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.views.decorators.http import require_safe

from broker.checkpoints import services, signing
from broker.core.db.snapshots import read_only_snapshot
from broker.core.problems import Problem
from broker.core.timestamps import parse_time
from broker.portal import display
from broker.portal.actions import ActionResult, AdminAction, FormData, register_object_action
from broker.portal.model_admin import get_model_admin
from broker.portal.roles import READER_ROLES
from broker.portal.site import portal, render_page
from broker.portal.timelines import TimelineEntry, format_actor
from broker.portal.view_log import record_view
from outcomes.api.views import build_bundle_response
from outcomes.services.evidence import acquire_large_work
from reconciliation import evidence
from reconciliation.admin import formatting
from reconciliation.admin.effects import render_output
from reconciliation.admin.timeline import list_evidence_entries
from reconciliation.models import Effect
from reconciliation.rules.bundles import CAVEAT_TEXTS, Bundle, Caveat
from reconciliation.rules.enums import ApprovalStatus, Outcome

MAX_REPORT_READS = 1000


@register_object_action(Effect)
class DownloadBundleAction(AdminAction[Effect]):
    name, label, icon = "bundle", "Evidence bundle", "download"
    roles, requires_form = READER_ROLES, False

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        try:
            bundle = evidence.export_bundle(record.id, actor=self.actor)
        except evidence.EvidenceRefusedError as error:
            return _redirect_with_error(self.request, record.id, error)
        return build_bundle_response(record.id, bundle)


@register_object_action(Effect)
class OpenReportAction(AdminAction[Effect]):
    name, label, icon = "report", "Printable report", "file"
    roles, requires_form = READER_ROLES, False

    def perform(self, record: Effect, data: FormData) -> ActionResult:
        return HttpResponseRedirect(display.get_page_url("effect-report", record.id))


def _redirect_with_error(
    request: HttpRequest, effect_id: UUID, error: Exception
) -> HttpResponseBase:
    messages.error(request, str(error))
    return HttpResponseRedirect(display.get_detail_url(Effect, effect_id))


@portal.register_page(
    "evidence/effects/<uuid:effect_id>/", name="effect-report", roles=READER_ROLES
)
@require_safe
def report_view(request: HttpRequest, effect_id: UUID) -> HttpResponseBase:
    """Render a verified effect for printing, or redirect to its page with an error message."""
    try:
        keys = signing.get_trusted_keys()
        acquire_large_work()
        with read_only_snapshot():
            verified = evidence.read_verified_effect(effect_id, keys, max_reads=MAX_REPORT_READS)
            context = _build_report_context(verified)
    except (Problem, evidence.EvidenceRefusedError) as error:
        get_model_admin(Effect).get_object_or_404(request, str(effect_id))
        return _redirect_with_error(request, effect_id, error)
    record_view(request, "effect", effect_id, action="evidence.report-viewed")
    url = display.get_detail_url(Effect, effect_id)
    return render_page(
        request,
        "evidence/effect_report.html",
        title=f"Evidence report: {get_model_admin(Effect).get_object_title(verified.effect)}",
        parent={"title": "Back to the effect", "url": url},
        key_id=signing.get_signing_key().kid,
        bundle=(DownloadBundleAction(request), f"{url}do/bundle/"),
        **context,
    )


def _build_report_context(verified: evidence.VerifiedEffect) -> dict[str, object]:
    """Return the template's variables, fully loaded: it is rendered after the snapshot ends."""
    effect, bundle = verified
    conclusion = bundle["conclusion"]
    entries = [*list_evidence_entries(effect), *_iter_decision_entries(bundle)]
    return {
        "description": _describe_conclusion(effect, conclusion),
        "conclusion": conclusion,
        "as_of": parse_time(conclusion["asOf"]),
        "caveats": [CAVEAT_TEXTS[caveat] for caveat in conclusion["caveats"]],
        "related_links": list(_iter_related_links(effect, bundle)),
        "facts": list(_iter_facts(effect, bundle)),
        "entries": sorted(entries, key=lambda entry: entry.at),
        "effect_digest": effect.digest,
        "results": bundle["results"],
        "checked_at": parse_time(bundle["issuedAt"]),
        "checkpoint": services.get_latest_checkpoint(),
    }


def _describe_conclusion(effect: Effect, conclusion: Bundle) -> formatting.OutcomeDescription:
    """Describe `effect`, in the tone of a warning if a caveat limits a `COMMITTED` result."""
    description = formatting.describe_effect(effect)
    is_qualified = conclusion["status"] == Outcome.COMMITTED and conclusion["caveats"]
    return description._replace(tone="warning", icon="alert") if is_qualified else description


def _iter_related_links(effect: Effect, bundle: Bundle) -> Iterator[tuple[str, str]]:
    """Yield the label and report URL of each effect that may answer the question instead."""
    if Caveat.APPROVED in bundle["conclusion"]["caveats"]:
        url = display.get_page_url("effect-report", bundle["approval"]["effectId"])
        yield "Report of the approved effect", url
    if effect.blocked_by:
        yield (
            "Report of the earlier effect",
            display.get_page_url("effect-report", effect.blocked_by),
        )
    if successor := evidence.find_successor(effect):
        yield "Report of the later effect", display.get_page_url("effect-report", successor.id)


def _iter_facts(effect: Effect, bundle: Bundle) -> Iterator[tuple[str, object]]:
    for column in get_model_admin(Effect).detail_fields:
        if column.label != "Reference":  # Its name is the chain's, which was not verified.
            yield column.label, column.render_cell(effect)
    if effect.reference_id:
        yield "Reference", display.render_code(effect.reference_id)
    if approval := bundle["approval"]:
        yield "Proposal for approval", display.render_code(approval["proposalId"])
    if output := render_output(effect):
        yield "What the records show", output


def _iter_decision_entries(bundle: Bundle) -> Iterator[TimelineEntry]:
    """Yield the approval and the release, without their reasons, which the bundle omits too."""
    if approval := bundle["approval"]:
        yield TimelineEntry(
            parse_time(approval["proposedAt"]), "Held for approval", "clock", "info"
        )
    if approval and approval["decidedAt"]:
        description = formatting.APPROVAL_DESCRIPTIONS[approval["status"]]
        is_expired = approval["status"] == ApprovalStatus.EXPIRED
        text = "" if is_expired else f"By {format_actor(approval['decidedBy'])}"
        decided_at = parse_time(approval["decidedAt"])
        yield TimelineEntry(decided_at, description.headline, description.icon, "info", text)
    if release := bundle["release"]:
        requester, approver = (format_actor(release[key]) for key in ("requestedBy", "approvedBy"))
        text = f"Requested by {requester}, and approved by {approver}"
        yield TimelineEntry(parse_time(release["approvedAt"]), "Released", "unlock", "info", text)
