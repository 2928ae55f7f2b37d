"""Banners and admin actions for the period after a restore or failover may have lost effects."""

from django.db.models import QuerySet
from django.http import HttpRequest

from broker.core.models import AuditEntry
from broker.core.suspension import is_suspended
from broker.portal import display, hooks
from broker.portal.actions import ActionResult, AdminAction, FormData, register_global_action
from broker.portal.roles import ADMINISTRATOR
from reconciliation.models import DataLoss, Effect
from reconciliation.rules.enums import DATA_LOSS_AUTHORITY
from reconciliation.services import data_loss

REVIEW_URL_NAME = "data-loss"


class _DataLossAction(AdminAction[None]):
    roles, style, return_url_name = ADMINISTRATOR, "danger", REVIEW_URL_NAME

    def get_version(self, record: None) -> str:
        """Return the number of data losses, so that a later one makes an open form stale."""
        return str(DataLoss.objects.count())

    def get_audit_trail(self, record: None, data: FormData) -> QuerySet[AuditEntry]:
        latest_id = DataLoss.objects.order_by("id").values_list("id", flat=True).last()
        return AuditEntry.objects.filter(target_id=str(latest_id))


@register_global_action
class EndChecksAction(_DataLossAction):
    name, label = "end-data-loss-checks", "End the checks"
    explanation = (
        "Proposals are then sent without a look at the other system first. If a partner resends "
        "a request whose record was lost, the change is made twice."
    )
    audit_actions = {"data-loss.end-checks": "ended the checks"}
    no_change_text = "No checks are being made."

    def perform(self, record: None, data: FormData) -> ActionResult:
        data_loss.end_checks(actor=self.actor, reason=data["reason"])
        return "The checks have ended."


@register_global_action
class WaiveWaitAction(_DataLossAction):
    name, label = "waive-data-loss-wait", "Waive the wait"
    explanation = (
        "Each proposal is still looked for in the other system, and is sent as soon as it is not "
        "there. If an earlier request is still on its way, the change is made twice."
    )
    audit_actions = {"data-loss.waive-wait": "waived the wait"}
    preempted_by = EndChecksAction.audit_actions
    no_change_text = "There is no wait to waive."

    def perform(self, record: None, data: FormData) -> ActionResult:
        data_loss.waive_wait(actor=self.actor, reason=data["reason"])
        return "The wait is waived."


@hooks.banners.register(order=1)
def get_data_loss_banner(request: HttpRequest) -> hooks.Banner | None:
    """Return the banner that every page shows until dispatch is resumed."""
    if is_suspended():
        text = (
            "The broker was restored from a backup. Partners, webhooks, dispatch and disposal "
            "wait until an administrator resumes it."
        )
    elif DataLoss.objects.filter(checks_end_at=None).exists():
        text = (
            "The database may have lost recent records. Dispatch and disposal are paused until "
            "an administrator resumes them."
        )
    else:
        return None
    url = display.get_page_url(REVIEW_URL_NAME)
    return hooks.Banner(text, "bad", "What to review", "" if request.path == url else url)


@hooks.home_banners.register(order=10)
def get_check_period_banner(_: HttpRequest) -> hooks.Banner | None:
    if not DataLoss.objects.active().exclude(checks_end_at=None).exists():
        return None
    text = (
        "Records may have been lost in a restore or failover, so each proposal is looked for in "
        "the other system before it is sent. Some may have to wait."
    )
    return hooks.Banner(text, "warning", "Until when", display.get_page_url(REVIEW_URL_NAME))


@hooks.object_banners[Effect].register()
def get_found_effect_banner(_: HttpRequest, effect: Effect) -> hooks.Banner | None:
    if not effect.results.filter(number=1, authority__startswith=DATA_LOSS_AUTHORITY).exists():
        return None
    return hooks.Banner(
        "Found without a dispatch. After a restore or failover the broker looked before sending, "
        "and the change was already there. It may have been sent before the records were lost.",
        "info",
    )
