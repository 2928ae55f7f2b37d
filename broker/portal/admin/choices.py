"""The suggestions of the pickers, as JSON."""

from collections.abc import Callable
from typing import Any

from django.db.models import Case, F, Q, QuerySet, Value, When
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse, JsonResponse

from broker.core.models import Organization, PartnerRelationship, RetentionPolicy
from broker.portal.roles import ADMINISTRATOR, ALL_ROLES, COMPLIANCE, Roles, require_role
from broker.portal.site import portal

MAX_CHOICES = 20
MAX_QUERY_LENGTH = 200

# For each kind: who may list it, and its rows, annotated with the text shown beside the id.
_SOURCES: dict[str, tuple[Roles, Callable[[], QuerySet[Any]]]] = {
    "organization": (ALL_ROLES, lambda: Organization.objects.annotate(detail=F("name"))),
    "member": (
        ADMINISTRATOR,
        lambda: Organization.objects.filter(offboarded_at=None).annotate(detail=F("name")),
    ),
    "relationship": (
        ADMINISTRATOR + COMPLIANCE,
        lambda: PartnerRelationship.objects.annotate(detail=Value("")),
    ),
    "policy": (
        ADMINISTRATOR + COMPLIANCE,
        lambda: RetentionPolicy.objects.annotate(detail=Coalesce("period", Value("forever"))),
    ),
}


@portal.register_page("choices/", name="choices", roles=ALL_ROLES)
def choices_view(request: HttpRequest) -> HttpResponse:
    """Return the first `MAX_CHOICES` rows of `kind` that match `q`, or null for an unknown kind."""
    if (source := _SOURCES.get(request.GET.get("kind", ""))) is None:
        return JsonResponse({"choices": None})
    roles, select_rows = source
    require_role(request, roles)
    text = " ".join(request.GET.get("q", "").split())
    rows = []
    if len(text) <= MAX_QUERY_LENGTH and "\0" not in text:
        rows = list(
            _rank_matches(select_rows(), text).values_list("pk", "detail")[: MAX_CHOICES + 1]
        )
    choices = [{"value": id, "detail": "" if detail == id else detail} for id, detail in rows]
    return JsonResponse({"choices": choices[:MAX_CHOICES], "hasMore": len(rows) > MAX_CHOICES})


def _rank_matches(rows: QuerySet[Any], text: str) -> QuerySet[Any]:
    """Keep the `rows` that contain every word of `text`: exact matches first, then prefixes."""
    if not text:
        return rows.order_by("pk")
    for word in text.split():
        rows = rows.filter(Q(pk__icontains=word) | Q(detail__icontains=word))
    rank = Case(
        When(Q(pk__iexact=text) | Q(detail__iexact=text), then=0),
        When(Q(pk__istartswith=text) | Q(detail__istartswith=text), then=1),
        default=2,
    )
    return rows.order_by(rank, "pk")
