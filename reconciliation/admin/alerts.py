"""The page that shows where alerts go, and its test button."""

import orjson
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html

from broker.core.suspension import is_suspended
from broker.portal import display, timelines
from broker.portal.actions import ActionResult, AdminAction, FormData, register_global_action
from broker.portal.hooks import Banner
from broker.portal.roles import ADMINISTRATOR
from broker.portal.site import MenuItem, portal, render_page
from reconciliation.support import alerts
from reconciliation.support.alert_channels import Channel, DeliveryResult, get_channels

_SUSPENDED_BANNER = Banner("No alerts are sent until the restored broker is resumed. Tests are.")


@register_global_action
class SendTestAlertAction(AdminAction[None]):
    name, label, roles = "test-alert", "Send a test", ADMINISTRATOR
    requires_form, style, icon = False, "primary", "send"
    return_url_name = "alerts"

    def perform(self, record: None, data: FormData) -> ActionResult:
        for channel, result in alerts.send_test_alert(actor=self.actor):
            level = messages.SUCCESS if result.is_accepted else messages.ERROR
            messages.add_message(self.request, level, _describe_result(channel, result))
        return ""


def _describe_result(channel: Channel, result: DeliveryResult) -> str:
    verdict = "accepted" if result.is_accepted else "not delivered"
    response = f" It answered: {result.response_excerpt}" if result.response_excerpt else ""
    return f"{channel.label}: the test was {verdict} ({result.status}).{response}"


@portal.register_page(
    "alerts/", name="alerts", roles=ADMINISTRATOR, menu_item=MenuItem("Set-up", "Alerts", "send")
)
def show_alert_channels(request: HttpRequest) -> HttpResponse:
    failures, last_tests = alerts.get_failures(), _render_last_test()
    cards = {
        channel.label: [
            ("Goes to", channel.destination),
            ("Undelivered alerts", _render_failures(failures.get(name))),
            ("Last test", last_tests.get(name, "Never tested")),
        ]
        for name, channel in get_channels().items()
    }
    button = SendTestAlertAction(request), display.get_page_url("do-test-alert")
    return render_page(
        request,
        "effects/alerts.html",
        title="Alerts",
        intro="Where people are told of overdue effects, and of requests that need approval.",
        cards=cards.items(),
        buttons=[button] if cards else [],
        notices=[_SUSPENDED_BANNER] if is_suspended() else [],
    )


def _render_failures(causes: list[str] | None) -> str:
    return display.render_badge(f"Failing: {', '.join(causes)}", "bad") if causes else "None"


def _render_last_test() -> dict[str, str]:
    """Return the result, time and sender of the latest test as HTML, by channel name."""
    entry = timelines.get_audit_entries(alerts.TEST_TARGET_ID).order_by("-id").first()
    if entry is None:
        return {}
    sender = timelines.format_actor(entry.actor)
    subtitle = format_html("{}, by {}", display.render_time_ago(entry.at), sender)
    return {
        name: display.render_with_subtitle(
            display.render_badge(result["status"], "good" if result["accepted"] else "bad"),
            subtitle,
        )
        for name, result in orjson.loads(entry.details)["results"].items()
    }
