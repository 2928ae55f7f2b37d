"""The ledger verification page, its home page banners, and the action that queues a run."""

from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponseBase

from broker.api.responses import build_json_response
from broker.checkpoints import services as checkpoint_services
from broker.checkpoints import signing
from broker.checkpoints.destinations import get_destination
from broker.checkpoints.exports import get_export_state
from broker.core import audit
from broker.core.ids import parse_id
from broker.core.problems import Problem
from broker.portal import display, hooks
from broker.portal.actions import ActionResult, AdminAction, FormData, register_global_action
from broker.portal.roles import ADMINISTRATOR, COMPLIANCE, get_actor, has_role
from broker.portal.site import MenuItem, portal, render_page
from broker.portal.timelines import format_actor
from broker.verification import services as verification_services
from broker.verification.models import Verification
from broker.verification.selectors import read_verification_status

State = Verification.State
RECENT_RUN_COUNT = 10
_BADGES: dict[str, tuple[str, hooks.Tone]] = {
    State.WAITING: ("Waiting", "info"),
    State.RUNNING: ("Running", "info"),
    State.INTACT: ("Intact", "good"),
    State.DAMAGED: ("Damaged", "bad"),
    State.INTERRUPTED: ("Did not finish", "warning"),
}


def _get_active_run() -> Verification | None:
    running = Verification.objects.filter(
        state=State.RUNNING, heard_at__gt=Now() - Verification.SILENCE
    )
    return running.order_by("id").last() or Verification.objects.filter(state=State.WAITING).first()


@register_global_action
class VerifyLedgerAction(AdminAction[None]):
    name, label, roles = "verify-ledger", "Verify now", COMPLIANCE
    requires_form, style, icon, return_url_name = False, "primary", "shield", "verification"

    def perform(self, record: None, data: FormData) -> ActionResult:
        verification_services.enqueue_run(by=self.actor)
        return ""


@portal.register_page(
    "verification/",
    name="verification",
    roles=COMPLIANCE,
    menu_item=MenuItem("Compliance", "Ledger verification", "shield", 80),
)
def verification_view(request: HttpRequest) -> HttpResponseBase:
    active_run = _get_active_run()
    run_id = parse_id(request.GET.get("run", ""))
    selected_run = Verification.objects.filter(id=run_id, percent=100).first() if run_id else None
    last_result = read_verification_status().last_result
    result = selected_run or last_result
    recent = Verification.objects.defer("flaws").order_by("-id")[:RECENT_RUN_COUNT]
    return render_page(
        request,
        "verification/status.html",
        title="Ledger verification",
        intro="Checks every record, effect, event and audit entry against the signed checkpoints. "
        "It runs by itself once a day.",
        buttons=[]
        if active_run
        else [(VerifyLedgerAction(request), display.get_page_url("do-verify-ledger"))],
        active_run=active_run,
        result=result,
        requested_by=result and format_actor(result.requested_by),
        is_earlier=result != last_result,
        violations=[(*violation, _get_search_url(violation[1])) for violation in result.flaws]
        if result
        else [],
        recent=[(run, display.render_badge(*_BADGES[run.state])) for run in recent],
        checkpoint=checkpoint_services.get_latest_checkpoint(),
        key_id=signing.get_signing_key().kid,
        destination=get_destination(),
        export=get_export_state(),
        replaced_keys=_list_replaced_keys(),
    )


def _list_replaced_keys() -> list[tuple[str, str]]:
    """Return the id and badge of each replaced key, newest first."""
    try:
        keys = signing.get_trusted_keys()
    except Problem:  # This process has a replaced key itself, and must still show the page.
        return []
    revoked, trusted = display.render_badge("Revoked", "bad"), display.render_badge("Still trusted")
    key_ids = [key["kid"] for key in reversed(keys.keys[:-1])]
    return [(key_id, revoked if key_id in keys.revoked else trusted) for key_id in key_ids]


def _get_search_url(name: str) -> str | None:
    """Return the search URL for the last id in `name`, which is that of the chain or the effect."""
    id = parse_id(name.rstrip(")")[-36:])
    return id and display.get_page_url("search", q=id)


@hooks.search_results.register(roles=COMPLIANCE, order=42)
def search_runs(_: HttpRequest, text: str) -> hooks.SearchResult | None:
    if (id := parse_id(text)) and Verification.objects.filter(id=id, percent=100).exists():
        return hooks.SearchResult(
            "Ledger verification", id, display.get_page_url("verification", run=id)
        )
    return None


@hooks.home_banners.register(roles=COMPLIANCE + ADMINISTRATOR, order=5)
def get_verification_banners(request: HttpRequest) -> list[hooks.Banner]:
    def build_banner(text: str, tone: hooks.Tone, button: str, **query: object) -> hooks.Banner:
        if not has_role(request, COMPLIANCE):
            return hooks.Banner(text, tone)
        return hooks.Banner(text, tone, button, display.get_page_url("verification", **query))

    status = read_verification_status()
    banners = []
    if run := status.damaged_run:
        prefix = "The ledger's last" if run == status.last_result else "An earlier ledger"
        text = f"{prefix} verification found {display.format_count(run.flaw_count, 'flaw')}."
        banners.append(build_banner(text, "bad", "See what", run=run.id))
    if status.interrupted_run:
        text = "The ledger's last verification did not finish. It is tried again every hour."
        banners.append(build_banner(text, "warning", "See the runs"))
    if status.is_overdue:
        duration = display.format_duration(status.unverified_for)
        text = f"The ledger has not been verified for {duration}."
        banners.append(build_banner(text, "warning", "See the runs"))
    if (export := get_export_state()).has_diverged:
        text = "The ledger does not match the last checkpoint that was sent out."
        banners.append(build_banner(text, "bad", "See why"))
    elif export.failure:
        banners.append(build_banner("The last checkpoint was not sent out.", "warning", "See why"))
    return banners


@portal.register_page("verification/checkpoint.json", name="checkpoint", roles=COMPLIANCE)
def download_checkpoint(request: HttpRequest) -> HttpResponseBase:
    checkpoint = (
        checkpoint_services.get_latest_checkpoint() or checkpoint_services.create_checkpoint()
    )
    audit.record_entry(get_actor(request), "checkpoint.exported", "checkpoint", checkpoint.position)
    response = build_json_response(checkpoint.to_json())
    response["Content-Disposition"] = (
        f'attachment; filename="checkpoint-{checkpoint.position}.json"'
    )
    return response
