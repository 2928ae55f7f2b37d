from django.urls import path

from broker.api import oauth
from broker.api.relationships import RelationshipListView

urlpatterns = [
    path("oauth/token", oauth.token_view),
    path("partner-relationships", RelationshipListView.as_view()),
]
