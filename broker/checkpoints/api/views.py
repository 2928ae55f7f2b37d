from django.http import HttpRequest, HttpResponse
from rest_framework.request import Request

from broker.api.filters import parse_query
from broker.api.responses import build_json_response
from broker.api.views import PartnerView, require_safe_method
from broker.checkpoints import services, signing


class LatestCheckpointView(PartnerView):
    scopes = {"GET": "events:read"}

    def get(self, request: Request) -> HttpResponse:
        parse_query(request, allowed=set())
        return build_json_response(
            (services.get_latest_checkpoint() or services.create_checkpoint()).to_json()
        )


@require_safe_method
def jwks_view(request: HttpRequest) -> HttpResponse:
    return build_json_response(signing.get_trusted_keys().to_jwks())
