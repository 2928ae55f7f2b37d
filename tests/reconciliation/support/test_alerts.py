import json
from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import mailers
from django.utils import timezone

from broker.site import environment
from reconciliation.support.alerts import send_due_alerts
from reconciliation.support.models import OverdueAlert
from tests.support.effects import EffectFactory, release_effect
from tests.support.loopback import respond_with

OVERDUE_AGE = timedelta(hours=2)


@pytest.fixture
def chat(db, loopback, settings):
    server = loopback(lambda call: respond_with(server.status))
    server.status = 200
    settings.BROKER_ALERT_WEBHOOK = f"{server.url}/hook-secret"
    settings.BROKER_ALERT_EMAIL = ["ops@example.com"]
    settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    return server


def get_headlines(chat):
    return sorted(json.loads(call.body)["text"].split(".")[0] for call in chat.calls)


def test_one_alert_per_action_and_channel(chat, mailoutbox, support):
    EffectFactory.create_batch(3, age=OVERDUE_AGE)
    EffectFactory(age=OVERDUE_AGE, action="refund")
    EffectFactory()
    EffectFactory(age=OVERDUE_AGE, released=True)

    send_due_alerts()
    EffectFactory(age=OVERDUE_AGE)
    send_due_alerts()

    assert get_headlines(chat) == [
        "cancel-subscription: 3 UNKNOWN effects are overdue",
        "refund: 1 UNKNOWN effect is overdue",
    ]
    assert [mail.to for mail in mailoutbox] == [["ops@example.com"]] * 2
    assert "sub-" not in str([mail.body for mail in mailoutbox])
    link = next(mail for mail in mailoutbox if "refund" in mail.subject).body.split()[-1]
    assert len(support.get(link).context["page"].rows) == 1


def test_new_backlog_sends_new_alert(chat):
    first = EffectFactory(age=OVERDUE_AGE)
    send_due_alerts()
    release_effect(first.id)
    send_due_alerts()

    EffectFactory(age=OVERDUE_AGE)
    send_due_alerts()

    assert len(chat.calls) == 2


def test_only_failed_channel_is_retried(chat, mailoutbox, caplog):
    EffectFactory(age=OVERDUE_AGE)
    chat.status = 500
    send_due_alerts()
    chat.status = 200

    retries = OverdueAlert.objects.filter(due_at__lt=timezone.now() + timedelta(minutes=2))
    retries.update(due_at=timezone.now())
    send_due_alerts()

    assert (len(chat.calls), len(mailoutbox)) == (2, 1)
    assert "alert by chat failed" in caplog.text
    assert "hook-secret" not in caplog.text


@pytest.mark.parametrize(
    ("url", "server"),
    [
        (
            "smtp://a%40b:p%2Fw@mail.example.com",
            ("mail.example.com", 587, "a@b", "p/w", False, True),
        ),
        ("smtps://mail.example.com", ("mail.example.com", 465, "", "", True, False)),
        ("smtp://localhost:25", ("localhost", 25, "", "", False, False)),
    ],
)
def test_smtp_uses_tls_except_on_loopback(monkeypatch, settings, url, server):
    monkeypatch.setenv("BROKER_SMTP_URL", url)
    settings.MAILERS = {"default": {"OPTIONS": environment.get_smtp_options()}}

    smtp = mailers.default

    assert (smtp.host, smtp.port, smtp.username, smtp.password) == server[:4]
    assert (smtp.use_ssl, smtp.use_tls) == server[4:]


@pytest.mark.parametrize(
    ("name", "value", "read"),
    [
        ("BROKER_SMTP_URL", "mail.example.com", lambda _: environment.get_smtp_options()),
        ("BROKER_ALERT_EMAIL", "ops", environment.get_email_addresses),
        ("BROKER_ALERT_WEBHOOK", "http://chat.example.com/x", environment.get_secure_url),
        ("BROKER_OIDC_ISSUER", "https://id.example.com", lambda _: environment.get_oidc_provider()),
    ],
)
def test_invalid_setting_error_names_variable(monkeypatch, name, value, read):
    monkeypatch.setenv(name, value)

    with pytest.raises(ImproperlyConfigured, match=name):
        read(name)
