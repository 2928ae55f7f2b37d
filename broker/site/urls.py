"""The URLconf of the HTML pages. The API's is `api_urls`."""

from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from broker.portal.discovery import load_admin_modules
from broker.site.openapi.views import problems_view, reference_view

load_admin_modules()

urlpatterns = [
    path("", RedirectView.as_view(url="/admin/")),
    path("admin/", include("broker.accounts.urls")),
    path("docs", reference_view),
    path("docs/problems", problems_view),
    path("admin/", admin.site.urls),
]
