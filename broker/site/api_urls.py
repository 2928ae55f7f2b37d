"""The URLconf of the partner API. Patterns are tried in order, so the most used come first.

Routes under `include` follow another standard, and are not in the OpenAPI document.
"""

from django.urls import include, path

from broker.api import oauth_metadata
from broker.api import urls as core
from broker.api.events import EventListView
from broker.checkpoints.api import urls as checkpoints
from broker.site.monitoring import health
from broker.site.monitoring.api import MetricsView
from broker.site.openapi.views import openapi_view
from broker.webhooks.api import urls as webhooks
from outcomes.api import event_subjects as outcome_subjects
from outcomes.api import urls as outcomes
from reconciliation.api import event_subjects as effect_subjects
from reconciliation.api import urls as effects
from reconciliation.mcp import urls as mcp

_SUBJECT_TYPES = outcome_subjects.SUBJECT_TYPES | effect_subjects.SUBJECT_TYPES

urlpatterns = [
    *outcomes.urlpatterns,
    *effects.urlpatterns,
    path("events", EventListView.as_view(subject_types=_SUBJECT_TYPES)),
    *core.urlpatterns,
    *webhooks.urlpatterns,
    *checkpoints.urlpatterns,
    path("metrics", MetricsView.as_view()),
    path("openapi.json", openapi_view),
    path("healthz", health.liveness_view),
    path("readyz", health.readiness_view),
    path("", include(mcp.urlpatterns)),
    path("", include(oauth_metadata.urlpatterns)),
]
