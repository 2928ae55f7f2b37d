"""Building, locking and writing the rows of an effect. The hot path builds no model instances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from django.db import Error as DatabaseError
from django.db import IntegrityError, transaction

from broker.core import db, events
from broker.core.db.errors import is_lock_unavailable
from broker.core.ids import generate_id, parse_id
from broker.core.models import Audience
from broker.core.problems import Problem
from reconciliation import hashes, registry
from reconciliation.models import DisposedEffect, Effect, Evidence, Observation, Read, Subject
from reconciliation.plugins import Reading, Reply
from reconciliation.rules import digests
from reconciliation.rules.enums import Outcome, ReadPurpose, Reason, ResultKind, Verdict
from reconciliation.rules.evidence import MAX_EVIDENCE_BYTES, compute_backoff
from reconciliation.rules.reverification import NextRead

Row = dict[str, Any]

RESULT_RECORDED = "broker.effect.result-recorded.v1"
DECIDED = "broker.effect.decided.v1"
RELEASED = "broker.effect.released.v1"
CONTRADICTED = "broker.effect.contradicted.v1"
MAX_LOST_PER_ROUND = 1000
# A transaction that several attempts share waits no longer than this for a lock.
GROUP_LOCK_TIMEOUT = "20ms"
# A true condition that applies a non-null `lock_timeout` until the commit, with no round trip.
SET_LOCK_TIMEOUT = """(
    SELECT %(lock_timeout)s::text IS NULL OR set_config('lock_timeout', %(lock_timeout)s, true) > ''
)"""

_LOST = "version IS NULL AND attempt_deadline < statement_timestamp()"
_INSERT_EFFECTS = """
    WITH effects AS (
        INSERT INTO effect SELECT * FROM json_populate_recordset(NULL::effect, %s)
    ), details AS (
        INSERT INTO effect_details SELECT * FROM json_populate_recordset(NULL::effect_details, %s)
    )
    INSERT INTO effect_recovery_record
    SELECT * FROM json_populate_recordset(NULL::effect_recovery_record, %s)
"""
_RECORD_RESULTS = db.load_sql(__file__, "record_results")
# In JSON, each character of a body would be parsed twice. So the bodies are lines of hex.
_SELECT_EVIDENCE = """
    (id, effect_id, read_id, content) SELECT id, effect_id, read_id, decode(content, 'hex')
    FROM ROWS FROM (
        json_to_recordset(%(effect_evidence)s) AS (id uuid, effect_id uuid, read_id uuid),
        string_to_table(%(evidence_contents)s, chr(10))
    ) AS evidence (id, effect_id, read_id, content)
