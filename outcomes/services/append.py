"""The only service that writes outcomes: any number of requests, in one transaction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cache
from itertools import batched
from typing import Any, NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import TextField
from django.db.models.functions import Cast

from broker.core import access_fence, db, events
from broker.core.actors import Caller
from broker.core.batches import BatchItemResult
from broker.core.ids import MICROSECOND
from broker.core.problems import Problem
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.redaction_selectors import load_hidden_texts
from outcomes.rules.chain import BatchVersionRange, Chain, PendingRecord, ReferenceState
from outcomes.rules.items import OutcomeInput
from outcomes.rules.records import CORRECTED, RECORDED, STATUS_CHANGED, Record, extract_columns
from outcomes.selectors import build_not_found_errors
from outcomes.services.disputes import store_disputes
from outcomes.visibility import build_redacted_sql

_READ_SQL = db.load_sql(__file__, "append_read").format(
    redacted_document=build_redacted_sql("execution_outcome", "document")
)
_WRITE_SQL = db.load_sql(__file__, "append_write") + events.INSERT_EVENTS
# A statement's parameters are copied several times, so a large batch takes several statements.
_CHAINS_PER_STATEMENT = 128
# A correction names only its record, whose reference never changes.
# The subqueries hide the arrays' lengths. Otherwise PostgreSQL plans each small group again.
_REQUESTED_REFERENCES_SQL = """
    id = ANY((SELECT %s::uuid[]) || ARRAY(
        SELECT reference_id FROM execution_outcome WHERE id = ANY((SELECT %s::uuid[])::uuid[])
    ))
