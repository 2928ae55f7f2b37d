from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import transaction

from broker.core import access_fence, db
from broker.core.actors import Actor
from broker.core.canonical import to_canonical_fragment, to_canonical_json
from broker.core.crypto import compute_hmac
from broker.core.ids import generate_id
from broker.core.models import AuditEntry, AuditReason

_REASON_OMITTED = "reasonOmitted"

_collectors: ContextVar[tuple[list[AuditEntry], ...]] = ContextVar("audit_collectors", default=())


@contextmanager
def collect_entries() -> Iterator[list[AuditEntry]]:
    """Yield a list that receives each entry that this thread writes inside the block."""
    entries: list[AuditEntry] = []
    with _collectors.set((*_collectors.get(), entries)):
        yield entries


def is_erased(target_type: str, target_id: object) -> bool:
    """Return whether the target is an erased effect, or an erased subject with no newer effect."""
    return bool(_find_erased_ids(target_type, [str(target_id)]))


def _find_erased_ids(target_type: str, target_ids: Iterable[str]) -> set[str]:
    if target_type not in {"effect", "subject"}:
        return set()
    query = "SELECT id FROM json_array_elements_text(%s) id WHERE broker_is_erased(%s, id)"
    return {
        id for (id,) in db.execute_sql(query, [db.to_json_parameter([*target_ids]), target_type])
    }


def is_reason_omitted(entry: AuditEntry) -> bool:
    """Return whether `entry` was given a reason after its target had been erased."""
    return f'"{_REASON_OMITTED}":true' in entry.details


def record_entry(
    actor: Actor,
    action: str,
    target_type: str,
    target_id: object,
    *,
    reason: str = "",
    **details: object,
) -> AuditEntry:
    """Append an entry to the audit log, and return it.

    `details` can never be erased, so they must hold no partner's or person's text. If the target
    is erased, `reason` is omitted and `details` record that. The caller must hold a lock that
    erasure acquires: the target's row lock, or the retention lock. Raises `Problem` if `actor`
    is a client of an offboarded organization, which rolls back the audited change.
    """
    return record_entries(actor, action, target_type, {str(target_id): details}, reason=reason)[0]


def record_entries(
    actor: Actor,
    action: str,
    target_type: str,
    details_by_target_id: Mapping[str, Mapping[str, object]],
    *,
    reason: str = "",
) -> list[AuditEntry]:
    """Do what `record_entry` does for several targets, in the same number of statements."""
    with transaction.atomic(savepoint=False):
        erased_ids = _find_erased_ids(target_type, details_by_target_id) if reason else set()
        if actor.kind == "client":
            at = access_fence.check_access_and_get_time(actor.name.partition("/")[0])
        else:
            at = db.get_database_time()
        reason_hash = compute_reason_hash(reason) if reason else ""
        entries = [
            AuditEntry(
                id=generate_id(at),
                at=at,
                actor=str(actor),
                action=action,
                target_type=target_type,
                target_id=target_id,
                details=_serialize_details(details, is_reason_omitted=target_id in erased_ids),
                reason_hash="" if target_id in erased_ids else reason_hash,
            )
            for target_id, details in details_by_target_id.items()
        ]
        db.insert_rows(entries)
        if reasons := [AuditReason(entry=e, text=reason) for e in entries if e.reason_hash]:
            db.insert_rows(reasons)
    for collected in _collectors.get():
        collected.extend(entries)
    return entries


def _serialize_details(details: Mapping[str, object], *, is_reason_omitted: bool) -> str:
    omission = {_REASON_OMITTED: True} if is_reason_omitted else {}
    return to_canonical_json(to_canonical_fragment({**details, **omission}))


def compute_reason_hash(reason: str) -> str:
    """Return the HMAC of `reason`, which its entry keeps after the text is erased."""
    return compute_hmac("audit-reason", reason)
