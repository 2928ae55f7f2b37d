"""OAuth discovery: metadata of the resources (RFC 9728) and of the token's issuer (RFC 8414).

django-oauth-toolkit's metadata views reverse its own URLconf, which the broker does not serve.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path

from broker.api.responses import build_json_response
from broker.api.views import require_safe_method
from broker.core.actors import SCOPES

_RESOURCE_METADATA_PATH = ".well-known/oauth-protected-resource"


def get_base_url(request: HttpRequest) -> str:
    """Return the broker's origin, which is also the issuer's identifier."""
    return settings.BROKER_PUBLIC_URL or f"{request.scheme}://{request.get_host()}"


def is_own_url(url: str) -> bool:
    """Return whether the host of `url` is one that the broker serves."""
    try:
        host = urlsplit(url).hostname
    except ValueError:
        return False
    return not {host, f"[{host}]"}.isdisjoint(settings.ALLOWED_HOSTS)


def format_challenge(request: HttpRequest, **parameters: str) -> str:
    """Return a `WWW-Authenticate` value that locates the metadata of the requested resource."""
    url = f"{get_base_url(request)}/{_RESOURCE_METADATA_PATH}{request.path_info}"
    pairs = (parameters | {"resource_metadata": url}).items()
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in pairs)


def build_resource_route(resource_path: str, scopes: Iterable[str]) -> URLPattern:
    """Return the route of the metadata for `resource_path`, which is empty or starts with `/`."""

    @require_safe_method
    def resource_metadata_view(request: HttpRequest) -> HttpResponse:
        base_url = get_base_url(request)
        return build_json_response(
            {
                "resource": base_url + resource_path,
                "resource_name": "Outcome Broker",
                "authorization_servers": [base_url],
                "scopes_supported": list(scopes),
                "bearer_methods_supported": ["header"],
            }
        )

    return path(_RESOURCE_METADATA_PATH + resource_path, resource_metadata_view)


@require_safe_method
def issuer_metadata_view(request: HttpRequest) -> HttpResponse:
    base_url = get_base_url(request)
    return build_json_response(
        {
            "issuer": base_url,
            "token_endpoint": f"{base_url}/oauth/token",
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
            "grant_types_supported": ["client_credentials"],
            # RFC 8414 lets it be omitted, but some MCP clients then reject the whole document.
            "authorization_endpoint": f"{base_url}/oauth/authorize",
            "response_types_supported": [],
            "scopes_supported": list(SCOPES),
            "service_documentation": f"{base_url}/docs",
        }
    )


@require_safe_method
def authorize_view(request: HttpRequest) -> HttpResponse:
    """Reject every authorization request: a client acts for an organization, not for a user."""
    description = "There is no browser sign-in. Send grant_type=client_credentials to /oauth/token."
    error = {"error": "unsupported_response_type", "error_description": description}
    return build_json_response(error, status=400)


urlpatterns = [
    path(".well-known/oauth-authorization-server", issuer_metadata_view),
    build_resource_route("", SCOPES),
    path("oauth/authorize", authorize_view),
]
