"""An outcome record's stored form, its API serialization, and its event types."""

import base64
import ssl
from dataclasses import dataclass
from typing import Any

import orjson

from broker.core.canonical import to_canonical_fragment, to_canonical_json
from outcomes.rules.confirmations import CONFIRMATION_FIELD
from outcomes.rules.items import OutcomeInput

RECORDED = "pcx.execution-outcome.recorded.v1"
CORRECTED = "pcx.execution-outcome.corrected.v1"
REFERENCE_CREATED = "broker.execution-reference.created.v1"
STATUS_CHANGED = "pcx.execution-reference.status-changed.v1"
SALT_FIELD = "salt"


@dataclass(slots=True)
class Record:
    id: str
    document: str
    """The digested canonical JSON: the record without the three fields that `as_text` adds.

    After a redaction it is what remains of that text, with the member `redaction` appended.
    """
    digest: str
    took_head: bool
    superseded_by_id: str | None
    original_document: str | None = None
    """The stored text of a redacted record. It is only compared with a replay, never served."""

    def as_text(self) -> str:
        pointer = f'"{self.superseded_by_id}"' if self.superseded_by_id else "null"
        is_head = not self.superseded_by_id
        version = compute_record_version(took_head=self.took_head, is_head=is_head)
        return (
            f'{self.document[:-1]},"digest":"{self.digest}",'
            f'"resourceVersion":{version},"supersededByOutcomeId":{pointer}}}'
        )

    def get_replayed_version(self, item: OutcomeInput, organization_id: str) -> int | None:
        """Return the record's `referenceVersion` if `item` replays it, and otherwise None.

        A redacted record is replayed by its original content, and by what remains of it.
        """
        for document in filter(None, (self.document, self.original_document)):
            stored = orjson.loads(document)
            if (CONFIRMATION_FIELD in stored) != bool(item.confirmation):
                return None
            content = to_canonical_fragment({field: stored[field] for field in item.content})
            is_same_submitter = stored["submittedBy"]["organizationId"] == organization_id
            if is_same_submitter and to_canonical_json(content) == to_canonical_json(item.content):
                return int(stored["referenceVersion"])
        return None


def generate_salt() -> str:
    """Return 96 random bits for `SALT_FIELD`. A redaction replaces it, so that a reader cannot
    test a guess of the hidden text against `digest`.
    """
    # `secrets` would release the GIL for each record, while its transaction holds row locks.
    return base64.urlsafe_b64encode(ssl.RAND_bytes(12)).decode()


def compute_record_version(*, took_head: bool, is_head: bool) -> int:
    """Return a record's `resourceVersion`, derived so that only its pointer is ever updated."""
    return 2 if took_head and not is_head else 1


def extract_columns(document: dict[str, Any]) -> dict[str, Any]:
    """Return the columns that duplicate fields of `document`, for indexes and constraints."""
    actual = document["actualTimeRange"] or {}
    return {
        "id": document["id"],
        "reference_id": document["executionReferenceId"],
        "sequence": document["sequence"],
        "reference_version": document["referenceVersion"],
        "status": document["status"],
        "deduplication_key": document["deduplicationKey"],
        "submitted_at": document["submittedAt"],
        "submitted_by": document["submittedBy"]["organizationId"],
        "actual_start": actual.get("start"),
        "actual_end": actual.get("end"),
        "conflicting": document["conflicting"],
        "supersedes_id": document["supersedes"],
        "correction_reason": document["correctionReason"],
    }
