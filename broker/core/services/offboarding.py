"""Offboarding an organization: one transaction that permanently ends all of its access.

An app adds an `OffboardingStep` by naming its class in `AppConfig.offboarding_step`. The preview
and the operation both read `build_plan`, so they cannot differ.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar, NamedTuple

from django.apps import apps
from django.db import transaction
from django.db.models.functions import Now
from django.utils.module_loading import import_string

from broker.core import access_fence, audit
from broker.core.actors import Actor
from broker.core.canonical import compute_sha256, to_canonical_json
from broker.core.db.advisory_locks import LockKey, acquire_advisory_lock
from broker.core.models import ApiClient, Organization, PartnerRelationship
from broker.core.problems import Problem
from broker.core.services import partners
from broker.core.two_person_rule import require_staff


class PlanChangedError(Problem):
    """What the offboarding would end is not what its preview showed."""

    def __init__(self) -> None:
        super().__init__("validation-failed", "What this would end has changed since the preview.")


class OffboardingStep(ABC):
    """One kind of thing that offboarding `organization_id` ends."""

    name: ClassVar[str]
    """The key of its count in the audit entry."""
    title: ClassVar[str]
    consequence: ClassVar[str]
    """A plain sentence for the preview: what happens to the items."""

    def __init__(self, organization_id: str) -> None:
        self.organization_id = organization_id

    @abstractmethod
    def find_items(self) -> dict[str, str]:
        """Return a description of each item that would end, by id."""

    @abstractmethod
    def lock_items(self) -> None:
        """Lock the items, so that none ends concurrently. No new one can appear."""

    @abstractmethod
    def end_items(self, ids: Collection[str], *, by: Actor, reason: str) -> None:
        """End the locked items `ids`, each with its own audit entry."""

    def describe_kept(self) -> list[str]:
        """Return plain sentences for the preview about what stays. They are not compared."""
        return []


class ClientStep(OffboardingStep):
    name, title = "clients", "API clients"
    consequence = "Each is revoked. Its secret and its tokens stop working."

    def find_items(self) -> dict[str, str]:
        clients = ApiClient.objects.filter(organization=self.organization_id, revoked_at=None)
        clients = clients.select_related("application").order_by("pk")
        return {str(client.pk): client.describe() for client in clients}

    def lock_items(self) -> None:
        """Do nothing: adding and revoking a client both take the organization's lock."""

    def end_items(self, ids: Collection[str], *, by: Actor, reason: str) -> None:
        clients = ApiClient.objects.filter(pk__in=[int(id) for id in ids])
        for client in clients.select_related("application"):
            partners.revoke_client(client, by=by, reason=reason)


class MembershipStep(OffboardingStep):
    name, title = "relationships", "Relationships"
    consequence = "It leaves each one, so no new reference can include it."

    def find_items(self) -> dict[str, str]:
        relationships = PartnerRelationship.objects.filter(organizations=self.organization_id)
        return {id: id for id in relationships.order_by("id").values_list("id", flat=True)}

    def lock_items(self) -> None:
        relationships = PartnerRelationship.objects.filter(id__in=self.find_items())
        list(relationships.select_for_update(no_key=True).order_by("id").values_list("id"))

    def end_items(self, ids: Collection[str], *, by: Actor, reason: str) -> None:
        for relationship_id in ids:
            partners.remove_member(relationship_id, self.organization_id, by=by, reason=reason)


class OffboardingPlan(NamedTuple):
    """Each step, with the result of its `find_items`."""

    steps: list[tuple[OffboardingStep, dict[str, str]]]

    def compute_digest(self) -> str:
        """Return a hash of the items' ids. It omits tokens, which a working client replaces."""
        ids = {step.name: sorted(items) for step, items in self.steps}
        return compute_sha256(to_canonical_json(ids))


def _build_steps(organization_id: str) -> list[OffboardingStep]:
    paths = [getattr(config, "offboarding_step", "") for config in apps.get_app_configs()]
    classes = [ClientStep, MembershipStep, *map(import_string, filter(None, paths))]
    return [step_class(organization_id) for step_class in classes]


def build_plan(organization_id: str) -> OffboardingPlan:
    """Return what offboarding `organization_id` would end now. Takes no lock."""
    return OffboardingPlan([(step, step.find_items()) for step in _build_steps(organization_id)])


@transaction.atomic
def offboard_organization(organization_id: str, *, digest: str, by: Actor, reason: str) -> bool:
    """End everything in the plan whose hash is `digest`. Return False if already offboarded.

    Raises `PlanChangedError` if the current plan has another hash. The commit is followed by a wait
    for every process's token cache to expire, so no request is authenticated once it has returned.
    """
    require_staff(by)
    # First, with no other lock held: it waits for the organization's open write transactions.
    acquire_advisory_lock(LockKey.ORGANIZATION_ACCESS, organization_id)
    active = Organization.objects.filter(id=organization_id, offboarded_at=None)
    if not active.update(offboarded_at=Now()):
        return False
    for step in _build_steps(organization_id):
        step.lock_items()
    plan = build_plan(organization_id)
    if plan.compute_digest() != digest:
        raise PlanChangedError
    # Clients last, since revoking one would suspend the webhooks that are to be removed.
    for step, items in reversed(plan.steps):
        step.end_items(items, by=by, reason=reason)
    counts = {step.name: len(items) for step, items in plan.steps}
    audit.record_entry(
        by, "organization.offboarded", "organization", organization_id, reason=reason, ended=counts
    )
    transaction.on_commit(lambda: time.sleep(access_fence.TOKEN_CACHE_SECONDS))
    return True
