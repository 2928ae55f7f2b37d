from django.urls import path

from broker.checkpoints.api import views

urlpatterns = [
    path("checkpoints/latest", views.LatestCheckpointView.as_view()),
    path(".well-known/jwks.json", views.jwks_view),
]
