"""Services that create and change organizations, their API clients and their relationships."""

import secrets
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models.functions import Now
from django.dispatch import Signal
from oauth2_provider.models import AccessToken, Application

from broker.core import audit
from broker.core.actors import DEFAULT_SCOPES, SCOPES, Actor
from broker.core.models import (
    ApiClient,
    Audience,
    Completion,
    Organization,
    PartnerRelationship,
    RetentionPolicy,
)
from broker.core.models.partners import MAX_LABEL_LENGTH
from broker.core.problems import make_validation_error
from broker.core.retention_periods import parse_period
from broker.core.services.tokens import delete_tokens
from broker.core.services.validation import resolve_id, validate_and_insert

client_revoked = Signal()
"""Sent inside `revoke_client`'s transaction. A receiver returns how many webhooks it suspended."""


class NewClient(NamedTuple):
    client: ApiClient
    secret: str


@transaction.atomic
def add_organization(organization_id: str, *, name: str | None = None, by: Actor) -> Organization:
    organization = Organization(id=organization_id, name=name or organization_id)
    validate_and_insert(organization)
    Audience.from_organization_ids([organization_id]).save(force_insert=True)
    audit.record_entry(by, "organization.added", "organization", organization_id)
    return organization


@transaction.atomic
def add_client(
    organization: Organization,
    *,
    scopes: Sequence[str] = DEFAULT_SCOPES,
    label: str = "",
    by: Actor,
) -> NewClient:
    """Create an API client, and return it with its secret, of which only a hash is stored."""
    if not scopes or not set(scopes) <= SCOPES.keys():
        raise make_validation_error("/scopes", f"Choose one or more of: {' '.join(SCOPES)}.")
    label = _clean_label(label)
    _lock_active_organizations([organization.id], pointer="/organization")
    secret = secrets.token_hex(32)
    application = Application.objects.create(
        name=organization.id,
        client_id=secrets.token_hex(12),
        client_secret=secret,
        client_type=Application.CLIENT_CONFIDENTIAL,
        authorization_grant_type=Application.GRANT_CLIENT_CREDENTIALS,
    )
    client = ApiClient.objects.create(
        application=application,
        organization=organization,
        scopes=list(dict.fromkeys(scopes)),
        label=label,
    )
    audit.record_entry(
        by, "client.added", "client", client, organizationId=organization.id, scopes=client.scopes
    )
    return NewClient(client, secret)


@transaction.atomic
def change_client_label(client: ApiClient, label: str, *, by: Actor) -> None:
    """Change the `label` of `client`. It may name a person, so the audit entry omits it."""
    label = _clean_label(label)
    if ApiClient.objects.filter(pk=client.pk).exclude(label=label).update(label=label):
        audit.record_entry(by, "client.relabelled", "client", client)


def _clean_label(label: str) -> str:
    label = " ".join(label.split())
    if len(label) > MAX_LABEL_LENGTH:
        raise make_validation_error("/label", f"Use at most {MAX_LABEL_LENGTH} characters.")
    if any(unicodedata.category(character) in {"Cc", "Cs"} for character in label):
        raise make_validation_error("/label", "Use UTF-8 text with no control characters.")
    return label


def lock_organization(organization_id: str) -> None:
    """Serialize the changes to an organization's clients and webhooks, until commit."""
    Organization.objects.select_for_update(no_key=True).get(id=organization_id)


def _lock_active_organizations(ids: Collection[str], *, pointer: str) -> dict[str, Organization]:
    """Lock and return those of `ids` that exist. Raise at `pointer` if one has been offboarded."""
    rows = Organization.objects.filter(id__in=ids).select_for_update(no_key=True).order_by("id")
    if offboarded := [row.id for row in rows if row.offboarded_at]:
        detail = f"Offboarded, so it can be given no access: {', '.join(offboarded)}."
        raise make_validation_error(pointer, detail)
    return {row.id: row for row in rows}


@transaction.atomic
def revoke_client(
    client: ApiClient, *, by: Actor, reason: str, keep_webhook_ids: Collection[str] = ()
) -> int:
    """Revoke `client`, and suspend its webhooks except those in `keep_webhook_ids`.

    Returns the number of webhooks suspended. A client that is already revoked changes nothing.
    """
    lock_organization(client.organization_id)
    if not ApiClient.objects.filter(pk=client.pk, revoked_at=None).update(revoked_at=Now()):
        return 0
    delete_tokens(AccessToken.objects.filter(application=client.pk))
    kept_ids = sorted(keep_webhook_ids)
    audit.record_entry(
        by, "client.revoked", "client", client, reason=reason, keptWebhookIds=kept_ids
    )
    results = client_revoked.send(None, client=client, keep_ids=kept_ids, by=by, reason=reason)
    return sum(int(suspended_count or 0) for _, suspended_count in results)


