"""An effect's recovery record, observations, evidence, leases and results."""

from django.db import models
from django.db.models import Q

from broker.core.db.constraints import AppendOnly, DeferredCheck, Refuse
from broker.core.models import AuditEntry
from reconciliation.models.constraints import Erasable, PrecompiledCheck, get_choices, get_values
from reconciliation.models.controls import StandingAuthority
from reconciliation.models.effects import Effect
from reconciliation.rules.enums import (
    NOT_DISPATCHED_REASONS,
    UNKNOWN_REASONS,
    Finding,
    Observed,
    Outcome,
    ReadPurpose,
    Reason,
    ResultKind,
    Verdict,
)
from reconciliation.rules.recovery_record import expand_record


class RecoveryRecord(models.Model):
    """A `DurableRecoveryRecordV2`, committed before the dispatch starts.

    Read `text`: `document` omits the members that are immutable columns of the effect.
    """

    effect = models.OneToOneField(
        Effect, models.PROTECT, primary_key=True, related_name="recovery_record"
    )
    document = models.TextField()
    digest = models.TextField()
    dispatcher_clock = models.JSONField(
        null=True, help_text="A HostClock read at submitted_at. Format version 2 has none."
    )

    class Meta:
        db_table = "effect_recovery_record"
        constraints = [AppendOnly(name="effect_recovery_record_stays", disposal_key="effect_id")]

    def __str__(self) -> str:
        return str(self.effect_id)

    @property
    def text(self) -> str:
        """The record's JSON, which `digest` covers. It reads `effect`."""
        return expand_record(self.document, self.effect)


class Observation(models.Model):
    """The provider's response to the dispatch. Its body is the `Evidence` whose `read` is null."""

    effect = models.OneToOneField(
        Effect, models.PROTECT, primary_key=True, related_name="observation"
    )
    observed = models.TextField(choices=get_choices(Observed))
    status = models.SmallIntegerField(null=True)
    sent_at = models.DateTimeField()
    observed_at = models.DateTimeField()
    late = models.BooleanField(help_text="The dispatcher had already been given up for lost.")
    evidence_digest = models.TextField(null=True, help_text="A keyed hash of its bytes, if any.")
    seal = models.TextField(help_text="A keyed hash of the other columns.")

    class Meta:
        db_table = "effect_observation"
        constraints = [AppendOnly(name="effect_observation_stays", disposal_key="effect_id")]


class Read(models.Model):
    """One read by a verifier or a precondition. Its response body, if any, is `evidence`."""

    id = models.UUIDField(primary_key=True)
    effect = models.ForeignKey(Effect, models.PROTECT, related_name="reads")
    purpose = models.TextField(choices=get_choices(ReadPurpose))
    verifier = models.TextField(null=True, help_text="name@version; empty for a precondition.")
    finding = models.TextField(choices=get_choices(Finding))
    verdict = models.TextField(choices=get_choices(Verdict), null=True)
    status = models.SmallIntegerField(null=True)
    began_at = models.DateTimeField()
    evidence_digest = models.TextField(null=True, help_text="A keyed hash of its bytes, if any.")
    seal = models.TextField(help_text="A keyed hash of the other columns.")

    class Meta:
        db_table = "effect_read"
        constraints = [AppendOnly(name="effect_read_stays", disposal_key="effect_id")]


class Evidence(models.Model):
    """The response body of a read or, if `read` is null, of the dispatch. Partners never see it."""

    id = models.UUIDField(primary_key=True)
    effect = models.ForeignKey(Effect, models.PROTECT, related_name="evidence")
    read = models.OneToOneField(Read, models.PROTECT, null=True, related_name="evidence")
    content = models.BinaryField()

    class Meta:
        db_table = "effect_evidence"
        verbose_name_plural = "evidence"
        constraints = [Erasable(name="effect_evidence_stays")]

    @property
    def text(self) -> str:
        return bytes(self.content).decode(errors="backslashreplace").replace("\0", "\\x00")


