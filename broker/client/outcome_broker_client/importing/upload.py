"""Sends one batch of parsed rows, and gives each of them a result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from outcome_broker_client import Client, inputs
from outcome_broker_client.errors import ProblemError
from outcome_broker_client.importing import rules
from outcome_broker_client.importing.errors import InputError, RowError
from outcome_broker_client.importing.rows import ParsedRow
from outcome_broker_client.importing.table import Row

MAX_IDS_PER_QUERY = 100
MAX_ROUNDS = 3
CONTENT_ERROR_STATUSES = (400, 413, 422)
_RACE_CODES = ("stale-resource-version", "reference-closed", "correction-required")
_REFERENCE_CONFLICT = (
    "This exchangeId was imported before with other participants, letter case or leading zeros. "
    "Restore them, or give a different exchange a different id."
)

Json = Mapping[str, Any]


class Result(Enum):
    """Each value is a label of the summary."""

    RECORDED = "recorded"
    ADVANCED = "moved to a later status"
    CONFIRMED = "confirmed"
    CONFLICTING = "stored as conflicting"
    DIFFERENT = "stored beside a different record"
    UNCHANGED = "already recorded"
    DUPLICATE = "identical to an earlier row"
    REFUSED = "refused"


@dataclass(slots=True)
class Entry:
    """A row on its way to a `result`."""

    row: Row
    result: Result | None = None
    reason: str = ""
    problem: Json | None = None
    """The broker's problem, if that is the reason for the refusal."""
    reference_body: Json = field(default_factory=dict)
    report: Json = field(default_factory=dict)
    reference: Json = field(default_factory=dict)

    def refuse(self, reason: str = "", problem: Json | None = None) -> None:
        self.result, self.reason, self.problem = Result.REFUSED, reason, problem


