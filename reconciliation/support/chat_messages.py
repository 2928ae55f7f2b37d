"""The request bodies of chat services. In each, an alert's text cannot mention, link or format."""

import html
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

# Discord's limit is the lowest: 2,000 characters, link included. Slack allows 3,000 in a text
# object, which this keeps to even if each character is escaped, and Teams 28 KB in all.
MAX_TEXT_LENGTH = 600
_DISCORD_SUPPRESS_EMBEDS = 1 << 2
_LINK_LABEL = "Open in the portal"

Json = dict[str, object]


class Alert(NamedTuple):
    headline: str
    detail: str
    url: str
    """A portal page. It is only a path if `BROKER_PUBLIC_URL` is unset."""

    @property
    def text(self) -> str:
        return f"{self.headline}. {self.detail}\n{self.url}"

    @property
    def link(self) -> str | None:
        """`url` if it is absolute, since a service rejects a link to a path; otherwise None."""
        return None if self.url.startswith("/") else self.url

    @property
    def short_text(self) -> str:
        """`text` without `link`, truncated to `MAX_TEXT_LENGTH` characters."""
        text = f"{self.headline}. {self.detail}" if self.link else self.text
        return text if len(text) <= MAX_TEXT_LENGTH else f"{text[: MAX_TEXT_LENGTH - 1]}…"


def _build_generic_body(alert: Alert) -> Json:
    return {"text": alert.text}


def _build_slack_body(alert: Alert) -> Json:
    """Slack shows `blocks` in the channel, and `text` in notifications."""
    text = html.escape(alert.short_text, quote=False)
    text_objects: list[Json] = [{"type": "plain_text", "text": text, "emoji": False}]
    if alert.link:
        link = f"<{html.escape(alert.link, quote=False)}|{_LINK_LABEL}>"
        text_objects.append({"type": "mrkdwn", "text": link, "verbatim": True})
    blocks = [{"type": "section", "text": text_object} for text_object in text_objects]
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _build_teams_body(alert: Alert) -> Json:
    """A `TextRun`, unlike a `TextBlock`, has no Markdown. It does expand `{{DATE(…)}}`."""
    text = re.sub(r"\{(?=\{)", "{ ", alert.short_text)
    card: Json = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}],
    }
    if alert.link:
        card["actions"] = [{"type": "Action.OpenUrl", "title": _LINK_LABEL, "url": alert.link}]
    content_type = "application/vnd.microsoft.card.adaptive"
    attachment = {"contentType": content_type, "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


def _build_discord_body(alert: Alert) -> Json:
    """Discord has no plain text, so the text goes in a code block, which a backtick could end."""
    code_block = f"```\n{alert.short_text.replace('`', "'")}\n```"
    return {
        "content": f"{code_block}\n<{alert.link}>" if alert.link else code_block,
        "allowed_mentions": {"parse": []},
        "flags": _DISCORD_SUPPRESS_EMBEDS,
    }


class ChatFormat(NamedTuple):
    label: str
    build_body: Callable[[Alert], Json]
    url_pattern: str
    """Matches the host and path of the service's webhooks."""
    query: tuple[tuple[str, str], ...] = ()
    """Parameters to add to the webhook's URL."""


# Slack's workflow triggers, and Discord's URLs that end in /slack, take the generic body.
FORMATS = {
    "slack": ChatFormat("Slack", _build_slack_body, r"hooks\.slack(-gov)?\.com/services/.+"),
    "teams": ChatFormat("Teams", _build_teams_body, r"[^/]+\.api\.powerplatform\.com/.+"),
    "discord": ChatFormat(
        "Discord",
        _build_discord_body,
        r"(\w+\.)?discord(app)?\.com/api(/v\d+)?/webhooks/\d+/[^/]+/?",
        # Without it, Discord reports success for a message that it did not save.
        query=(("wait", "true"),),
    ),
    "generic": ChatFormat("Chat webhook", _build_generic_body, r".*"),
}


def select_format(url: str, name: str | None) -> ChatFormat:
    """Return the format `name`; or if that is None, the first whose pattern matches `url`."""
    if name:
        return FORMATS[name]
    parts = urlsplit(url)
    location = f"{parts.hostname}{parts.path}"
    return next(item for item in FORMATS.values() if re.fullmatch(item.url_pattern, location))
