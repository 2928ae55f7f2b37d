"""Verification of the whole ledger in one snapshot."""

from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from datetime import timedelta
from itertools import chain

from django.db import DataError

from broker.checkpoints import signing
from broker.checkpoints.integrity import CheckpointVerifier
from broker.checkpoints.services import Payload
from broker.core import db
from broker.core.db.snapshots import GroupedRowIterator, Row, read_only_snapshot, stream_rows
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS, Violation
from broker.core.models import Audience
from broker.portal.display import format_count, format_duration
from broker.verification.disposal_checks import DisposalVerifier, iter_certified_ids
from broker.verification.export_checks import ExportVerifier
from outcomes import integrity as chains
from outcomes import redaction_integrity
from reconciliation import integrity as effects

MAX_SIGNING_DELAY = timedelta(minutes=1)
EFFECT_BATCH_SIZE = 50
# For the progress bar: approximate costs, relative to checking one checkpoint leaf.
RECORD_COST, EFFECT_COST = 10, 100

_ROW_COUNTS_SQL = """
    SELECT (SELECT coalesce(max(position), 0) FROM event)
           + (SELECT count(*) FROM pending_event),
           (SELECT count(*) FROM audit_entry),
           (SELECT count(*) FROM execution_outcome),
           (SELECT count(*) FROM effect)
"""
_DISABLED_TRIGGERS_SQL = """
    SELECT DISTINCT tgrelid::regclass::text FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
    WHERE tgenabled IN ('D', 'R') AND pg_table_is_visible(tgrelid) ORDER BY 1
"""


class LedgerVerifier:
    """One verification. Other threads may read `progress` while it runs.

    The ledger must contain each payload in `saved_checkpoints`, and the last exported checkpoint.
    `keys` defaults to the trusted keys.
    """

    def __init__(
        self, saved_checkpoints: Sequence[Payload] = (), *, keys: signing.KeyList | None = None
    ) -> None:
        self.saved_checkpoints, self._keys = saved_checkpoints, keys
        self.checked = Counter[str]()
        self.notes: list[str] = []
        self._done, self._total = 0, 1

    @property
    def progress(self) -> float:
        return min(self._done / self._total, 1)

    def find_violations(self) -> Generator[Violation]:
        """Yield each violation. `checked` and `notes` are complete once it is exhausted."""
        keys = self._keys or signing.get_trusted_keys()
        exported = ExportVerifier()
        with read_only_snapshot():
            events, entries, records, effect_count = db.execute_sql(_ROW_COUNTS_SQL)[0]
            self._total += events + entries + records * RECORD_COST + effect_count * EFFECT_COST
            self.checked.update({"references": 0, "outcomes": 0, "effects": 0})
            checkpoints = CheckpointVerifier(keys, self._add_progress)
            yield from checkpoints.find_violations(self.saved_checkpoints)
            yield from exported.find_violations()
            disposals = DisposalVerifier(keys)
            yield from self._check_chains_and_effects()
            yield from disposals.find_violations()
            yield from redaction_integrity.find_version_violations(keys)
            yield from redaction_integrity.find_request_violations()
            yield from chains.find_duplicate_keys()
            yield from _check_audiences()
            self.checked.update({"events": events, "audit entries": entries})
            self.checked.update({"checkpoints": checkpoints.count, "certificates": disposals.count})
            unsigned_count = events + entries - checkpoints.last["position"]
            self.notes = [
                *exported.iter_notes(),
                *_build_notes(checkpoints, unsigned=unsigned_count),
            ]
        self._done = self._total

    def _add_progress(self, cost: int) -> None:
        self._done += cost

    def _check_chains_and_effects(self) -> Iterator[Violation]:
        """Merge-join the tables by the id of the reference or effect that owns each row."""
        references, records, events, effect_ids, certified = tables = [
            GroupedRowIterator(chains.stream_references()),
            GroupedRowIterator(chains.stream_records()),
            GroupedRowIterator(chains.stream_events()),
            GroupedRowIterator(stream_rows("SELECT id FROM effect ORDER BY id")),
            GroupedRowIterator(iter_certified_ids()),
        ]
        effect_batch: list[str] = []
        while (id := min([table.next_id for table in tables])) != GroupedRowIterator.END:
            reference, is_effect = references.take_last_row(id), effect_ids.take_last_row(id)
            is_chain, is_certified = reference or records.next_id == id, certified.take_last_row(id)
            if is_certified and (is_chain or is_effect):
                kind = "reference" if is_chain else "effect"
                yield Violation(
                    kind, id, "It was inserted: a certificate says that it was disposed of."
                )
            if is_chain:
                yield from self._check_chain(
                    id, reference, records.take_group(id), events.take_group(id)
                )
            elif is_effect or is_certified:
                events.take_last_row(id)  # The effect and certificate checks read these.
            else:
                yield from _report_missing_owner(id, events.take_group(id))
            if is_effect:
                effect_batch.append(id)
            if len(effect_batch) == EFFECT_BATCH_SIZE:
                yield from self._check_effects(effect_batch)
                effect_batch = []
        yield from self._check_effects(effect_batch)

    def _check_chain(
        self, id: str, reference: Row | None, records: Iterator[Row], events: Iterator[Row]
    ) -> Iterator[Violation]:
        verifier = chains.ChainVerifier(id, reference)
        yield from verifier.find_violations(records, events)
        self.checked["references"] += 1
        self.checked["outcomes"] += verifier.record_count
        self._done += verifier.record_count * RECORD_COST

    def _check_effects(self, ids: list[str]) -> Iterator[Violation]:
        yield from _find_effect_violations(ids)
        self.checked["effects"] += len(ids)
        self._done += len(ids) * EFFECT_COST


