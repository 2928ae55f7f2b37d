"""The URLs of a ledger's history pages, under names that do not depend on the ledger's size."""

from itertools import batched
from urllib.parse import urlencode

from broker.core import audit, export_log
from broker.core.models import AuditEntry, ExportChunk
from broker.portal.display import get_detail_url, get_list_url
from broker.portal.pagination import CHUNK_ROW_COUNT
from outcomes.models import ExecutionReference
from tests.bench.worker_tasks.calls import SETUP_ACTOR
from tests.bench.worker_tasks.pages import STAFF, _find_long_chains, _Samples


def record_full_export():
    """Record one export of every reference, so that the table of exported ids has its full size."""
    if ExportChunk.objects.filter(entry__actor=str(SETUP_ACTOR)).exists():
        return
    entry = audit.record_entry(SETUP_ACTOR, export_log.EXPORT_AUDIT_ACTION, "list", "references")
    ids = list(ExecutionReference.objects.values_list("id", flat=True))
    for chunk in batched(ids, CHUNK_ROW_COUNT, strict=False):
        export_log.record_chunk(entry.id, chunk)


def list_history_pages():
    """Return {name: URL}."""
    record_full_export()
    samples = _Samples()
    chain, history = samples.reference, f"/admin/history/chain/{samples.reference.id}/"
    urls = {
        "a chain's page, with its history": get_detail_url(ExecutionReference, chain.id),
        "a chain's history": history,
        "its views": f"{history}?category=views",
        "a period of it": f"{history}?{urlencode({'until': samples.halfway})}",
        "a record's history": f"/admin/history/record/{samples.outcome.id}/",
        "an effect's history": f"/admin/history/effect/{samples.effect.id}/",
        "the export of a history": f"{history}export.csv?category=changes",
    }
    for name, long_chain in _find_long_chains().items():
        urls[f"the history of {name}"] = f"/admin/history/chain/{long_chain.id}/"
    filters = {
        "a chain's name": {"target": samples.order},
        "a subject": {"target": samples.subject},
        "a shortened id": {"target": f"…{str(chain.id)[-8:]}"},
        "a member": {"actor": STAFF, "action": "outcome.view"},
    }
    return urls | {
        f"the audit log, by {name}": get_list_url(AuditEntry, **query)
        for name, query in filters.items()
    }
