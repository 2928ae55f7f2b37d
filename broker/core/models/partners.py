"""Organizations, their relationships, and their API clients."""

import hashlib
import uuid
from collections.abc import Iterable
from functools import lru_cache

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower, Now

from broker.core.db.constraints import AppendOnly, Refuse

SLUG = r"^[A-Za-z0-9][A-Za-z0-9._-]*\Z"
validate_slug = RegexValidator(
    SLUG, "Use letters, digits, '.', '_' and '-', starting with a letter or a digit."
)


def _reject_case_variant(row: models.Model, message: str) -> None:
    """Raise `ValidationError` if another row has the primary key of `row` in another letter case.

    A trigger enforces this on insert. A unique index could not be built over older rows.
    """
    if type(row)._default_manager.filter(pk__iexact=row.pk).exclude(pk=row.pk).exists():
        raise ValidationError({row._meta.pk.name: message})


class Organization(models.Model):
    id = models.CharField(primary_key=True, max_length=64, validators=[validate_slug])
    name = models.CharField(max_length=200)
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    offboarded_at = models.DateTimeField(null=True, editable=False)
    """Once it is set, a trigger refuses a new client or membership. See `access_fence` too."""

    class Meta:
        db_table = "organization"
        constraints = [
            models.UniqueConstraint(
                Lower("id"),
                name="organization_id_differs_beyond_case",
                violation_error_message="An organization has this id in another letter case.",
            ),
            # Ledger rows name organizations without a foreign key, whose lock on this one row
            # every writer would have to share.
            AppendOnly(name="organization_stays", mutable=["name"], set_once=["offboarded_at"]),
        ]

    def __str__(self) -> str:
        return self.id


class RetentionPolicy(models.Model):
    ref = models.CharField(primary_key=True, max_length=64, validators=[validate_slug])
    period = models.CharField(
        max_length=32, null=True, blank=True, help_text="Such as P7Y. Empty means for ever."
    )

    class Meta:
        db_table = "retention_policy"
        verbose_name_plural = "retention policies"
        constraints = [
            Refuse(
                name="policy_never_shortens",
                event="UPDATE OF period",
                when="broker_period_shortens(OLD.period, NEW.period)",
                message="a retention period cannot be shortened",
            ),
            AppendOnly(name="policy_stays", mutable=["period"]),
        ]

    def __str__(self) -> str:
        return self.ref

    def clean(self) -> None:
        _reject_case_variant(self, "A policy has this name in another letter case.")


class Completion(models.TextChoices):
    HEAD = "head", "The head alone closes a reference"
    ALL_CONFIRMED = "all-confirmed", "Every participant must report the head's status"


class Disclosure(models.TextChoices):
    CUSTOMER_IDENTITY = "customer-identity"
    ADDRESS = "address"
    PRICE = "price"
    GOODS_DETAILS = "goods-details"


MAX_ALLOWED_KEYS = 100
MAX_ALLOWED_KEY_LENGTH = 64


def validate_allowed_keys(keys: list[str]) -> None:
    """Raise ValidationError unless `keys` are within the limits, and each is the name of a key."""
    if len(keys) > MAX_ALLOWED_KEYS:
        raise ValidationError(f"Allow at most {MAX_ALLOWED_KEYS} keys.")
    for key in keys:
        if len(key) > MAX_ALLOWED_KEY_LENGTH:
            raise ValidationError(f"A key can have at most {MAX_ALLOWED_KEY_LENGTH} characters.")
        if key.startswith("/") or "*" in key or not any(map(str.isalnum, key)):
            raise ValidationError(
                f"{key} is not a key. Give its name alone, such as codAmount, with no path or *."
            )


class PartnerRelationship(models.Model):
    id = models.CharField(primary_key=True, max_length=64, validators=[validate_slug])
    organizations = models.ManyToManyField(
        Organization, related_name="relationships", db_table="partner_relationship_member"
    )
    retention_policy = models.ForeignKey(
        RetentionPolicy, models.PROTECT, null=True, blank=True, related_name="relationships"
    )
    completion = models.CharField(max_length=16, choices=Completion, default=Completion.HEAD)
    disclose = ArrayField(
        models.CharField(max_length=32, choices=Disclosure), default=list, blank=True
    )
    allowed_keys = ArrayField(
        models.TextField(),
        default=list,
        db_default=[],
        blank=True,
        validators=[validate_allowed_keys],
    )
    """Keys that data minimisation permits, although `disclose` lacks their category."""
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        db_table = "partner_relationship"
        constraints = [
            models.CheckConstraint(
                condition=Q(completion__in=Completion.values), name="relationship_completion_known"
            ),
            Refuse(
                name="relationship_retention_never_shortens",
                event="UPDATE OF retention_policy_id",
                when="broker_policy_shortens(OLD.retention_policy_id, NEW.retention_policy_id)",
                message="a retention policy can be replaced only by one that is no shorter",
            ),
            AppendOnly(
                name="relationship_stays",
                mutable=["retention_policy_id", "completion", "disclose", "allowed_keys"],
            ),
        ]

    def __str__(self) -> str:
        return self.id

    def clean(self) -> None:
        _reject_case_variant(self, "A relationship has this id in another letter case.")


MAX_LABEL_LENGTH = 100


class ApiClient(models.Model):
    """The organization and the scopes of an OAuth application."""

    application = models.OneToOneField(
        "oauth2_provider.Application", models.PROTECT, primary_key=True, related_name="api_client"
    )
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="clients")
    scopes = ArrayField(models.CharField(max_length=32))
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)
    label = models.CharField(max_length=MAX_LABEL_LENGTH, blank=True, default="", db_default="")
    last_token_at = models.DateTimeField(null=True, editable=False)
    """When its newest deleted token was created. `tokens.build_last_use` adds the stored ones."""

    class Meta:
        db_table = "api_client_rows"  # Behind the view `api_client`: see `db.version_fence`.
        verbose_name = "API client"

    def __str__(self) -> str:
        return str(self.application.client_id)

    def describe(self) -> str:
        """Return the label, if any, and the client id."""
        return f"{self.label} ({self})" if self.label else str(self)


class Audience(models.Model):
    """A set of organizations that may see a row.

    Every listed row references one audience, and has an index that starts with it. A partner's page
    is then a few short index scans, regardless of how many rows belong to others.
    """

    id = models.UUIDField(primary_key=True)
    organization_ids = ArrayField(models.TextField())

    class Meta:
        db_table = "audience"
        indexes = [GinIndex(fields=["organization_ids"], name="audience_members", fastupdate=False)]
        constraints = [AppendOnly(name="audience_stays")]

    @classmethod
    def from_organization_ids(cls, organization_ids: Iterable[str]) -> Audience:
        members = sorted(set(organization_ids))
        return cls(id=cls.compute_id(*members), organization_ids=members)

    @staticmethod
    @lru_cache(maxsize=4096)
    def compute_id(*organization_ids: str) -> str:
        """Derive the id, so no writer looks it up. An organization is created with its audience."""
        members = " ".join(sorted(organization_ids))
        return str(uuid.UUID(bytes=hashlib.sha256(members.encode()).digest()[:16]))
