"""A client's last use, which is when it last got a token.

A token's row already holds that time, so no request writes anything for it. The time is copied to
`ApiClient.last_token_at` only when the token is deleted.
"""

from django.db.models import Max, OuterRef, QuerySet, Subquery, Value
from django.db.models.functions import Greatest
from oauth2_provider.models import AccessToken

from broker.core.models import ApiClient


def build_last_use() -> Greatest:
    """Return the expression for when a client last got a token, which is null if it never did."""
    newest = AccessToken.objects.filter(application=OuterRef("pk")).order_by("-created")
    return Greatest("last_token_at", Subquery(newest.values("created")[:1]))


def delete_tokens(tokens: QuerySet[AccessToken]) -> None:
    """Delete `tokens`, after storing each client's newest creation time among them."""
    # One row for each statement, so that the cleanup job cannot deadlock with an offboarding.
    for client_pk, created_at in tokens.values_list("application").annotate(Max("created")):
        last_token_at = Greatest("last_token_at", Value(created_at))
        ApiClient.objects.filter(pk=client_pk).update(last_token_at=last_token_at)
    tokens.delete()
