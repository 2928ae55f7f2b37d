"""An effect, its subject, and its erasable details."""

from typing import TYPE_CHECKING, Self

import orjson
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Case, Q, Value, When

from broker.core.db import build_id_in_filter
from broker.core.db.constraints import AppendOnly, CompositeForeignKey, DeferredCheck, Refuse
from broker.core.ids import parse_id
from reconciliation import external_refs, hashes
from reconciliation.models.constraints import Erasable, get_choices
from reconciliation.rules.claims import TEMPLATE_KEY, get_approval_claim, get_claim, merge_claims
from reconciliation.rules.enums import Outcome, Reason

if TYPE_CHECKING:
    from reconciliation.models.follow_ups import Release

# The one definition of an unresolved effect, which blocks its subject: in flight or recorded as
# UNKNOWN, and not released. Filters, SQL, indexes and `Effect.is_unresolved` derive from it.
_UNRESOLVED_COLUMNS = {"outcome": "UNKNOWN", "released_at": None}
UNRESOLVED = Q(**_UNRESOLVED_COLUMNS)
UNRESOLVED_SQL = " AND ".join(
    f"{column} IS NULL" if value is None else f"{column} = '{value}'"
    for column, value in _UNRESOLVED_COLUMNS.items()
)

IN_FLIGHT = Q(version=None)
UNKNOWN = Q(outcome="UNKNOWN", version__isnull=False)
EVER_UNKNOWN = Q(version__gt=1) | UNKNOWN
# Unresolved and not in flight. Unlike `&`, this repeats no term, and so matches the migrations.
WAITING = Q(*dict.fromkeys([*UNKNOWN.children, *UNRESOLVED.children]))
WAITING_SQL = f"{UNRESOLVED_SQL} AND version IS NOT NULL"
# The reason in the API, which does not reveal the outcome of another organization's effect.
VISIBLE_REASON = Case(
    When(blocked_by_stranger=True, then=Value(Reason.UNRESOLVED_EFFECT.value)),
    default="reason",
    output_field=models.TextField(),
)


class Subject(models.Model):
    """What effects act on. The row exists to be locked, which a writer does before an effect's."""

    key = models.TextField(primary_key=True, db_collation="C", help_text="A keyed hash.")
    folded_key = models.TextField(
        null=True,
        db_collation="C",
        help_text="For a case variant: the key of its case-folded text.",
    )

    class Meta:
        db_table = "effect_subject"
        indexes = [
            models.Index(
                fields=["folded_key"],
                condition=Q(folded_key__isnull=False),
                name="subject_case_variants",
            )
        ]
        constraints = [
            CompositeForeignKey(
                name="subject_has_folded_row",
                columns=["folded_key"],
                table="effect_subject",
                to=["key"],
            ),
            Refuse(
                name="subject_keeps_folded_key",
                event="UPDATE OF folded_key",
                when="true",
                message="legal holds and admission depend on it",
            ),
        ]

    def __str__(self) -> str:
        return self.key


class EffectQuerySet(models.QuerySet["Effect"]):
    """Each filter reads an index. Order by `serial` for oldest first."""

    def unknown(self) -> Self:
        """Recorded as UNKNOWN, released or not. An effect in flight has no result yet."""
        return self.filter(UNKNOWN)

    def unresolved(self) -> Self:
        """In flight, or UNKNOWN and not released. Each blocks other effects on its subject."""
        return self.filter(UNRESOLVED)

    def waiting(self) -> Self:
        """Unresolved and not in flight: the queue that staff process."""
        return self.filter(WAITING)

    def not_followed_up(self) -> Self:
        return self.filter(needs_follow_up=True)

    def on_subject(self, subject: str) -> Self:
        return self.filter(subject_id__in=hashes.compute_subject_keys(subject))

    def under_subject_key(self, key: str) -> Self:
        """On the subject with `key`, or on one of its case variants."""
        variant_keys = Subject.objects.filter(folded_key=key).values_list("key", flat=True)
        return self.filter(subject_id__in=[key, *variant_keys])

    def with_visible_reason(self, reason: str) -> Self:
        """With `reason` as the API shows it. Filter by organization too, for the index."""
        return self.alias(visible=VISIBLE_REASON).filter(reason__isnull=False, visible=reason)

    def with_external_ref(self, namespace_and_id: str) -> Self:
        term = external_refs.compute_exact_term(namespace_and_id)
        details = EffectDetails.objects.filter(external_ref_terms__contains=[term])
        return self.filter(build_id_in_filter(details.values("effect_id")))

    def search(self, text: str) -> Self:
        """Match `text` to an id, key, subject, subject value or external reference.

        Only a variant's case counts.
        """
        ref_terms = [external_refs.compute_search_term(text)]
        terms = hashes.compute_search_hashes(text)
        effects = Effect.objects.values("id")
        matches = effects.filter(key_term=terms[0]).union(
            effects.filter(subject_id__in=hashes.compute_subject_keys(text)),
            effects.filter(id__in=filter(None, [parse_id(text.strip())])),
            EffectDetails.objects.filter(search_terms__overlap=terms).values("effect_id"),
            EffectDetails.objects.filter(external_ref_terms__contains=ref_terms).values(
                "effect_id"
            ),
        )
        return self.filter(id__in=matches)