"""


class AppendRequest(NamedTuple):
    caller: Caller
    items: Sequence[OutcomeInput]


class _CorrectionTarget(NamedTuple):
    """The record that a correction supersedes."""

    reference_id: str
    took_head: bool


def append_outcomes(
    requests: Sequence[AppendRequest], *, wait: bool = True, dry_run: bool = False
) -> list[list[BatchItemResult] | None]:
    """Write `requests` in one transaction. Each gets the results that it would get by itself.

    A request that is not written gets None, and must be retried. That happens if one of its
    references was created between the lock and the read or, unless `wait`, is locked elsewhere.
    With `dry_run`, the results are the same, and nothing is stored.
    """
    with transaction.atomic():
        state = _AppendTransaction()
        items = [item for request in requests for item in request.items]
        organization_ids = {request.caller.organization_id for request in requests}
        state.lock_and_read(items, organization_ids, wait=wait)
        state.read_confirmed_heads(items)
        results = [state.process_request(request) for request in requests]
        if dry_run:
            transaction.set_rollback(True)
            return results
        changed_chains = [chain for chain in state.chains.values() if chain.pending_records]
        for chains in batched(changed_chains, _CHAINS_PER_STATEMENT, strict=False):
            _store_chains(chains)
        store_disputes(changed_chains)
    return results


@dataclass
class _AppendTransaction:
    """The rows that one transaction has locked or read."""

    targets: dict[str, _CorrectionTarget] = field(default_factory=dict)
    chains: dict[str, Chain] = field(default_factory=dict)
    participants: dict[str, list[str]] = field(default_factory=dict)
    """By reference id, for every requested reference that exists, locked or not."""
    denials: dict[str, str] = field(default_factory=dict)
    """The result of `broker_check_access` for each organization that may not write."""
    now: datetime = field(init=False)

    def lock_and_read(
        self, items: list[OutcomeInput], organization_ids: set[str], *, wait: bool
    ) -> None:
        reference_ids = [str(item.reference_id) for item in items if not item.supersedes]
        corrected_ids = [item.supersedes for item in items if item.supersedes]
        id_arrays = db.format_uuid_array(reference_ids), db.format_uuid_array(corrected_ids)
        locked_rows = {row[0]: row for row in db.execute_sql(_build_lock_sql(wait), id_arrays)}
        race_window = settings.BROKER_RACE_WINDOW
        requested = [
            {"reference_id": id, "supersedes": supersedes, "key": key}
            for id, supersedes, key in {(i.reference_id, i.supersedes, i.key) for i in items}
        ]
        params = {"requested": db.to_json_parameter(requested), "race_window": race_window}
        params["organization_ids"] = db.to_json_parameter(list(organization_ids))
        for row in db.execute_sql(_READ_SQL, params):
            id, key, target, took_head, self.now, denials, participant_ids, *rest = row
            disclosed, allowed, min_version, is_redacted, *existing = rest
            self.denials = denials or {}
            if target:
                self.targets[target] = _CorrectionTarget(id, took_head)
            self.participants[id] = participant_ids
            if id in locked_rows and id not in self.chains:
                *columns, audience_id, completion = locked_rows[id]
                state, min_version = ReferenceState(*columns), min_version if race_window else None
                self.chains[id] = Chain(
                    state, audience_id, completion, participant_ids, disclosed, allowed, min_version
                )
                if is_redacted:
                    self.chains[id].redacted_texts = load_hidden_texts(id)
            if existing[0] and id in locked_rows:
                self.chains[id].index_record(key, Record(*existing))

    def read_confirmed_heads(self, items: list[OutcomeInput]) -> None:
        """Read the heads that `items` confirm. Under the lock, no redaction can be missed."""
        if not (confirmed_ids := {item.supersedes for item in items if item.confirmation}):
            return
        head_ids = confirmed_ids & {chain.state.head_id for chain in self.chains.values()}
        heads = ExecutionOutcome.objects.filter(id__in=[id for id in head_ids if id])
        for reference_id, document in heads.values_list("reference_id", "document"):
            self.chains[str(reference_id)].head_document = document

    def process_request(self, request: AppendRequest) -> list[BatchItemResult] | None:
        caller = request.caller
        if denial := self.denials.get(caller.organization_id):
            return [access_fence.make_access_error(denial) for _ in request.items]
        reference_ids = [self._get_visible_reference_id(item, caller) for item in request.items]
        if any(id and id not in self.chains for id in reference_ids):
            return None
        batch_versions = {id: BatchVersionRange() for id in reference_ids if id}
        items = list(zip(reference_ids, request.items, strict=True))
        missing_ids = [str(item.supersedes or item.reference_id) for id, item in items if not id]
        errors = build_not_found_errors(missing_ids, caller.organization_id)
        return [
            self._append_item(self.chains[id], item, caller, batch_versions[id])
            if id
            else errors[str(item.supersedes or item.reference_id)]
            for id, item in items
        ]

    def _append_item(
        self, chain: Chain, item: OutcomeInput, caller: Caller, batch_versions: BatchVersionRange
    ) -> BatchItemResult:
        # Keeps ids in submission order. It stays behind the clock: an item takes over 1 µs.
        self.now += MICROSECOND
        took_head = bool(item.supersedes and self.targets[item.supersedes].took_head)
        try:
            return chain.append_item(
                item,
                by=caller,
                at=self.now,
                batch_versions=batch_versions,
                target_took_head=took_head,
            )
        except Problem as problem:
            return problem.with_traceback(None)

    def _get_reference_id(self, item: OutcomeInput) -> str | None:
        if not item.supersedes:
            return item.reference_id
        target = self.targets.get(item.supersedes)
        return target.reference_id if target else None

    def _get_visible_reference_id(self, item: OutcomeInput, caller: Caller) -> str | None:
        id = self._get_reference_id(item)
        return id if id and caller.organization_id in self.participants.get(id, ()) else None


@cache
def _build_lock_sql(wait: bool) -> str:
    names = [*(column.name for column in fields(ReferenceState)), "audience_id", "completion"]
    columns = [Cast(name, TextField()) if name.endswith("id") else name for name in names]
    return db.compile_query(
        ExecutionReference.objects.select_for_update(no_key=True, skip_locked=not wait)
        .filter(db.build_raw_condition(_REQUESTED_REFERENCES_SQL))
        .order_by("id")
        .values_list(*columns)
    )


def _store_chains(chains: Sequence[Chain]) -> None:
    """Write the pointers, records, references and events of `chains` in one statement."""
    records = [(chain, pending) for chain in chains for pending in chain.pending_records]
    # In id order, the inserts append to the indexes, whose pages then split 90% full and not 50%.
    records.sort(key=lambda pair: pair[1].record.id)
    pointers = dict(chain.superseded_head for chain in chains if chain.superseded_head)
    params = {
        "pointers": db.to_json_parameter([{"id": id, "to_id": to} for id, to in pointers.items()]),
        "pointer_ids": db.format_uuid_array(list(pointers)),
        "outcomes": db.to_json_parameter([_build_row(*pair) for pair in records]),
        "documents": db.join_documents(pending.record.document for _, pending in records),
        "references": db.to_json_parameter([chain.state for chain in chains]),
        "reference_ids": db.format_uuid_array([chain.state.id for chain in chains]),
    }
    new_events = [event for pair in records for event in _build_events(*pair)]
    db.execute_sql(_WRITE_SQL, params | events.build_insert_parameters(new_events))


def _build_row(chain: Chain, pending: PendingRecord) -> dict[str, Any]:
    record = pending.record
    return extract_columns(pending.fields) | {
        "audience_id": chain.audience_id,
        "took_head": record.took_head,
        "superseded_by_id": record.superseded_by_id,
        "search_terms": pending.item.search_terms,
        "digest": record.digest,
    }


def _build_events(chain: Chain, pending: PendingRecord) -> Iterator[events.NewEvent]:
    reference_id, record, item = chain.state.id, pending.record, pending.item

    def build_event(type: str, subject: str, data: dict[str, object]) -> events.NewEvent:
        data["executionReferenceId"] = reference_id
        return events.build_event(
            type,
            subject=subject,
            owner_id=reference_id,
            audience_id=chain.audience_id,
            at=pending.at,
            data=data,
        )

    data = {
        "outcomeId": record.id,
        "status": item.status,
        "digest": record.digest,
        "sequence": pending.fields["sequence"],
        "headOutcomeId": pending.head_id,
        "conflicting": pending.fields["conflicting"],
    }
    if item.supersedes:
        yield build_event(CORRECTED, record.id, data | {"supersededOutcomeId": item.supersedes})
    else:
        yield build_event(RECORDED, record.id, data)
    if pending.status_after != pending.status_before:
        data = {"status": pending.status_after, "previousStatus": pending.status_before}
        yield build_event(STATUS_CHANGED, reference_id, data)
