from django.urls import path

from broker.api.oauth_metadata import build_resource_route
from reconciliation.mcp.views import MCP_SCOPES, McpView

urlpatterns = [
    path("mcp", McpView.as_view()),
    build_resource_route("/mcp", MCP_SCOPES),
]
