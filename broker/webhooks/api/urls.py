from django.urls import path

from broker.webhooks.api import views

urlpatterns = [
    path("webhooks", views.WebhookListView.as_view()),
    path("webhooks/<id:id>", views.WebhookDetailView.as_view()),
    path("webhooks/<id:id>/rotate-secret", views.SecretRotationView.as_view()),
    path("webhooks/<id:id>/replay", views.WebhookReplayView.as_view()),
]