"""


@dataclass(slots=True, kw_only=True)
class NewEffect:
    """The columns of an `Effect` to insert. It costs a fraction of a model instance."""

    id: str
    serial: str
    organization_id: str
    client_id: str
    deduplication_key: str
    key_term: int
    action: str
    subject_id: str | None
    reference_id: str | None
    follows: str | None
    request_digest: str
    input_digest: str
    repeat_digest: str
    submitted_at: datetime
    last_recorded_at: datetime
    retention: str | None
    turn: int | None = None
    attempt_deadline: datetime | None = None
    overdue_at: datetime | None = None
    blocked_by: str | None = None
    blocked_by_stranger: bool = False
    outcome: Outcome = Outcome.UNKNOWN
    reason: Reason | None = None
    version: int | None = None
    needs_follow_up: bool = False
    released_at: None = None
    erased_at: None = None
    digest: str = ""


AnyEffect = Effect | NewEffect


class EffectRows(NamedTuple):
    """The rows that admission inserts for one effect. A refused one has no `recovery_record`."""

    effect: NewEffect
    details: Row
    recovery_record: Row | None = None


def insert_effects(rows: Sequence[EffectRows]) -> None:
    """Insert `rows` in one statement. The caller holds the lock of each subject."""
    tables = zip(*rows, strict=True)
    params = [db.to_json_parameter([row for row in table if row]) for table in tables]
    db.execute_sql(_INSERT_EFFECTS, params)


def is_write_conflict(error: DatabaseError) -> bool:
    """Return whether `error` proves a rollback. After a lost connection, a commit is possible."""
    return isinstance(error, IntegrityError) or is_lock_unavailable(error)


def compute_effect_digest(effect: AnyEffect, *, record_digest: str | None) -> str:
    return digests.compute_linked_digest(record_digest, digests.get_effect_columns(effect))


def is_effect_digest_valid(effect: Effect, *, record_digest: str | None) -> bool:
    """Return whether `effect` is unchanged, and was committed with that recovery record."""
    return compute_effect_digest(effect, record_digest=record_digest) == effect.digest


def compute_result_digest(result: Mapping[str, Any], *, effect: AnyEffect) -> str:
    return digests.compute_linked_digest(effect.digest, digests.get_result_columns(result))


@dataclass(slots=True)
class ObservationSet:
    """The unsaved provider response, reads and evidence rows of one effect."""

    effect_id: str
    responses: list[Row] = field(default_factory=list)
    reads: list[Row] = field(default_factory=list)
    evidence: list[Row] = field(default_factory=list)
    # The output of the last reading. It is stored only with a `COMMITTED` result.
    last_output: Row | None = None

    def add_response(self, response: Reply, *, sent_at: datetime, observed_at: datetime) -> None:
        self.responses.append(
            {
                "effect_id": self.effect_id,
                "observed": response.observed,
                "status": response.status,
                "sent_at": sent_at,
                "observed_at": observed_at,
                "late": False,
                "evidence_digest": self._add_evidence(response.content, read_id=None),
            }
        )

    def add_reading(
        self,
        reading: Reading,
        *,
        purpose: ReadPurpose,
        began_at: datetime,
        verifier: str | None = None,
        verdict: Verdict | None = None,
    ) -> None:
        read_id, self.last_output = generate_id(began_at), reading.output
        self.reads.append(
            {
                "id": read_id,
                "effect_id": self.effect_id,
                "purpose": purpose,
                "verifier": verifier,
                "finding": reading.finding,
                "verdict": verdict,
                "status": reading.status,
                "began_at": began_at,
                "evidence_digest": self._add_evidence(reading.evidence, read_id=read_id),
            }
        )

    def _add_evidence(self, content: bytes | str, *, read_id: str | None) -> str | None:
        """Add `content`, truncated, and return its digest. Return None if it is empty."""
        if not content:
            return None
        raw = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        row = {"id": generate_id(), "effect_id": self.effect_id, "read_id": read_id}
        self.evidence.append(row | {"content": raw[:MAX_EVIDENCE_BYTES]})
        return hashes.compute_evidence_digest(raw[:MAX_EVIDENCE_BYTES])

    def save(self, *, erased: bool = False) -> None:
        """Insert the rows without a result. If `erased`, omit evidence, which can be personal."""
        Observation.objects.bulk_create(
            Observation(**row) for row in hashes.add_row_hmacs(self.responses)
        )
        Read.objects.bulk_create(Read(**row) for row in hashes.add_row_hmacs(self.reads))
        Evidence.objects.bulk_create(Evidence(**row) for row in self.evidence if not erased)


def build_result(
    effect: AnyEffect,
    outcome: Outcome,
    reason: Reason | None,
    *,
    at: datetime,
    read: Row | None = None,
    output: str | None = None,
    **related: object,
) -> Row:
    """Build an original result, unless `related` sets number, kind, related_to and authority.

    `output` is from `build_output_document`, and is discarded unless `outcome` is `COMMITTED`.
    """
    output = output if outcome is Outcome.COMMITTED else None
    result: Row = {
        "id": generate_id(at),
        "effect_id": str(effect.id),
        "number": 1,
        "kind": ResultKind.ORIGINAL,
        "related_to": None,
        "outcome": outcome,
        "reason": reason,
        "read_id": read and read["id"],
        "verifier": read and read["verifier"],
        "authority": None,
        "lease_id": None,
        "recorded_at": at,
        "output_digest": output and hashes.compute_output_digest(output),
        # Not a column of the result: `record_results` writes it to `effect_output`.
        "output": output,
        **related,
    }
    result["digest"] = compute_result_digest(result, effect=effect)
    return result


def is_follow_up_needed(outcome: Outcome, reason: Reason | None) -> bool:
    """Return whether an admitted change did not happen, for a cause other than the request."""
    is_unsent = reason in (Reason.PROVIDER_UNREACHABLE, Reason.DEADLINE_PASSED)
    return outcome is Outcome.DISPROVED or is_unsent


class PendingResult(NamedTuple):
    """An unsaved result, with its effect and the observations that support it."""

    effect: AnyEffect
    result: Row
    observations: ObservationSet


def record_result(
    effect: AnyEffect, result: Row, observations: ObservationSet | None = None
) -> None:
    """Call `record_results` for one result."""
    record_results([PendingResult(effect, result, observations or ObservationSet(str(effect.id)))])


def record_results(pending: Sequence[PendingResult], *, lock_timeout: str | None = None) -> None:
    """Write `pending` in one statement. `lock_timeout` applies until the transaction ends.

    Raises `IntegrityError`, and writes nothing, if an effect has a result with the same number.
    """
    sets = [item.observations for item in pending]
    evidence = [row for item in sets for row in item.evidence]
    rows_by_table = {
        "effect_observation": hashes.add_row_hmacs(row for item in sets for row in item.responses),
        "effect_read": hashes.add_row_hmacs(row for item in sets for row in item.reads),
        "effect_evidence": [row | {"content": None} for row in evidence],
        "effect_output": [
            {"effect_id": item.result["effect_id"], "document": item.result["output"]}
            for item in pending
            if item.result["output"]
        ],
        "effect_result": [item.result for item in pending],
        "effect_reverification": _build_reverifications(pending),
    }
    inserts = {table: db.to_json_parameter(rows) for table, rows in rows_by_table.items() if rows}
    params = {
        **inserts,
        **events.build_insert_parameters(list(map(_build_result_event, pending))),
        "evidence_contents": db.join_documents(row["content"].hex() for row in evidence),
        "states": db.to_json_parameter([_build_effect_state(item.result) for item in pending]),
        "lock_timeout": lock_timeout,
    }
    db.execute_sql(_build_record_results_sql(tuple(inserts)), params)


@cache
def _build_record_results_sql(tables: tuple[str, ...]) -> str:
    """Return `record_results.sql` with an INSERT for each of `tables`.

    PostgreSQL initializes every clause in each execution, so one that has no rows is left out.
    """
    inserts = "".join(
        f"new_{table} AS (INSERT INTO {table} {_build_row_source_sql(table)}), " for table in tables
    )
    return _RECORD_RESULTS.format(
        inserts=inserts, insert_events=events.INSERT_EVENTS, set_lock_timeout=SET_LOCK_TIMEOUT
    )


def _build_row_source_sql(table: str) -> str:
    if table == "effect_evidence":
        return _SELECT_EVIDENCE
    return f"SELECT * FROM json_populate_recordset(NULL::{table}, %({table})s)"


def _build_reverifications(pending: Sequence[PendingResult]) -> list[Row]:
    """Return a schedule row for each `COMMITTED` result whose action has `reverify`."""
    actions, rows = registry.get_catalog().actions, []
    for effect, result, _ in pending:
        action = actions.get(effect.action)
        if action and action.spec.reverify and result["outcome"] is Outcome.COMMITTED:
            at = result["recorded_at"] + timedelta(seconds=min(action.spec.reverify))
            row = {"effect_id": result["effect_id"], "action": action.name}
            rows.append(row | NextRead(at, at)._asdict() | {"has_disposed_successor": False})
    return rows


def _build_result_event(pending: PendingResult) -> events.NewEvent:
    effect, result, _ = pending
    data = {"resultId": result["id"], "outcome": result["outcome"], "digest": result["digest"]}
    if result["reason"] == Reason.APPROVAL_REQUIRED:
        data["approvalRequired"] = True
    return build_effect_event(RESULT_RECORDED, effect, at=result["recorded_at"], **data)


def _build_effect_state(result: Row) -> Row:
    outcome, at, number = result["outcome"], result["recorded_at"], result["number"]
    return {
        "id": result["effect_id"],
        "outcome": outcome,
        "reason": result["reason"],
        "version": number,
        "last_recorded_at": at,
        "needs_follow_up": is_follow_up_needed(outcome, result["reason"]),
        "recover_after": at + compute_backoff(number) if outcome is Outcome.UNKNOWN else None,
    }


def build_effect_event(
    type: str, effect: AnyEffect, *, at: datetime, **data: object
) -> events.NewEvent:
    """Build an event about `effect`, which only its organization can read."""
    effect_id = str(effect.id)
    return events.build_event(
        type,
        subject=effect_id,
        owner_id=effect_id,
        audience_id=Audience.compute_id(effect.organization_id),
        at=at,
        data={"effectId": effect_id, **data},
    )


def lock_subject(key: str) -> None:
    db.find_one(Subject, "key = %s", key, lock=True)


def parse_effect_id(effect_id: object) -> str:
    """Return `effect_id` in its stored form. Raises a `not-found` problem if it is no UUID."""
    if parsed := parse_id(str(effect_id).strip()):
        return parsed
    raise Problem("not-found", "An effect's id is a UUID.")


def lock_effect(effect_id: object, *, organization_id: str | None = None) -> Effect:
    """Lock the subject and then the effect, and return the effect's current row.

    Raises `Problem` if it does not exist, or if `organization_id` is given and does not own it.
    """
    condition = "id = %s AND organization_id = coalesce(%s, organization_id)"
    params = parse_effect_id(effect_id), organization_id
    db.find_one(
        Subject, f"key = (SELECT subject_id FROM effect WHERE {condition})", *params, lock=True
    )
    if effect := db.find_one(Effect, condition, *params, lock=True):
        return effect
    raise make_not_found_error(effect_id, organization_id=organization_id)


def make_not_found_error(effect_id: object, *, organization_id: str | None) -> Problem:
    """Return `disposed` if `organization_id` (None for staff) may know that, else `not-found`."""
    disposed = DisposedEffect.objects.filter(id=parse_effect_id(effect_id)).first()
    if disposed and organization_id in (None, disposed.organization_id):
        return Problem("disposed")
    return Problem("not-found", None if organization_id else f"There is no effect {effect_id}.")


def record_lost_attempts() -> None:
    """Record `UNKNOWN` for in-flight effects past `attempt_deadline`. Calls no other system."""
    for effect in Effect.objects.filter(db.build_raw_condition(_LOST))[:MAX_LOST_PER_ROUND]:
        _record_lost(effect)


def record_if_lost(effect_id: str) -> None:
    """Do what `record_lost_attempts` does for `effect_id`, without waiting for that job."""
    if effect := db.find_one(Effect, f"id = %s AND {_LOST}", effect_id):
        _record_lost(effect)


def _record_lost(effect: Effect) -> None:
    result = build_result(effect, Outcome.UNKNOWN, Reason.PROCESS_LOST, at=db.get_database_time())
    try:
        with transaction.atomic():
            record_result(effect, result)
    except IntegrityError:
        # The dispatcher or another process may have written the first result concurrently.
        if Effect.objects.filter(id=effect.id, version=None).exists():
            raise