def _find_effect_violations(ids: list[str]) -> list[Violation]:
    """Check the effects `ids` together; if a row is malformed, one by one to identify it."""
    try:
        return [Violation("effect", id, message) for id, message in effects.find_violations(ids)]
    except (*MALFORMED_DOCUMENT_ERRORS, DataError):
        if len(ids) == 1:
            return [
                Violation("effect", ids[0], "It, or one of its events, was edited past reading.")
            ]
        return [violation for id in ids for violation in _find_effect_violations([id])]


def _report_missing_owner(id: str, events: Iterator[Row]) -> Iterator[Violation]:
    """Report the owner `id` of `events`, which has neither a row nor a disposal certificate."""
    first = next(events)
    if first[2].startswith("broker.effect."):
        deque(events, maxlen=0)
        yield Violation("effect", id, "It was removed, with no certificate of disposal.")
    else:
        yield from chains.ChainVerifier(id, None).find_violations((), chain([first], events))


def _check_audiences() -> Iterator[Violation]:
    """Check that each audience's id matches its members, who may read its records."""
    for id, members in stream_rows("SELECT id, organization_ids FROM audience"):
        if (
            not all(isinstance(member, str) for member in members)
            or Audience.compute_id(*members) != id
        ):
            yield Violation(
                "audience", id, "It was edited, which changes who can read its records."
            )


def _build_notes(checkpoints: CheckpointVerifier, *, unsigned: int) -> Iterator[str]:
    if unsigned > 0:
        rows = format_count(unsigned, "event or audit entry", "events and audit entries")
        yield f"No checkpoint covers the latest {rows} yet. The jobs sign one every few seconds."
    delay, position = checkpoints.max_delay
    if delay > MAX_SIGNING_DELAY:
        yield (
            f"An event waited {format_duration(delay)} for checkpoint {position}. Unless the jobs "
            "were stopped then, it was signed anew: check against a checkpoint that was kept "
            "elsewhere."
        )
    if found_count := effects.count_found_without_dispatch():
        rows = format_count(found_count, "effect was", "effects were")
        yield f"{rows} found without a dispatch, after a restore or failover."
    if tables := [name for (name,) in db.execute_sql(_DISABLED_TRIGGERS_SQL)]:
        yield f"Triggers are disabled on {', '.join(tables)}."