class Uploader:
    """Thread-safe. Batches are independent, because an exchange is in only one of them."""

    def __init__(self, client: Client, relationship_id: str, *, dry_run: bool) -> None:
        relationships = {each["id"]: each for each in client.list_relationships()}
        if relationship_id not in relationships:
            raise InputError(
                f"--relationship {relationship_id!r} is not one of yours: {sorted(relationships)}."
            )
        self._client = client
        self._relationship_id, self._dry_run = relationship_id, dry_run
        self._member_ids = relationships[relationship_id]["organizationIds"]
        self._organization_id = relationships[relationship_id]["callerOrganizationId"]

    def build_entry(self, row: Row, parsed: ParsedRow) -> Entry:
        status = parsed.content["status"]
        confirmation = {
            "organizationId": self._organization_id,
            "status": "disputed" if status == "disputed" else "confirmed",
        } | ({"confirmedAt": parsed.confirmed_at} if parsed.confirmed_at else {})
        reference_body = {
            "partnerRelationshipId": self._relationship_id,
            "participatingOrganizationIds": parsed.participant_ids or self._member_ids,
            "exchangeId": parsed.exchange_id,
            "deduplicationKey": rules.build_reference_key(
                self._relationship_id, parsed.exchange_id
            ),
        }
        report = parsed.content | {
            "participantConfirmations": [confirmation],
            "deduplicationKey": rules.build_outcome_key(self._organization_id, status),
        }
        return Entry(row, reference_body=reference_body, report=report)

    def upload_batch(self, entries: list[Entry]) -> list[Entry]:
        """Set the result of each of `entries`, and return them.

        A reference is created only after its outcome has passed a dry run, so a refused row
        leaves no empty one. A row that loses a race with another writer is decided again.
        """
        self._check_content(_list_pending(entries))
        for _ in range(MAX_ROUNDS):
            self._load_references(_list_pending(entries))
            pending = _list_pending(entries)
            with_head = [entry for entry in pending if entry.reference.get("headOutcomeId")]
            without_head = [entry for entry in pending if not entry.reference.get("headOutcomeId")]
            self._submit_reports(without_head, Result.RECORDED)
            self._reconcile_entries(with_head)
        for entry in _list_pending(entries):
            entry.refuse("Another writer kept changing this exchange. Import the row again.")
        return entries

    def _check_content(self, entries: list[Entry]) -> None:
        relationship = {"partnerRelationshipId": self._relationship_id}
        items = [{**entry.report, **relationship} for entry in entries]
        results = _send_items(self._client.dry_run_outcomes, items)
        for entry, result in zip(entries, results, strict=True):
            if problem := result.get("problem"):
                entry.refuse(problem=problem)

    def _load_references(self, entries: list[Entry]) -> None:
        items = [entry.reference_body for entry in entries]
        send = self._client.dry_run_references if self._dry_run else self._client.create_references
        results = _send_items(send, items)
        for entry, result in zip(entries, results, strict=True):
            if not (problem := result.get("problem")):
                entry.reference = result.get("reference") or {}  # Absent if new in a dry run.
            elif problem["code"] == "idempotency-conflict":
                entry.refuse(_REFERENCE_CONFLICT)
            else:
                entry.refuse(problem=problem)

    def _submit_reports(self, entries: list[Entry], success: Result) -> None:
        if self._dry_run:
            for entry in entries:
                entry.result = success
            return
        results = _send_items(self._client.record_outcomes, _build_submissions(entries))
        race_losers = []
        for entry, result in zip(entries, results, strict=True):
            if problem := result.get("problem"):
                if problem["code"] not in _RACE_CODES:
                    entry.refuse(problem=problem)
            else:
                # The row was not stored before, so a 200 follows our own retry of this request.
                entry.result = Result.CONFLICTING if result["outcome"]["conflicting"] else success
                head_id = result["outcome"]["supersededByOutcomeId"]
                if head_id and entry.result in (Result.RECORDED, Result.ADVANCED):
                    race_losers.append((entry, head_id))
        self._compare_race_losers(race_losers)

    def _compare_race_losers(self, losers: list[tuple[Entry, str]]) -> None:
        """Mark each entry that contradicts the head beside it. The broker compares no times."""
        heads = self._read_outcomes([head_id for _, head_id in losers])
        for entry, head_id in losers:
            head = heads.get(head_id)
            if head and (differences := rules.list_differences(entry.report, head)):
                entry.result = Result.DIFFERENT
                entry.reason = (
                    f"another party just recorded this exchange, and its {'; '.join(differences)}. "
                    f"Correct or dispute outcome {head_id} if it is wrong."
                )

    def _reconcile_entries(self, entries: list[Entry]) -> None:
        """Decide `entries`, whose references have a head.

        The dry run finds replays, even of a record that has since been superseded.
        """
        trials = _send_items(self._client.dry_run_outcomes, _build_submissions(entries))
        undecided = []
        for entry, trial in zip(entries, trials, strict=True):
            if trial.get("wouldRespond") == 200:
                entry.result = Result.UNCHANGED
            else:
                undecided.append((entry, (trial.get("problem") or {}).get("code")))
        heads = self._read_outcomes([entry.reference["headOutcomeId"] for entry, _ in undecided])
        submissions: dict[Result, list[Entry]] = {Result.ADVANCED: [], Result.CONFIRMED: []}
        for entry, problem_code in undecided:
            head = heads.get(entry.reference["headOutcomeId"])
            if not head or head["supersededByOutcomeId"]:
                continue
            if success := self._apply_rules(entry, head, problem_code):
                submissions[success].append(entry)
        for success, group in submissions.items():
            self._submit_reports(group, success)

    def _apply_rules(self, entry: Entry, head: Json, problem_code: str | None) -> Result | None:
        """Settle `entry`, or return the result that it has once its report is submitted."""
        is_edited = problem_code == "idempotency-conflict"
        try:
            action = rules.choose_action(
                entry.report, head, self._organization_id, is_edited=is_edited
            )
        except RowError as error:
            entry.refuse(str(error))
            return None
        if action is rules.Action.ADVANCE:
            return Result.ADVANCED
        if action is rules.Action.CHECK_HISTORY:
            history = list(self._client.get_history(entry.reference["id"]))
            if rules.has_own_confirmation(history, self._organization_id):
                action = rules.Action.NONE
        if action is rules.Action.NONE:
            entry.result = Result.UNCHANGED
        elif problem_code is None and head["status"] in ("completed", "cancelled"):
            return Result.CONFIRMED  # An open `all-confirmed` reference stores it beside the head.
        else:
            self._confirm_head(entry, head)
        return None

    def _read_outcomes(self, ids: list[str]) -> dict[str, Json]:
        return {
            outcome["id"]: outcome
            for start in range(0, len(ids), MAX_IDS_PER_QUERY)
            for outcome in self._client.list_outcomes(ids=ids[start : start + MAX_IDS_PER_QUERY])
        }

    def _confirm_head(self, entry: Entry, head: Json) -> None:
        body: inputs.NewConfirmation = {
            "status": "confirmed",
            "observedOutcomeVersion": head["resourceVersion"],
            "deduplicationKey": rules.build_confirmation_key(self._organization_id, head),
        }
        send = self._client.dry_run_confirmation if self._dry_run else self._client.confirm_outcome
        try:
            send(head["id"], body)
        except ProblemError as error:
            if error.status not in (409, 410, 422):
                raise
            if any(each["pointer"] == "/deduplicationKey" for each in error.errors):
                entry.result = Result.UNCHANGED  # An earlier run confirmed the same facts.
            elif error.status != 409:
                entry.refuse(problem=error.problem)
        else:
            entry.result = Result.CONFIRMED


def _list_pending(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.result is None]


def _build_submissions(entries: list[Entry]) -> list[Json]:
    return [
        {
            **entry.report,
            "executionReferenceId": entry.reference["id"],
            "resourceVersion": entry.reference["resourceVersion"],
        }
        for entry in entries
    ]


def _send_items(send: Callable[..., Any], items: Sequence[Json]) -> Iterator[Json]:
    """Yield a result for each of `items`. Bisect a batch that is rejected whole for its content."""
    if not items:
        return
    try:
        results = send(items)
    except ProblemError as error:
        if error.status not in CONTENT_ERROR_STATUSES:
            raise
        if len(items) == 1:
            yield {"problem": error.problem}
            return
        for half in (items[: len(items) // 2], items[len(items) // 2 :]):
            yield from _send_items(send, half)
    else:
        yield from results
