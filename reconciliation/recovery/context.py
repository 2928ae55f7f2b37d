"""Verifying an effect from its stored recovery record, for both live and durable recovery."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

import orjson

from broker.core import db
from broker.core.problems import Problem
from reconciliation import hashes, host_clock, registry, repository
from reconciliation.actions.catalog import Verifier
from reconciliation.models import Effect, EffectDetails, Observation, RecoveryRecord, Release
from reconciliation.plugins import Reading, Request
from reconciliation.rules import evidence
from reconciliation.rules.enums import Finding, Observed, ReadPurpose
from reconciliation.rules.evidence import Evaluation, HostClock
from reconciliation.rules.rechecks import Progress
from reconciliation.rules.recovery_record import (
    DurableRecoveryRecordV2,
    InvalidRecordError,
    parse_recovery_record,
)

# The subquery hides the array's length. Otherwise PostgreSQL would estimate a short array as
# cheaper than the prepared plan, and plan the statement again in each execution.
UUID_ARRAY_PARAMETER = "(SELECT %s::uuid[])::uuid[]"
_BY_EFFECT = f"effect_id = ANY({UUID_ARRAY_PARAMETER})"
_OVERTAKEN = """
    effect_id = %s AND overtaken_by IS NOT NULL
    AND (SELECT outcome FROM effect WHERE id = effect_id) = 'UNKNOWN'
"""


class VerifierRead(NamedTuple):
    """A verifier's `reading`, and the start of the read by the database's and this host's clock."""

    reading: Reading
    database_time: datetime
    reader_clock: HostClock


class Timing(NamedTuple):
    """The end of the finality delay, and the start of a read according to both clocks."""

    final_from: datetime
    began_at: datetime

    def measure_progress(self, reading: Reading) -> Progress:
        is_successful = reading.is_complete and reading.finding is not Finding.UNAVAILABLE
        return Progress(
            (self.final_from - self.began_at).total_seconds(),
            is_successful
            and evidence.compute_state_time(reading, self.began_at) >= self.final_from,
        )


@dataclass(frozen=True, slots=True)
class RecoveryContext:
    """An effect's validated recovery record, with its verifier or that verifier's successor."""

    record: DurableRecoveryRecordV2
    record_digest: str
    verifier: Verifier
    request: Request
    submitted_at: datetime
    dispatcher_clock: HostClock | None

    def read_verifier(self) -> VerifierRead:
        started_at, reader_clock = db.get_database_time(), host_clock.read_host_clock()
        return VerifierRead(self.verifier.reader.read(self.request), started_at, reader_clock)

    def raise_if_overtaken(self, effect: Effect) -> None:
        if not self.verifier.matches_effect_id("present") and _is_overtaken(effect):
            raise Problem("evidence-overtaken")

    def evaluate_reading(
        self, effect: Effect, read: VerifierRead, *, purpose: ReadPurpose
    ) -> tuple[Evaluation, repository.ObservationSet]:
        """Evaluate `read`. Hold the lock of `effect`: a late dispatcher can add an observation."""
        return self.evaluate_with_timing(effect, read.reading, purpose, self.load_timing(read))

    def load_timing(self, read: VerifierRead) -> Timing:
        observation = db.find_one(Observation, "effect_id = %s", self.record.effect_id)
        return self.compute_timing(read, observation)

    def compute_timing(self, read: VerifierRead, observation: Observation | None) -> Timing:
        final_from = evidence.compute_finality_time(
            self.verifier.finality_delays,
            dispatch_deadline=self.record.dispatch_deadline,
            observed=self._classify_observation(observation) if observation else None,
            observed_at=observation.observed_at if observation else None,
        )
        began_at = evidence.compute_read_time(
            read.database_time,
            reader=read.reader_clock,
            dispatcher=self.dispatcher_clock,
            submitted_at=self.submitted_at,
        )
        return Timing(final_from, began_at)

    def _classify_observation(self, observation: Observation) -> Observed:
        """Format version 2, which has no `dispatcher_clock`, stored 409, 424 and 499 as final."""
        if self.dispatcher_clock is None and observation.status:
            return evidence.classify_status(observation.status)
        return Observed(observation.observed)

    def evaluate_with_timing(
        self, effect: Effect, reading: Reading, purpose: ReadPurpose, timing: Timing
    ) -> tuple[Evaluation, repository.ObservationSet]:
        is_usable = reading.finding is not Finding.ABSENT or self._can_show_absence(effect)
        evaluation = evidence.evaluate_reading(
            reading if is_usable else replace(reading, finding=Finding.INCONCLUSIVE),
            began_at=timing.began_at,
            final_from=timing.final_from,
            present_from=self.verifier.get_present_from(self.submitted_at),
        )
        observations = repository.ObservationSet(self.record.effect_id)
        observations.add_reading(
            reading,
            purpose=purpose,
            began_at=timing.began_at,
            verifier=self.verifier.label,
            verdict=evaluation.verdict,
        )
        return evaluation, observations

    def _can_show_absence(self, effect: Effect) -> bool:
        # A later effect may have undone this one, so the subject's state cannot disprove it.
        return self.verifier.matches_effect_id("absent") or not _is_overtaken(effect)


