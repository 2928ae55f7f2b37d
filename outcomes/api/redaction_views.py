"""The endpoints through which a participant requests a redaction, and follows its request."""

from django.http import HttpResponse
from rest_framework.request import Request

from broker.api.filters import parse_query
from broker.api.pagination import PAGE_PARAMETERS, KeysetPagination
from broker.api.responses import build_write_response
from broker.api.views import PartnerView
from outcomes.models import Redaction
from outcomes.redaction_selectors import get_visible_outcome, serialize_redactions
from outcomes.services.redactions import submit_redaction


class RedactionListView(PartnerView):
    scopes = {"GET": "outcomes:read", "POST": "outcomes:write"}

    def get(self, request: Request, id: str) -> HttpResponse:
        paginator = KeysetPagination()
        paginator.start_page(parse_query(request, allowed=PAGE_PARAMETERS))
        requests = Redaction.objects.filter(outcome__id=id).defer("reason", "hidden_texts")
        if paginator.after:
            requests = requests.filter(id__gt=paginator.after)
        page = list(requests.order_by("id")[: paginator.limit + 1])
        # Read last, so that it reflects every approval in `page`.
        record = get_visible_outcome(id, self.caller.organization_id)
        return paginator.get_paginated_response(serialize_redactions(page, record))

    def post(self, request: Request, id: str) -> HttpResponse:
        written = submit_redaction(self.caller, id, request.data)
        location = f"/execution-outcomes/{id}/redactions"
        return build_write_response(written.text, location=location, replayed=written.replayed)
