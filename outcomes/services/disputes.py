"""Keeps `execution_dispute` in step with the records that `append_outcomes` writes."""

from collections import defaultdict
from collections.abc import Sequence

from broker.core import db
from broker.core.db.snapshots import format_timestamp_sql
from outcomes.rules.chain import Chain
from outcomes.rules.disputes import DisputeState, DisputeTracker, raises_dispute

_READ_OPEN_SQL = f"""
    SELECT id::text, reference_id::text, raised_by, {format_timestamp_sql("opened_at")}
    FROM execution_dispute WHERE reference_id = ANY(%s::uuid[]) AND closed_at IS NULL
"""
# In id order, so that a dispute closes before the next one of its organization opens.
_UPSERT_SQL = """
    INSERT INTO execution_dispute
    SELECT * FROM json_populate_recordset(NULL::execution_dispute, %s) ORDER BY id
    ON CONFLICT (id) DO UPDATE SET
        closed_at = excluded.closed_at, closed_by = excluded.closed_by,
        closing_outcome_id = excluded.closing_outcome_id
"""


def store_disputes(chains: Sequence[Chain]) -> None:
    """Open and close disputes for the pending records of `chains`, which must be locked.

    It runs no statement unless one of them has or gets a dispute.
    """
    if not (affected := [chain for chain in chains if _may_change_disputes(chain)]):
        return
    open_disputes = defaultdict(list)
    reference_ids = db.format_uuid_array([chain.state.id for chain in affected])
    for row in db.execute_sql(_READ_OPEN_SQL, [reference_ids]):
        open_disputes[row[1]].append(DisputeState(*row))
    rows = []
    for chain in affected:
        tracker = DisputeTracker(open_disputes[chain.state.id])
        for pending in chain.pending_records:
            tracker.add_record(pending.fields, previous_head_status=pending.previous_head_status)
        rows += tracker.disputes
    db.execute_sql(_UPSERT_SQL, [db.to_json_parameter(rows)])


def _may_change_disputes(chain: Chain) -> bool:
    return chain.was_disputed or any(
        raises_dispute(pending.fields, previous_head_status=pending.previous_head_status)
        for pending in chain.pending_records
    )
