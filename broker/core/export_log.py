"""What the audit log keeps about a list export: the ids of its rows, and its filters' values.

A typed filter value may name a person. So it is stored as the entry's reason, one `Label: value`
line for each filter, and is deleted when the text is erased, redacted or disposed of.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from uuid import UUID

from django.db import transaction

from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.crypto import compute_row_hmac
from broker.core.db.advisory_locks import LockKey, acquire_advisory_lock
from broker.core.db.snapshots import stream_rows
from broker.core.integrity import Violation
from broker.core.models import AuditReason, ExportChunk
from broker.core.text import normalize_text

EXPORT_AUDIT_ACTION = "list.exported"
ERASE_FILTERS_AUDIT_ACTION = "export.erase-filters"
CHUNK_AUDIT_ACTION = "export.record-ids"
MIN_PHRASE_LENGTH = 3
# A non-ASCII character is a token by itself, because some scripts have no word separators.
_TOKEN = re.compile(r"[a-z0-9]+|[^\W_]")
_CHUNK_ACTOR = Actor("system", "export")
_MISSING_CHUNKS_SQL = """
    SELECT DISTINCT target_id FROM audit_entry WHERE action = %s AND NOT EXISTS (
        SELECT FROM export_chunk WHERE entry_id::text = target_id AND strpos(details, seal) > 0)
"""


def record_chunk(entry_id: object, row_ids: Iterable[object]) -> None:
    """Record that the export with the audit entry `entry_id` is about to send `row_ids`.

    That entry precedes the rows, so each chunk has its own entry, which checkpoints then sign.
    """
    if not (ids := sorted({str(id) for id in row_ids})):
        return
    seal = _compute_seal(str(entry_id), ids)
    with transaction.atomic():
        audit.record_entry(
            _CHUNK_ACTOR, CHUNK_AUDIT_ACTION, "export", entry_id, count=len(ids), seal=seal
        )
        db.execute_sql(
            "INSERT INTO export_chunk (entry_id, row_ids, seal) VALUES (%s::uuid, %s::uuid[], %s)",
            [str(entry_id), db.format_uuid_array(ids), seal],
        )


def find_export_ids(row_id: object) -> list[UUID]:
    """Return the audit entry ids of the exports that contained the chain, record or effect."""
    chunks = ExportChunk.objects.filter(row_ids__contains=[row_id])
    return list(chunks.values_list("entry_id", flat=True))


def find_chunk_violations() -> Iterator[Violation]:
    sql = "SELECT entry_id, row_ids::text[], seal FROM export_chunk"
    for entry_id, row_ids, seal in stream_rows(sql, batch_size=50):
        if seal != _compute_seal(entry_id, row_ids):
            yield Violation("audit entry", entry_id, "Its exported ids were edited or inserted.")
    for (entry_id,) in stream_rows(_MISSING_CHUNKS_SQL, [CHUNK_AUDIT_ACTION]):
        yield Violation("audit entry", entry_id, "Its exported ids were removed.")


def _compute_seal(entry_id: str, row_ids: list[str]) -> str:
    return compute_row_hmac("export-chunk", [entry_id, row_ids])


def lock_filter_values() -> None:
    """Serialize storing filter values with deleting them, until the transaction ends."""
    acquire_advisory_lock(LockKey.EXPORT_FILTERS)


def format_filter_values(values_by_label: Mapping[str, str]) -> str:
    return "\n".join(
        f"{label}: {' '.join(value.split())}" for label, value in values_by_label.items()
    )


def find_naming_export_ids(texts: Iterable[str]) -> list[UUID]:
    """Return the exports with a filter value that contains one of `texts`, or is part of one.

    Whole words are compared, ignoring case and punctuation. `texts` is iterated only if some
    export has a stored value.
    """
    reasons = AuditReason.objects.filter(entry__action=EXPORT_AUDIT_ACTION)
    if not (rows := list(reasons.values_list("entry_id", "text"))):
        return []
    matcher = _PhraseMatcher(texts)
    return sorted(
        id
        for id, text in rows
        if any(matcher.overlaps(line.partition(": ")[2]) for line in text.split("\n"))
    )


def erase_filter_values(texts: Iterable[str], *, actor: Actor, **details: object) -> None:
    """Delete the typed filter values of each export that `find_naming_export_ids` returns.

    Call it in the transaction that removes `texts`. The delete trigger and `verify_ledger`
    accept the deletion only with the audit entry that this writes, which has `details`.
    """
    lock_filter_values()
    for id in find_naming_export_ids(texts):
        audit.record_entry(actor, ERASE_FILTERS_AUDIT_ACTION, "export", id, reason="", **details)
        AuditReason.objects.filter(entry=id).delete()


class _PhraseMatcher:
    def __init__(self, texts: Iterable[str]) -> None:
        self._phrases = {" ".join(_tokenize(text)) for text in texts} - {""}
        self._joined_phrases = f" {' | '.join(self._phrases)} "
        self._tokens = set(self._joined_phrases.split())

    def overlaps(self, value: str) -> bool:
        tokens = _tokenize(value)
        if self._tokens.isdisjoint(tokens):
            return False
        if self._tokens.issuperset(tokens) and f" {' '.join(tokens)} " in self._joined_phrases:
            return True
        return not self._phrases.isdisjoint(_iter_subphrases(tokens))


def _tokenize(text: str) -> list[str]:
    return _TOKEN.findall(normalize_text(text))


def _iter_subphrases(tokens: list[str]) -> Iterator[str]:
    spans = combinations(range(len(tokens) + 1), 2)
    phrases = (" ".join(tokens[start:end]) for start, end in spans)
    return (phrase for phrase in phrases if len(phrase) >= MIN_PHRASE_LENGTH)
