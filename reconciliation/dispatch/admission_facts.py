"""What admission reads besides the subject's history, and the rejections that follow from it.

A rejection writes no row. A refusal, in contrast, is recorded as `NOT_DISPATCHED`.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from broker.core import access_fence, db
from broker.core.problems import Problem
from outcomes.selectors import build_not_found_error
from reconciliation.dispatch.lost_effects import LostEffectError
from reconciliation.dispatch.proposals import PreparedProposal
from reconciliation.models.effects import WAITING_SQL
from reconciliation.repository import SET_LOCK_TIMEOUT, Row
from reconciliation.services import data_loss, failover

_READ_FACTS = db.load_sql(__file__, "admission_facts").format(
    set_lock_timeout=SET_LOCK_TIMEOUT,
    is_waiting=WAITING_SQL,
    accepted_database=failover.ACCEPTED_DATABASE,
    data_loss_id=data_loss.LATEST_ACTIVE_ID,
)
# FOR KEY SHARE excludes disposal and no other writer. It comes before the subject's lock.
_LOCK_REFERENCES = f"""
    SELECT index
    FROM json_to_recordset(%(rows)s) AS proposal (reference_id uuid, caller_id text, index int)
    WHERE {SET_LOCK_TIMEOUT} AND (
        SELECT true FROM execution_reference
        WHERE id = reference_id AND caller_id = ANY(participant_ids) FOR KEY SHARE) IS NULL
"""


class Rejection(StrEnum):
    """Why a proposal is not recorded. `admission_facts.sql` returns the first eight values."""

    REPLAY = "replay"
    KEY_CONFLICT = "key-conflict"
    DISPOSED = "disposed"
    UNKNOWN_ORGANIZATION = "unknown-organization"
    OFFBOARDED = "offboarded"
    OFFBOARDING = "offboarding"
    PAUSED = "paused"
    MAX_UNKNOWN_REACHED = "max-unknown-reached"
    DATABASE_CHANGED = "database-changed"
    NOT_PARTICIPANT = "not-participant"
    VERIFIER_MODIFIED = "verifier-modified"
    SUBJECT_BUSY_AFTER_DATA_LOSS = "subject-busy-after-data-loss"
    OTHER_CASE_VARIANTS = "other-case-variants"


# The code and detail of each problem that is the same for every proposal.
_FIXED_PROBLEMS: dict[Rejection, tuple[str, str | None]] = {
    Rejection.KEY_CONFLICT: ("idempotency-conflict", None),
    Rejection.DISPOSED: ("disposed", None),
    Rejection.PAUSED: ("action-paused", None),
    Rejection.MAX_UNKNOWN_REACHED: (
        "action-paused",
        "This action has too many UNKNOWN effects for your organization's share of its "
        "`max_unknown`. Resend once some are resolved.",
    ),
    Rejection.OTHER_CASE_VARIANTS: (
        "unavailable",
        "This subject was used in another letter case by an action with `case_sensitive`, "
        "which this action does not have. Tell the operator.",
    ),
}


class AdmissionFacts(NamedTuple):
    """`verifier_digest` is the registered one, if any. `database` is `ACCEPTED_DATABASE`.

    `elapsed_seconds` is how long the statement had run, by the database's clock.
    """

    is_subject_inserted: bool
    rejection: Rejection | None
    now: datetime
    database: str
    verifier_digest: str | None
    data_loss_id: str | None
    elapsed_seconds: float


class AlreadyRecordedError(Exception):
    """The proposal is a replay: its effect exists, with the same content."""


def lock_references(proposals: Sequence[PreparedProposal], lock_timeout: str | None) -> set[int]:
    """Lock the references that `proposals` name, in id order.

    Return the indexes of the proposals whose organization is not a participant of its reference.
    """
    rows = [
        {"reference_id": key, "caller_id": prepared.caller.organization_id, "index": index}
        for index, prepared in enumerate(proposals)
        if (key := prepared.proposal.execution_reference_id)
    ]
    if not rows:
        return set()
    rows.sort(key=lambda row: str(row["reference_id"]))
    params = {"rows": db.to_json_parameter(rows), "lock_timeout": lock_timeout}
    return {index for (index,) in db.execute_sql(_LOCK_REFERENCES, params)}


def read_facts(
    proposals: Sequence[PreparedProposal],
    non_participants: Collection[int] = (),
    *,
    insert_subjects: Collection[str] = (),
    lock_timeout: str | None = None,
) -> list[AdmissionFacts]:
    """Insert the missing keys of `insert_subjects`, and return the facts of each proposal.

    `non_participants` is the return value of `lock_references`.
    """
    # Before the query: `detect_failover` clears it after a pause that the query may not see.
    expected_database = failover.get_expected_database()
    params = {
        "proposals": db.to_json_parameter(list(map(_build_parameters, proposals))),
        "subject_keys": db.to_json_parameter(sorted(insert_subjects)),
        "lock_timeout": lock_timeout,
    }
    facts = []
    for index, row in enumerate(db.execute_sql(_READ_FACTS, params)):
        is_inserted, code, now, database, *columns = row
        if not code and (database is None or expected_database not in (None, database)):
            code = Rejection.DATABASE_CHANGED
        elif not code and index in non_participants:
            code = Rejection.NOT_PARTICIPANT
        facts.append(AdmissionFacts(is_inserted, code and Rejection(code), now, database, *columns))
    return facts


def _build_parameters(prepared: PreparedProposal) -> Row:
    action = prepared.action
    return {
        "id": prepared.id,
        "organization_id": prepared.caller.organization_id,
        "action": prepared.proposal.action,
        "request_digest": prepared.request_digest,
        "subject_key": prepared.folded_key,
        "shared_unknown": action and action.unknown_shares.shared,
        "reserved_unknown": action and action.unknown_shares.reserved,
        "verifier": action and action.verifier.label,
    }


def check_admissible(prepared: PreparedProposal) -> None:
    """Raise the error for any rejection that `admission_facts.sql` gives. Takes no lock."""
    [facts] = read_facts([prepared])
    if facts.rejection and facts.rejection is not Rejection.DATABASE_CHANGED:
        raise make_rejection_error(facts.rejection, prepared)


def make_rejection_error(rejection: Rejection, prepared: PreparedProposal) -> Exception:
    """Return the exception that reports `rejection` to the caller of `prepared`."""
    organization_id = prepared.caller.organization_id
    match rejection:
        case Rejection.REPLAY:
            return AlreadyRecordedError()
        case Rejection.UNKNOWN_ORGANIZATION:
            return Problem("not-found", f"There is no organization {organization_id}.")
        case Rejection.OFFBOARDED | Rejection.OFFBOARDING:
            return access_fence.make_access_error(rejection)
        case Rejection.NOT_PARTICIPANT:
            reference_id = str(prepared.proposal.execution_reference_id)
            problem = build_not_found_error(reference_id, organization_id)
            detail = "Your organization takes part in no such execution reference."
            return problem if problem.code == "disposed" else Problem("not-found", detail)
        case Rejection.VERIFIER_MODIFIED if prepared.action:
            label = prepared.action.verifier.label
            detail = f"The verifier {label} was edited after use. Tell the operator."
            return Problem("unavailable", detail)
        case Rejection.SUBJECT_BUSY_AFTER_DATA_LOSS:
            return LostEffectError("Its subject changed during each read of its verifier.")
    return Problem(*_FIXED_PROBLEMS[rejection])
