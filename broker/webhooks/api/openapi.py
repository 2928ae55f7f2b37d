"""The OpenAPI description of the webhook endpoints, and of a delivery."""

from pydantic import Field

from broker.api.descriptors import (
    PAGE_QUERY,
    TEXT,
    EndpointSpec,
    Json,
    ResponseSchema,
    ResponseSpec,
    build_page_examples,
    build_page_schema,
    describe_ok,
)
from broker.core.schemas import Id, Time
from broker.webhooks import health
from broker.webhooks.api.views import NewWebhook, Replay


class Webhook(ResponseSchema):
    id: Id
    url: str
    types: list[str] | None = Field(description="Null is every type.")
    created_at: Time
    started_after: str = Field(description="The feed's cursor at registration, for a replay.")
    status: health.Status
    suspended: bool = Field(description="It is `disabled` until an administrator resumes it.")
    lag_seconds: int = Field(description="The age of the oldest event that is still to be sent.")
    retrying: int = Field(description=f"Events awaiting a retry, up to {health.MAX_COUNTED:,}.")
    parked: int = Field(description="Events that failed for three days. A replay sends them.")
    given_up: int = Field(description="The former name of `parked`.", deprecated=True)
    last_success_at: Time | None
    last_failure_at: Time | None
    last_failure: str | None


class WebhookWithSecret(Webhook):
    secret: str = Field(description="Shown this once.")


_WEBHOOKS = {
    "POST /webhooks": EndpointSpec(
        "create_webhook",
        "Register a webhook",
        {201: ResponseSpec("Keep the secret: it is shown once.", WebhookWithSecret, ["Location"])},
        "It gets the events committed from now on. The URL must be https, at a public address.",
        body=NewWebhook,
        problems=["webhook-limit"],
    ),
    "GET /webhooks": EndpointSpec(
        "list_webhooks",
        "List your webhooks",
        describe_ok(build_page_schema(Webhook), "Webhooks, with their health."),
        query=PAGE_QUERY,
    ),
    "GET /webhooks/{id}": EndpointSpec(
        "get_webhook", "Read a webhook", describe_ok(Webhook, "The webhook, with its health.")
    ),
    "DELETE /webhooks/{id}": EndpointSpec(
        "delete_webhook", "Delete a webhook", {204: ResponseSpec("Nothing more is sent to it.")}
    ),
    "POST /webhooks/{id}/rotate-secret": EndpointSpec(
        "rotate_webhook_secret",
        "Replace the secret",
        describe_ok(WebhookWithSecret, "The new secret. The old one signs too, for a day."),
        problems=["webhook-limit"],
    ),
    "POST /webhooks/{id}/replay": EndpointSpec(
        "replay_webhook",
        "Send events again",
        {202: ResponseSpec("Everything past the cursor will be sent.", Webhook)},
        "This also sends parked events, and starts a disabled webhook again, unless it is "
        "suspended. It never skips what is still to be sent.",
        body=Replay,
        problems=["cursor-lost", "webhook-suspended"],
    ),
}
ENDPOINTS = {"webhooks": _WEBHOOKS}

_NEW_WEBHOOK = {
    "url": "https://carrier.example/hooks/broker",
    "types": ["pcx.execution-outcome.recorded.v1"],
}
_WEBHOOK = _NEW_WEBHOOK | {
    "id": "019cad40-1c80-7000-84e9-b1a6d0f7c352",
    "createdAt": "2026-03-02T06:32:40.905114Z",
    "startedAfter": "start",
    "status": "healthy",
    "suspended": False,
    **dict.fromkeys(["lagSeconds", "retrying", "parked", "givenUp"], 0),
    **dict.fromkeys(["lastSuccessAt", "lastFailureAt", "lastFailure"]),
}
EXAMPLES = build_page_examples(Webhook=_WEBHOOK) | {
    "NewWebhook": _NEW_WEBHOOK,
    "WebhookWithSecret": _WEBHOOK | {"secret": "whsec_…"},
    "Replay": {"after": "start"},
}


def describe_delivery(event_content: Json) -> Json:
    """Return the operation that a partner's webhook serves, whose body is `event_content`."""
    headers = {
        "webhook-id": "The event's id, the same on every attempt.",
        "webhook-timestamp": "Seconds since 1970, at this attempt.",
        "webhook-signature": "`v1,` and a signature, for each secret that is in use.",
    }
    return {
        "summary": "An event, sent to your webhook",
        "description": "Signed as Standard Webhooks says. Sent at least once, in any order.",
        "parameters": [
            {"name": name, "in": "header", "required": True, "schema": TEXT, "description": text}
            for name, text in headers.items()
        ],
        "requestBody": {"required": True, "content": event_content},
        "responses": {
            "2XX": {"description": "You have taken the event."},
            "410": {"description": "Disables the webhook."},
            "default": {"description": "The event is retried for three days, and then parked."},
        },
    }
