"""The demo's banner and admin action on the portal's home page."""

import os

import httpx
from django.http import HttpRequest

from broker.portal import hooks
from broker.portal.actions import ActionResult, AdminAction, FormData, register_global_action
from broker.portal.display import get_page_url
from broker.portal.roles import APPROVER, COMPLIANCE, SUPPORT, has_role
from broker.site.demo.billing import URL_VARIABLE, is_european
from reconciliation.models import Effect
from reconciliation.support import bulk_verification


def _request_outage_status(method: str) -> bool:
    response = httpx.request(method, f"{os.environ[URL_VARIABLE]}/outage", trust_env=False)
    return bool(response.json()["on"])


@hooks.home_banners.register(order=0)
def get_demo_banner(request: HttpRequest) -> hooks.Banner:
    if has_role(request, COMPLIANCE):
        text = "Demo: propose to dispose of what is due for review. Then approve as a colleague."
        return hooks.Banner(text, "info")
    if has_role(request, APPROVER):
        return hooks.Banner("Demo: a refund over 500.00 is sent only if you approve it.", "info")
    if not has_role(request, SUPPORT):
        return hooks.Banner("Demo: resume the paused action, or see why a webhook fails.", "info")
    text = "Demo: a customer says that they cancelled. Search for sub-381 to find out."
    if not _request_outage_status("GET"):
        return hooks.Banner(text, "info")
    text += " Meanwhile, billing's European records are down."
    return hooks.Banner(
        text, "info", EndOutageAction.label, get_page_url("do-end-outage"), is_post=True
    )


@register_global_action
class EndOutageAction(AdminAction[None]):
    name = "end-outage"
    label = "End the outage and verify"
    roles = SUPPORT
    requires_form = False

    def perform(self, record: None, data: FormData) -> ActionResult:
        _request_outage_status("DELETE")
        waiting = Effect.objects.waiting().order_by("serial").values_list("id", "details__subject")
        affected_ids = [effect_id for effect_id, subject in waiting if is_european(subject or "")]
        message = "Billing's European records are back."
        if not affected_ids:
            return message
        run = bulk_verification.start_run(
            affected_ids, actor=self.actor, reason="The billing outage is over."
        )
        return self.redirect_to_object(run, message)