class Effect(models.Model):
    """One attempt to change another system. Its state columns duplicate its last result."""

    id = models.UUIDField(primary_key=True)
    serial = models.UUIDField(unique=True, help_text="Sorts by time, which the id does not.")
    organization_id = models.TextField()
    client_id = models.TextField()
    deduplication_key = models.TextField()
    key_term = models.BigIntegerField(help_text="The key as it is searched for.")
    action = models.TextField()
    subject = models.ForeignKey(
        Subject, models.PROTECT, null=True, db_index=False, related_name="effects"
    )
    turn = models.IntegerField(
        null=True, help_text="Its place among the effects admitted on its subject, if it was."
    )
    reference = models.ForeignKey(
        "outcomes.ExecutionReference", models.PROTECT, null=True, db_index=False, related_name="+"
    )
    # These two have no foreign key, so that either effect can be disposed of without the other.
    follows = models.UUIDField(null=True)
    blocked_by = models.UUIDField(null=True)
    blocked_by_stranger = models.BooleanField(help_text="The blocker is another organization's.")
    request_digest = models.TextField(help_text="A keyed hash that tells a replay from a conflict.")
    input_digest = models.TextField()
    repeat_digest = models.TextField(help_text="Of the input, with the subject's values folded.")
    submitted_at = models.DateTimeField()
    attempt_deadline = models.DateTimeField(
        null=True, help_text="With no result by now, its process is taken to be lost."
    )
    overdue_at = models.DateTimeField(null=True)
    digest = models.TextField(help_text="Of the columns above and the recovery record's digest.")

    outcome = models.TextField(choices=get_choices(Outcome))
    reason = models.TextField(choices=get_choices(Reason), null=True)
    version = models.IntegerField(null=True, help_text="How many results; none while in flight.")
    last_recorded_at = models.DateTimeField()
    needs_follow_up = models.BooleanField(help_text="It did not happen, and nobody has acted.")
    recover_after = models.DateTimeField(null=True, help_text="A standing authority's backoff.")
    retention = models.TextField(null=True, help_text="The action's period; empty for ever.")
    released_at = models.DateTimeField(null=True)
    erased_at = models.DateTimeField(null=True)

    objects = EffectQuerySet.as_manager()

    class Meta:
        db_table = "effect"
        indexes = [
            models.Index(fields=["organization_id", "serial"], name="effect_by_organization"),
            models.Index(fields=["action", "serial"], name="effect_by_action"),
            # Most effects are committed, so the index on `serial` serves a list of those.
            models.Index(
                fields=["outcome", "serial"],
                condition=~Q(outcome="COMMITTED"),
                name="effect_by_outcome",
            ),
            models.Index(
                "organization_id",
                VISIBLE_REASON,
                "serial",
                condition=Q(reason__isnull=False),
                name="effect_by_visible_reason",
            ),
            models.Index(fields=["key_term"], name="effect_by_key"),
            models.Index(
                fields=["reference", "serial"],
                condition=Q(reference__isnull=False),
                name="effect_by_reference",
            ),
            models.Index(
                fields=["organization_id", "serial", "action"],
                condition=Q(reference=None),
                name="effect_without_reference",
            ),
            models.Index(
                fields=["blocked_by", "serial"],
                condition=Q(blocked_by__isnull=False),
                name="effect_by_blocker",
            ),
            models.Index(fields=["attempt_deadline"], condition=IN_FLIGHT, name="effect_in_flight"),
            models.Index(fields=["action", "serial"], condition=UNKNOWN, name="effect_unknown"),
            models.Index(fields=["serial"], condition=WAITING, name="effect_waiting"),
            models.Index(fields=["serial"], condition=EVER_UNKNOWN, name="effect_ever_unknown"),
            models.Index(fields=["reason", "serial"], condition=UNKNOWN, name="effect_unknown_why"),
            models.Index(
                fields=["organization_id", "serial"], condition=UNKNOWN, name="effect_unknown_whose"
            ),
            models.Index(
                fields=["action", "recover_after"], condition=UNKNOWN, name="effect_to_recover"
            ),
            models.Index(
                fields=["serial"], condition=Q(needs_follow_up=True), name="effect_to_follow_up"
            ),
            models.Index(
                fields=["subject"],
                condition=Q(outcome="DISPROVED")
                | Q(needs_follow_up=True)
                | Q(released_at__isnull=False),
                name="effect_loose_ends",
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["organization_id", "deduplication_key"], name="effect_key_used_once"
            ),
            models.UniqueConstraint(fields=["subject", "turn"], name="effect_turn_taken_once"),
            models.UniqueConstraint(
                fields=["subject"], condition=UNRESOLVED, name="effect_one_unresolved_per_subject"
            ),
            models.CheckConstraint(
                condition=Q(outcome="NOT_DISPATCHED")
                | Q(subject__isnull=False, turn__isnull=False, attempt_deadline__isnull=False),
                name="effect_dispatched_on_a_subject",
            ),
            models.CheckConstraint(
                condition=Q(version__isnull=False) | UNRESOLVED, name="effect_in_flight_blocks"
            ),
            # Results are immutable, and are deleted only with their effect.
            DeferredCheck(
                name="effect_repeats_a_result",
                event="INSERT OR UPDATE OF version, outcome",
                when="NEW.version IS NOT NULL",
                condition="(SELECT outcome = NEW.outcome FROM effect_result"
                " WHERE effect_id = NEW.id AND number = NEW.version)",
            ),
            CompositeForeignKey(
                name="effect_released_by_two",
                columns=["id", "released_at"],
                table="effect_release",
                to=["effect_id", "approved_at"],
            ),
            Refuse(
                name="effect_only_moves_on",
                event="UPDATE OF outcome, reason, version",
                when="OLD.outcome <> 'UNKNOWN'"
                " OR NEW.version IS DISTINCT FROM coalesce(OLD.version, 0) + 1",
                message="only the next result changes an outcome, and none follows a final one",
            ),
            AppendOnly(
                name="effect_stays",
                mutable=[
                    *("outcome", "reason", "version", "last_recorded_at"),
                    *("needs_follow_up", "recover_after", "retention"),
                ],
                set_once=["released_at", "erased_at"],
                disposal_key="id",
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def in_flight(self) -> bool:
        return self.version is None

    @property
    def is_unresolved(self) -> bool:
        return all(getattr(self, name) == value for name, value in _UNRESOLVED_COLUMNS.items())

    @property
    def is_waiting(self) -> bool:
        return self.is_unresolved and not self.in_flight

    @property
    def current_release(self) -> Release | None:
        """The release request that is open or approved. It uses a prefetch of `releases`."""
        return next((row for row in self.releases.all() if row.cancelled_at is None), None)

    @property
    def claim(self) -> str:
        """The sentence that may currently be said to the customer."""
        if self.reason == Reason.APPROVAL_REQUIRED and hasattr(self, "approval"):
            is_after_data_loss = self.approval.data_loss_id is not None
            return get_approval_claim(self.approval.status, is_after_data_loss=is_after_data_loss)
        if self.outcome == Outcome.NOT_DISPATCHED:
            authority = next((result.authority for result in self.results.all()), None)
            return get_claim(Outcome.NOT_DISPATCHED, authority=authority)
        details: EffectDetails | None = getattr(self, "details", None)
        claims = details.claims if details else {}
        output = getattr(self, "output", None) if TEMPLATE_KEY in claims else None
        document = orjson.loads(output.document) if output else {}
        return get_claim(Outcome(self.outcome), **merge_claims(claims, document))


class EffectDetails(models.Model):
    """The parts of a proposal that can contain personal data. An erased effect has no such row."""

    effect = models.OneToOneField(Effect, models.PROTECT, primary_key=True, related_name="details")
    input = models.TextField(help_text="Canonical JSON.")
    subject = models.TextField(null=True)
    on_behalf_of = models.TextField(null=True)
    claims = models.JSONField(help_text="The action's wording: committed and disproved.")
    errors = models.JSONField(help_text="What was wrong with the input.")
    search_terms = ArrayField(models.BigIntegerField())
    external_refs = models.TextField(null=True, help_text="Canonical JSON; null if it has none.")
    external_ref_terms = ArrayField(models.BigIntegerField(), null=True)

    class Meta:
        db_table = "effect_details"
        verbose_name_plural = "effect details"
        indexes = [
            GinIndex(fields=["search_terms"], name="effect_by_subject_value"),
            GinIndex(
                fields=["external_ref_terms"],
                condition=Q(external_ref_terms__isnull=False),
                name="effect_by_external_ref",
            ),
        ]
        constraints = [Erasable(name="effect_details_stay")]


class DisposedEffect(models.Model):
    """The tombstone of a disposed effect, which prevents another dispatch under its key."""

    id = models.UUIDField(primary_key=True)
    organization_id = models.TextField()

    class Meta:
        db_table = "effect_disposed"
        constraints = [AppendOnly(name="effect_disposed_stays")]
