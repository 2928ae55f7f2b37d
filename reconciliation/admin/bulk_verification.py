"""Pages and the admin action for bulk verification runs."""

from django.contrib import admin
from django.db.models import Count
from django.http import HttpRequest

from broker.core.problems import PROBLEM_TYPES
from broker.portal import display
from broker.portal.actions import ActionResult, AdminAction, FormData, register_object_action
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.roles import SUPPORT
from broker.portal.site import MenuItem
from reconciliation.admin import formatting
from reconciliation.models import Effect
from reconciliation.rules.enums import Outcome
from reconciliation.support import bulk_verification
from reconciliation.support.models import VerifyRun

MAX_EXAMPLES = 5
# For each outcome: its summary text, and the URL name of the queue that holds such effects.
_OUTCOME_SUMMARIES = {
    Outcome.COMMITTED: ("happened, and left the queue", None),
    Outcome.DISPROVED: ("did not happen, and moved to the follow-up queue", "follow-up"),
    Outcome.UNKNOWN: ("could not be settled, and stayed in the queue", "unknown"),
}


def _render_state(run: VerifyRun) -> str:
    if run.finished_at:
        return display.render_badge("Finished", "good")
    return display.render_badge("Running", "info")


@admin.register(VerifyRun)
class VerifyRunAdmin(ReadOnlyModelAdmin[VerifyRun]):
    title = "Bulk verifications"
    intro = "Each time that someone chose Verify now for many effects, newest first."
    empty_text = "Select effects in the UNKNOWN queue and choose Verify now to start one."
    menu_item = MenuItem("Operations", "Bulk verifications", "search", 30)
    change_form_template = "effects/verify_run.html"
    columns = [
        Column("Started", "requested_at"),
        Column("By", "requested_by"),
        Column("Effects", "total"),
        Column("Finished", "finished_at", _render_state),
    ]

    def get_object_title(self, record: VerifyRun) -> str:
        return f"Verify {display.format_count(record.total, 'effect')}"

    def get_object_context(self, request: HttpRequest, record: VerifyRun) -> dict[str, object]:
        counts = dict(record.items.values_list("answer").annotate(Count("id")).order_by("answer"))
        processed = record.total - counts.pop(None, 0) - counts.get(bulk_verification.STOPPED, 0)
        failed = record.items.filter(answer__in=[code for code in counts if code in PROBLEM_TYPES])
        return {
            "processed_count": processed,
            "results": [_build_result_row(str(answer), count) for answer, count in counts.items()],
            "failed_links": [
                display.render_link(display.get_detail_url(Effect, id), display.render_code(id))
                for id in failed.values_list("effect_id", flat=True)[:MAX_EXAMPLES]
            ],
        }


def _build_result_row(answer: str, count: int) -> dict[str, object]:
    if answer in _OUTCOME_SUMMARIES:
        text, queue = _OUTCOME_SUMMARIES[Outcome(answer)]
        badge, url = formatting.render_outcome_badge(answer), queue and display.get_page_url(queue)
        return {"badge": badge, "count": count, "text": text, "url": url}
    if problem_type := PROBLEM_TYPES.get(answer):
        badge = display.render_badge("Not read", "bad")
        return {"badge": badge, "count": count, "text": f"· {problem_type.title}"}
    badge = display.render_badge("Not read")
    return {"badge": badge, "count": count, "text": "left when it was stopped"}


@register_object_action(VerifyRun)
class StopRunAction(AdminAction[VerifyRun]):
    name, label, roles, icon, requires_form = "stop", "Stop", SUPPORT, "pause", False
    audit_actions = {"verify-run.stop": "stopped it"}
    no_change_text = "No effect was left to read."

    def is_available(self, record: VerifyRun) -> bool:
        return record.finished_at is None

    def perform(self, record: VerifyRun, data: FormData) -> ActionResult:
        bulk_verification.stop_run(record, actor=self.actor)
        return "Stopped. What was not read stays in the queue."
