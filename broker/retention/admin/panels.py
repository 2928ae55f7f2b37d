"""The retention panel and the hold banner on the pages of references and effects."""

from django.http import HttpRequest

from broker.portal import display, hooks
from broker.portal.roles import COMPLIANCE, READER_ROLES, has_role
from broker.portal.timelines import get_reason_text
from broker.retention.admin.formatting import render_blockers, render_policy
from broker.retention.models import Disposal, DisposalItem, LegalHold
from broker.retention.models.disposals import OPEN
from broker.retention.retention_status import get_active_holds, get_retention_status
from broker.retention.rules import RetentionStatus
from outcomes.models import ExecutionReference
from reconciliation.models import Effect

MAX_DISPLAYED_HOLDS = 20


@hooks.object_panels[ExecutionReference].register(roles=READER_ROLES)
@hooks.object_panels[Effect].register(roles=READER_ROLES)
def get_retention_panel(
    request: HttpRequest, record: ExecutionReference | Effect
) -> hooks.Panel | None:
    reference_id = record.reference_id if isinstance(record, Effect) else None
    if (status := get_retention_status(reference_id or record.id)) is None:
        return None
    can_open = has_role(request, COMPLIANCE)
    holds = get_active_holds(status.id).select_related("placing__reason")[:MAX_DISPLAYED_HOLDS]
    urls = [can_open and display.get_detail_url(LegalHold, hold.id) for hold in holds]
    reasons = [get_reason_text(hold.placing) for hold in holds]
    context = {
        "facts": _build_fields(status, can_open=can_open),
        "has_reference": reference_id is not None,
        "holds": list(zip(holds, urls, reasons, strict=True)),
        "can_open": can_open,
    }
    return hooks.Panel("Retention", "retention/panel.html", context, is_aside=True)


@hooks.object_banners[ExecutionReference].register(roles=COMPLIANCE)
@hooks.object_banners[Effect].register(roles=COMPLIANCE)
def get_hold_banner(_: HttpRequest, record: ExecutionReference | Effect) -> hooks.Banner | None:
    if (hold := get_active_holds(record.id).first()) is None:
        return None
    text = "A legal hold covers this, so it cannot be disposed of or erased."
    return hooks.Banner(text, "info", "Open the hold", display.get_detail_url(LegalHold, hold.id))


def _build_fields(status: RetentionStatus, *, can_open: bool) -> list[tuple[str, str]]:
    fields = [("Kept for", render_policy(status.policy, status.period))]
    if status.keep_until:
        label = "Period ended" if status.is_due else "Kept until"
        fields.append((label, display.render_value(status.keep_until)))
    if status.is_due:
        fields.append(("Review", render_blockers(status.blockers) or _render_eligibility(status)))
    for item in DisposalItem.objects.filter(OPEN, target_id=status.id).select_related("disposal"):
        state = "Approved" if item.disposal.approved_at else "Proposed"
        url = display.get_detail_url(Disposal, item.disposal_id)
        fields.append(("Disposal", display.render_link(url, state) if can_open else state))
    return fields


def _render_eligibility(status: RetentionStatus) -> str:
    badge = display.render_badge("Left open", "warning") if status.left_open else ""
    return display.render_lines([display.render_badge("Eligible for disposal", "info"), badge])
