"""Admin actions that export a chain as a signed bundle, and the printable report's view."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.views.decorators.http import require_safe

from broker.checkpoints import services, signing
from broker.core.db.snapshots import read_only_snapshot
from broker.core.problems import Problem
from broker.portal import display
from broker.portal.actions import ActionResult, AdminAction, FormData, register_object_action
from broker.portal.model_admin import get_model_admin
from broker.portal.roles import READER_ROLES
from broker.portal.site import portal, render_page
from broker.portal.view_log import record_view
from outcomes.admin import formatting, timeline
from outcomes.api.views import build_bundle_response
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.services import evidence

MAX_REPORT_RECORDS = 1000


@register_object_action(ExecutionReference)
class DownloadBundleAction(AdminAction[ExecutionReference]):
    name, label, icon = "bundle", "Evidence bundle", "download"
    roles, requires_form = READER_ROLES, False

    def perform(self, record: ExecutionReference, data: FormData) -> ActionResult:
        bundle = evidence.export_bundle(
            str(record.id), by=self.actor, organization_id=record.created_by
        )
        return build_bundle_response(record.id, bundle)


@register_object_action(ExecutionReference)
class OpenReportAction(AdminAction[ExecutionReference]):
    name, label, icon = "report", "Printable report", "file"
    roles, requires_form = READER_ROLES, False

    def perform(self, record: ExecutionReference, data: FormData) -> ActionResult:
        return HttpResponseRedirect(display.get_page_url("report", record.id))


@portal.register_page("reports/<reference_id>/", name="report", roles=READER_ROLES)
@require_safe
def report_view(request: HttpRequest, reference_id: str) -> HttpResponseBase:
    """Render a verified chain for printing, or redirect to its page with an error message."""
    keys, model_admin = signing.get_trusted_keys(), get_model_admin(ExecutionReference)
    reference = model_admin.get_object_or_404(request, reference_id)
    url = display.get_detail_url(ExecutionReference, reference.id)
    try:
        evidence.acquire_large_work()
        with read_only_snapshot():
            reference = model_admin.get_object_or_404(request, reference_id)
            if reference.record_count > MAX_REPORT_RECORDS:
                detail = (
                    f"A report holds up to {MAX_REPORT_RECORDS:,} records. Use the evidence bundle."
                )
                raise Problem("chain-too-large", detail)
            chain = evidence.read_verified_chain(str(reference.id), reference.created_by, keys)
            records = list(ExecutionOutcome.objects.filter(reference=reference).order_by("id"))
            entries = timeline.build_record_entries(records, head_id=reference.head_id, limit=None)
            checkpoint = services.get_latest_checkpoint()
    except Problem as problem:
        messages.error(request, f"{problem.problem_type.title}. {problem}")
        return HttpResponseRedirect(url)
    record_view(request, "reference", reference.id, action="evidence.report-viewed")
    fields = [
        # A correction's entry has its changes in place of its fields.
        entry.context.get("facts")
        or timeline.format_reported_fields(formatting.parse_document(record), None)
        for record, entry in zip(records, entries, strict=True)
    ]
    return render_page(
        request,
        "evidence/report.html",
        title=f"Evidence report: {formatting.format_reference_name(reference)}",
        parent={"title": "Back to the chain", "url": url},
        record=reference,
        status=formatting.render_status_badge(reference.status),
        facts=[(fact.label, fact.render_cell(reference)) for fact in model_admin.detail_fields],
        records=list(zip(records, entries, fields, strict=True)),
        checked_at=chain.read_at,
        checkpoint=checkpoint,
        key_id=signing.get_signing_key().kid,
        bundle=(DownloadBundleAction(request), f"{url}do/bundle/"),
    )
