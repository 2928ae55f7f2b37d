"""`GET /partner-relationships`."""

import re
from collections.abc import Sequence
from typing import Any

import orjson
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import OuterRef, QuerySet

from broker.api.pagination import KeysetPagination, SerializedRow
from broker.api.views import PartnerListView
from broker.core.models import Organization, PartnerRelationship
from broker.core.models.partners import SLUG


class SlugPagination(KeysetPagination):
    def parse_key(self, text: str) -> str | None:
        return text if re.match(SLUG, text) else None


class RelationshipListView(PartnerListView):
    scopes = {"GET": "references:read"}
    pagination_class = SlugPagination

    def get_queryset(self) -> QuerySet[PartnerRelationship]:
        # A subquery and not a prefetch, so that the members and the terms share one snapshot.
        members = Organization.objects.filter(relationships=OuterRef("id")).values("id")
        return (
            PartnerRelationship.objects.filter(organizations=self.caller.organization_id)
            .select_related("retention_policy")
            .annotate(member_ids=ArraySubquery(members))
        )

    def serialize_page(self, page: Sequence[Any]) -> Sequence[SerializedRow]:
        caller_id = self.caller.organization_id
        return [(row.id, _serialize_relationship(row, row.member_ids, caller_id)) for row in page]


def _serialize_relationship(
    relationship: PartnerRelationship, member_ids: list[str], caller_id: str
) -> str:
    policy = relationship.retention_policy
    document = {
        "id": relationship.id,
        "organizationIds": sorted(member_ids),
        "callerOrganizationId": caller_id,
        "retentionPolicyRef": policy and policy.ref,
        "retentionPeriod": policy and policy.period,
        "completion": relationship.completion,
        "disclose": relationship.disclose,
        "allowedKeys": relationship.allowed_keys,
    }
    return orjson.dumps(document).decode()