@transaction.atomic
def add_relationship(
    relationship_id: str,
    *,
    organization_ids: Sequence[str],
    retention: str | None = None,
    completion: str = Completion.HEAD,
    disclose: Sequence[str] = (),
    allowed_keys: Sequence[str] = (),
    by: Actor,
) -> PartnerRelationship:
    """Create a relationship. `retention` is a policy's name, or a period to create a policy for."""
    members = _lock_members(organization_ids)
    relationship = PartnerRelationship(
        id=relationship_id,
        retention_policy=_get_or_create_policy(retention) if retention else None,
        completion=completion,
        disclose=sorted(set(disclose)),
        allowed_keys=sorted(set(allowed_keys)),
    )
    validate_and_insert(relationship)
    relationship.organizations.set(members)
    audit.record_entry(
        by, "relationship.added", "relationship", relationship_id, **_serialize_terms(relationship)
    )
    return relationship


def resolve_policy(name_or_period: str) -> RetentionPolicy:
    """Return the policy with this name in any letter case, or an unsaved one for this period."""
    policies = RetentionPolicy.objects
    if policy := policies.filter(ref=resolve_id(RetentionPolicy, name_or_period)).first():
        return policy
    if policies.filter(ref__iexact=name_or_period).exists():
        raise make_validation_error(
            "/retention", "Several policies have this name. Use its exact letter case."
        )
    try:
        period = parse_period(name_or_period)
    except ValueError as error:
        raise make_validation_error("/retention", str(error)) from None
    return RetentionPolicy(ref=period or "forever", period=period)


def _get_or_create_policy(name_or_period: str) -> RetentionPolicy:
    policy = resolve_policy(name_or_period)
    return RetentionPolicy.objects.get_or_create(
        ref=policy.ref, defaults={"period": policy.period}
    )[0]


@transaction.atomic
def rename_organization(organization: Organization, name: str, *, by: Actor) -> None:
    """Change the display `name`. Records are unaffected, since they hold only the id."""
    if Organization.objects.filter(pk=organization.pk).exclude(name=name).update(name=name):
        audit.record_entry(by, "organization.renamed", "organization", organization.pk)


@transaction.atomic
def change_relationship(
    relationship_id: str,
    *,
    organization_ids: Sequence[str],
    completion: str,
    disclose: Sequence[str],
    allowed_keys: Sequence[str],
    by: Actor,
    reason: str,
) -> None:
    """Replace the terms. An existing reference keeps its participants and its completion policy."""
    members = _lock_members(organization_ids)
    relationship = PartnerRelationship.objects.select_for_update(no_key=True).get(
        id=relationship_id
    )
    before = _serialize_terms(relationship)
    relationship.completion, relationship.disclose = completion, sorted(set(disclose))
    relationship.allowed_keys = sorted(set(allowed_keys))
    relationship.save(update_fields=["completion", "disclose", "allowed_keys"])
    relationship.organizations.set(members)
    _record_change(relationship, before, by=by, reason=reason)


@transaction.atomic
def remove_member(relationship_id: str, organization_id: str, *, by: Actor, reason: str) -> None:
    """Remove one member, even the last. It stays a participant of the existing references."""
    relationship = PartnerRelationship.objects.select_for_update(no_key=True).get(
        id=relationship_id
    )
    before = _serialize_terms(relationship)
    relationship.organizations.remove(Organization.objects.get(id=organization_id))
    _record_change(relationship, before, by=by, reason=reason)


def _record_change(
    relationship: PartnerRelationship, before: dict[str, Any], *, by: Actor, reason: str
) -> None:
    if _serialize_terms(relationship) == before:
        return
    audit.record_entry(
        by,
        "relationship.changed",
        "relationship",
        relationship.id,
        reason=reason,
        before=before,
        **_serialize_terms(relationship),
    )


def _serialize_terms(relationship: PartnerRelationship) -> dict[str, Any]:
    return {
        "organizationIds": sorted(relationship.organizations.values_list("id", flat=True)),
        "retentionPolicyRef": relationship.retention_policy_id,
        "completion": str(relationship.completion),
        "disclose": relationship.disclose,
        "allowedKeys": relationship.allowed_keys,
    }


def _lock_members(organization_ids: Sequence[str]) -> list[Organization]:
    """Lock the organizations. Like offboarding, call this before locking a relationship."""
    stored_ids = {resolve_id(Organization, text) for text in organization_ids}
    known = _lock_active_organizations(stored_ids, pointer="/organizations")
    if unknown := sorted(stored_ids - known.keys()):
        raise make_validation_error(
            "/organizations",
            f"Add {', '.join(unknown)} first, with add_partner or in the portal.",
        )
    return list(known.values())
