from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import orjson
from django.db.models import QuerySet
from django.http import HttpResponse
from pydantic import Field
from rest_framework.request import Request

from broker.api.filters import parse_query
from broker.api.pagination import SerializedRow
from broker.api.responses import build_json_response
from broker.api.views import PartnerListView, PartnerView
from broker.core import feed
from broker.core.events import EventType
from broker.core.problems import Problem
from broker.core.schemas import Schema, validate_schema
from broker.core.timestamps import format_time
from broker.webhooks import services
from broker.webhooks.health import annotate_health

if TYPE_CHECKING:
    from broker.webhooks.health import WebhookWithHealth


class NewWebhook(Schema):
    url: Annotated[str, Field(min_length=1, max_length=2000)]
    types: Annotated[list[EventType], Field(min_length=1, max_length=100)] | None = None


class Replay(Schema):
    after: Annotated[str, Field(min_length=1, max_length=255)]


class _WebhookView(PartnerView):
    def get_queryset(self) -> QuerySet[WebhookWithHealth]:
        return annotate_health().filter(organization=self.caller.organization_id)

    def get_webhook(self, webhook_id: object) -> WebhookWithHealth:
        if webhook := self.get_queryset().filter(id=str(webhook_id)).first():
            return webhook
        raise Problem("not-found")


class WebhookListView(_WebhookView, PartnerListView):
    scopes = {"GET": "webhooks:write", "POST": "webhooks:write"}

    def serialize_page(self, page: Sequence[WebhookWithHealth]) -> Sequence[SerializedRow]:
        return [
            (webhook.id, orjson.dumps(_serialize_webhook(webhook)).decode()) for webhook in page
        ]

    def post(self, request: Request) -> HttpResponse:
        body = validate_schema(NewWebhook, request.data)
        webhook, secret = services.register_webhook(self.caller, url=body.url, types=body.types)
        response = build_json_response(
            _serialize_webhook(self.get_webhook(webhook.id)) | {"secret": secret}, status=201
        )
        response["Location"] = f"/webhooks/{webhook.id}"
        return response


class WebhookDetailView(_WebhookView):
    scopes = {"GET": "webhooks:write", "DELETE": "webhooks:write"}

    def get(self, request: Request, id: str) -> HttpResponse:
        parse_query(request, allowed=set())
        return build_json_response(_serialize_webhook(self.get_webhook(id)))

    def delete(self, request: Request, id: str) -> HttpResponse:
        services.delete_webhook(self.get_webhook(id), by=self.caller.actor)
        response = HttpResponse(status=204)
        del response["Content-Type"]
        return response


class SecretRotationView(_WebhookView):
    scopes = {"POST": "webhooks:write"}

    def post(self, request: Request, id: str) -> HttpResponse:
        webhook = self.get_webhook(id)
        secret = services.rotate_secret(webhook, by=self.caller.actor)
        return build_json_response(_serialize_webhook(webhook) | {"secret": secret})


class WebhookReplayView(_WebhookView):
    scopes = {"POST": "webhooks:write"}

    def post(self, request: Request, id: str) -> HttpResponse:
        cursor = validate_schema(Replay, request.data).after
        webhook = self.get_webhook(id)
        after = feed.find_position(cursor, organization_id=self.caller.organization_id)
        services.replay_events(webhook, after=after, by=self.caller.actor)
        return build_json_response(_serialize_webhook(self.get_webhook(id)), status=202)


def _serialize_webhook(webhook: WebhookWithHealth) -> dict[str, object]:
    return {
        "id": webhook.id,
        "url": webhook.url,
        "types": webhook.types,
        "createdAt": format_time(webhook.created_at),
        "startedAfter": webhook.started_after,
        "status": webhook.status,
        "suspended": webhook.suspended_at is not None,
        "lagSeconds": round(webhook.lag_seconds),
        "retrying": webhook.retrying,
        "parked": webhook.parked,
        "givenUp": webhook.parked,
        "lastSuccessAt": _format_optional_time(webhook.last_success_at),
        "lastFailureAt": _format_optional_time(webhook.last_failure_at),
        "lastFailure": webhook.last_failure or None,
    }


def _format_optional_time(value: datetime | None) -> str | None:
    return format_time(value) if value else None
