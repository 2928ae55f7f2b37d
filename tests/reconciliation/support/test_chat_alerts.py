"""Chat bodies, checked against each service's documented shape, and the test button."""

import json
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from broker.core.models import AuditEntry
from reconciliation.support.alerts import send_due_alerts
from reconciliation.support.chat_messages import FORMATS, Alert, select_format
from reconciliation.support.models import OverdueAlert
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.effects import EffectFactory
from tests.support.keyboard import press_control
from tests.support.loopback import respond_raw, respond_with

PAGE_URL, TEST_URL = "/admin/alerts/", "/admin/do/test-alert/"
LINK = "https://broker.example.com/admin/queues/unknown/?age=overdue&action=www.a_b_.com"
MARKUP = "<!channel> @everyone <@1> ```*a* [b](https://example.org) {{{DATE(2027-01-01T00:00:00Z)}}"


@pytest.fixture
def chat(db, loopback, settings):
    server = loopback(lambda _: server.behaviour)
    server.behaviour = respond_with(200, b"ok")
    settings.BROKER_ALERT_WEBHOOK = f"{server.url}/hook-secret?sig=a%2Fsignature"
    return server


def build_body(name, headline, url=LINK):
    return FORMATS[name].build_body(Alert(headline, "Detail.", url))


def test_each_service_receives_its_body(chat, settings):
    settings.BROKER_PUBLIC_URL = "https://broker.example.com"
    effect = EffectFactory(age=timedelta(hours=2), action="www.a_b_.com")
    calls = {}
    for name in (None, "slack", "teams", "discord"):
        settings.BROKER_ALERT_FORMAT = name
        OverdueAlert.objects.all().delete()
        send_due_alerts()
        calls[name] = chat.calls.pop()
    generic, slack, teams, discord = (json.loads(call.body) for call in calls.values())
    oldest = f"{effect.submitted_at:%Y-%m-%dT%H:%M:%SZ}"
    text = f"www.a_b_.com: 1 UNKNOWN effect is overdue. The oldest was proposed at {oldest}."

    assert generic == {"text": f"{text}\n{LINK}"}
    slack_link = f"<{LINK.replace('&', '&amp;')}|Open in the portal>"
    assert (slack["text"], slack["mrkdwn"]) == (text, False)
    assert slack["blocks"] == [
        {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}},
        {"type": "section", "text": {"type": "mrkdwn", "text": slack_link, "verbatim": True}},
    ]
    (attachment,) = teams["attachments"]
    card = attachment["content"]
    assert (teams["type"], card["type"], card["version"]) == ("message", "AdaptiveCard", "1.2")
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert card["body"] == [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}
    ]
    assert [(item["type"], item["url"]) for item in card["actions"]] == [("Action.OpenUrl", LINK)]
    assert discord == {
        "content": f"```\n{text}\n```\n<{LINK}>",
        "allowed_mentions": {"parse": []},
        "flags": 4,
    }
    assert calls["discord"].query == {"sig": "a/signature", "wait": "true"}
    assert calls["teams"].target == "/hook-secret?sig=a%2Fsignature"
    assert {call.headers["content-type"] for call in calls.values()} == {"application/json"}


def test_text_cannot_mention_link_or_format():
    slack = build_body("slack", MARKUP)
    assert "<" not in slack["text"] + slack["blocks"][0]["text"]["text"]
    assert "{{" not in json.dumps(build_body("teams", MARKUP))
    _, code, rest = build_body("discord", MARKUP)["content"].split("```")
    assert "@everyone" in code
    assert rest == f"\n<{LINK}>"


@pytest.mark.parametrize("character", ["&", "{", "\N{GRINNING FACE}"])
def test_long_text_stays_within_each_limit(character):
    headline = character * 50_000

    assert len(build_body("slack", headline)["blocks"][0]["text"]["text"]) <= 3000
    assert len(json.dumps(build_body("teams", headline))) <= 28_000
    assert len(build_body("discord", headline)["content"].encode("utf-16-le")) // 2 <= 2000