def _is_overtaken(effect: Effect) -> bool:
    """Return whether `effect` is `UNKNOWN`, released, and followed by another dispatch."""
    return bool(effect.released_at and db.find_one(Release, _OVERTAKEN, effect.id))


def format_effect_ids(effects: Iterable[Effect]) -> str:
    return db.format_uuid_array([str(effect.id) for effect in effects])


def load_by_effect[Row: (RecoveryRecord, EffectDetails, Observation)](
    model: type[Row], effects: Iterable[Effect]
) -> dict[UUID, Row]:
    """Return the rows of `model` that belong to `effects`, by effect id."""
    rows = db.find_all(model, _BY_EFFECT, format_effect_ids(effects))
    return {row.effect_id: row for row in rows}


def validate_record(effect: Effect, stored: RecoveryRecord | None) -> DurableRecoveryRecordV2:
    """Parse `stored`. Raises `InvalidRecordError` unless it was committed with `effect`."""
    if stored is None:
        raise InvalidRecordError("It is missing.")
    stored.effect = effect
    record = parse_recovery_record(stored.text, digest=stored.digest, effect_id=str(effect.id))
    if not repository.is_effect_digest_valid(effect, record_digest=stored.digest):
        raise InvalidRecordError("It is not the one that was committed with this effect.")
    return record


def load_recovery_context(effect: Effect, *, same_input: str | None = None) -> RecoveryContext:
    """Load the context of one effect. See `ContextLoader.build_context`."""
    return ContextLoader([effect]).build_context(effect, same_input=same_input)


class ContextLoader:
    """Reads the recovery records and the details of `effects`, in one statement each."""

    def __init__(self, effects: Sequence[Effect]) -> None:
        self._records = load_by_effect(RecoveryRecord, effects)
        self._details = load_by_effect(EffectDetails, effects)
        self._registered_labels: set[str] = set()

    def build_context(self, effect: Effect, *, same_input: str | None = None) -> RecoveryContext:
        """Return the context of `effect`. Raises `Problem` if its record or verifier is unusable.

        `same_input` replaces erased details, if it matches the record's input digest.
        """
        try:
            record = validate_record(effect, self._records.get(effect.id))
            request = _rebuild_request(record, self._details.get(effect.id), same_input)
        except InvalidRecordError as error:
            detail = f"The recovery record cannot be used. {error}"
            raise Problem("recovery-record-invalid", detail) from error
        stored, verifier = self._records[effect.id], self._find_verifier(record)
        dispatcher_clock = HostClock(*stored.dispatcher_clock) if stored.dispatcher_clock else None
        return RecoveryContext(
            record, stored.digest, verifier, request, effect.submitted_at, dispatcher_clock
        )

    def _find_verifier(self, record: DurableRecoveryRecordV2) -> Verifier:
        verifier_key = record.verifier_name, record.verifier_version, record.verifier_digest
        verifier = registry.get_catalog().find_verifier(*verifier_key)
        if verifier is None or not (
            verifier.label in self._registered_labels or registry.register_verifier(verifier)
        ):
            raise Problem(
                "verifier-not-registered",
                f"The actions file has neither {record.verifier_name}@{record.verifier_version} "
                "as it was used, nor a version that succeeds it.",
            )
        self._registered_labels.add(verifier.label)
        return verifier


def _rebuild_request(
    record: DurableRecoveryRecordV2, details: EffectDetails | None, same_input: str | None
) -> Request:
    text, on_behalf_of = (details.input, details.on_behalf_of) if details else (same_input, None)
    if text is None or hashes.compute_input_digest(text) != record.input_digest:
        raise InvalidRecordError("Its input was changed." if details else "Its input was erased.")
    if details and hashes.compute_on_behalf_of_digest(on_behalf_of) != record.on_behalf_of_digest:
        raise InvalidRecordError("Its onBehalfOf was changed.")
    return Request(
        record.effect_id, record.organization_id, record.action, orjson.loads(text), on_behalf_of
    )