class Output(models.Model):
    """The verifier's output for a `COMMITTED` effect, whose result has the `output_digest`."""

    effect = models.OneToOneField(Effect, models.PROTECT, primary_key=True, related_name="output")
    document = models.TextField(help_text="JSON: the output, and any claim that it fills.")

    class Meta:
        db_table = "effect_output"
        constraints = [
            Erasable(name="effect_output_stays"),
            Refuse(
                name="erased_effect_takes_no_output",
                event="INSERT",
                when="effect_is_erased(NEW.effect_id)",
                message="the effect is erased",
            ),
        ]


class Lease(models.Model):
    """A lease on an effect's recovery. `token` is a fencing token: only the highest can write."""

    effect = models.ForeignKey(Effect, models.PROTECT, db_index=False, related_name="leases")
    token = models.IntegerField()
    entry = models.ForeignKey(
        AuditEntry, models.PROTECT, db_index=False, related_name="+", help_text="Who, and why."
    )
    standing_authority = models.ForeignKey(
        StandingAuthority, models.PROTECT, null=True, related_name="leases"
    )
    effect_version = models.IntegerField()
    record_digest = models.TextField()
    taken_at = models.DateTimeField()
    expires_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "effect_lease"
        constraints = [
            models.UniqueConstraint(fields=["effect", "token"], name="effect_lease_token_once"),
            AppendOnly(name="effect_lease_stays", set_once=["ended_at"], disposal_key="effect_id"),
        ]


class Result(models.Model):
    id = models.UUIDField(primary_key=True)
    effect = models.ForeignKey(Effect, models.PROTECT, db_index=False, related_name="results")
    number = models.IntegerField(help_text="1 for the original, then 2, 3 and so on.")
    kind = models.TextField(choices=get_choices(ResultKind))
    related_to = models.UUIDField(null=True, help_text="The original result.")
    outcome = models.TextField(choices=get_choices(Outcome))
    reason = models.TextField(choices=get_choices(Reason), null=True)
    read = models.OneToOneField(Read, models.PROTECT, null=True, related_name="result")
    verifier = models.TextField(null=True)
    authority = models.TextField(
        null=True, help_text="Such as staff:NAME, client:ORG/ID, command:USER or standing:ID."
    )
    lease = models.ForeignKey(
        Lease, models.PROTECT, null=True, db_index=False, related_name="results"
    )
    recorded_at = models.DateTimeField()
    output_digest = models.TextField(null=True, help_text="A keyed hash of its output, if any.")
    digest = models.TextField(help_text="Of this row and its effect's digest; its event has it.")

    class Meta:
        db_table = "effect_result"
        constraints = [
            models.UniqueConstraint(fields=["effect", "number"], name="effect_result_number_once"),
            # With the unique number, this allows one final result, which is the last.
            DeferredCheck(
                name="effect_result_follows_unknown",
                event="INSERT",
                when="NEW.number > 1",
                condition="(SELECT outcome = 'UNKNOWN' FROM effect_result"
                " WHERE effect_id = NEW.effect_id AND number = NEW.number - 1)",
            ),
            DeferredCheck(
                name="effect_result_deleted_with_effect",
                event="DELETE",
                when="true",
                condition="(SELECT true FROM effect WHERE id = OLD.effect_id) IS NULL",
            ),
            models.UniqueConstraint(
                fields=["lease"], condition=Q(lease__isnull=False), name="effect_lease_used_once"
            ),
            PrecompiledCheck(
                condition=Q(kind="original", number=1, related_to=None)
                | Q(kind="live", number__gt=1, related_to__isnull=False, read__isnull=False)
                | Q(
                    kind="durable",
                    number__gt=1,
                    related_to__isnull=False,
                    read__isnull=False,
                    lease__isnull=False,
                    authority__isnull=False,
                ),
                name="effect_result_fits_its_kind",
            ),
            PrecompiledCheck(
                condition=Q(outcome__in=["COMMITTED", "DISPROVED"], reason=None, read__isnull=False)
                | Q(outcome="UNKNOWN", reason__isnull=False, reason__in=get_values(UNKNOWN_REASONS))
                | Q(
                    outcome="NOT_DISPATCHED",
                    number=1,
                    reason__isnull=False,
                    reason__in=get_values(NOT_DISPATCHED_REASONS),
                ),
                name="effect_result_has_grounds",
            ),
            AppendOnly(name="effect_result_stays", disposal_key="effect_id"),
        ]

    def __str__(self) -> str:
        return str(self.id)