def test_path_is_sent_as_text():
    slack, teams = (build_body(name, "Late", PAGE_URL) for name in ("slack", "teams"))

    assert [block["text"]["text"] for block in slack["blocks"]] == [f"Late. Detail.\n{PAGE_URL}"]
    assert "actions" not in teams["attachments"][0]["content"]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://HOOKS.slack.com/services/T0/B0/x", "slack"),
        ("https://hooks.slack.com/triggers/T0/1/x", "generic"),
        ("https://a.b.environment.api.powerplatform.com:443/powerautomate/x?sig=y", "teams"),
        ("https://discord.com/api/webhooks/1/x?thread_id=2", "discord"),
        ("https://ptb.discord.com/api/v10/webhooks/1/x", "discord"),
        ("https://discord.com/api/webhooks/1/x/slack", "generic"),
        ("https://chat.example.com/hooks.slack.com/services/x", "generic"),
    ],
)
def test_format_follows_the_url(url, name):
    assert select_format(url, None) == FORMATS[name]


def test_button_shows_the_receivers_response(chat, administrator, settings, new_page, caplog):
    settings.BROKER_ALERT_FORMAT = "slack"
    page = new_page(administrator, viewport=PHONE_VIEWPORT)
    page.goto(PAGE_URL)
    assert chat.calls == []

    press_control(page, "Send a test")
    expect(page.get_by_role("status")).to_have_text(
        "Slack: the test was accepted (HTTP 200). It answered: ok"
    )
    body = b"<b>No</b>\n/hook-secret?sig=a/signature a\\/signature\xff"
    chat.behaviour = respond_with(404, body + b"x" * 9000)
    press_control(page, "Send a test")

    expect(page.get_by_role("alert")).to_contain_text(
        "not delivered (HTTP 404). It answered: <b>No</b> /***?sig=*** ***"
    )
    expect(page.locator(".facts")).to_contain_text("by administrator-1")
    assert_accessible(page)
    assert len(page.get_by_role("alert").inner_text()) < 500
    assert "hook-secret" not in page.content() + caplog.text
    assert [json.loads(call.body)["text"][:20] for call in chat.calls] == [
        "This is a test alert"
    ] * 2
    entry = AuditEntry.objects.filter(action="alert.tested").latest("id")
    assert json.loads(entry.details) == {
        "results": {"chat": {"accepted": False, "status": "HTTP 404"}}
    }


def test_failed_channel_does_not_stop_the_other(
    chat, administrator, settings, dead_url, mailoutbox
):
    settings.BROKER_ALERT_WEBHOOK = f"{dead_url}/hook-secret"
    settings.BROKER_ALERT_EMAIL = ["ops@example.com"]
    settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    EffectFactory(age=timedelta(hours=2))
    send_due_alerts()

    html = administrator.submit(TEST_URL)

    assert "Chat webhook: the test was not delivered (ConnectError)" in html
    assert "E-mail: the test was accepted" in html
    assert "Failing: ConnectError" in html
    assert mailoutbox[-1].subject == "[Outcome Broker] This is a test alert"


def test_truncated_response_body_is_still_a_delivery(chat, administrator):
    chat.behaviour = respond_raw(b"HTTP/1.1 202 Accepted\r\nContent-Length: 99\r\n\r\nqueued")

    assert "accepted (HTTP 202). It answered: queued" in administrator.submit(TEST_URL)


def test_only_an_administrators_post_sends_a_test(chat, administrator, support, settings):
    assert (support.get(PAGE_URL).status_code, support.post(TEST_URL).status_code) == (403, 403)
    administrator.read(TEST_URL)
    assert chat.calls == []

    settings.BROKER_ALERT_WEBHOOK = None
    html = administrator.submit(TEST_URL)

    assert "Neither BROKER_ALERT_WEBHOOK" in html
    assert "Alerts go only to the log" in html
