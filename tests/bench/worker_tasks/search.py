"""The URLs of searches and of a subject's page, under keys that do not depend on the ledger."""

import json

from broker.core.db.advisory_locks import LockKey
from broker.portal.discovery import load_admin_modules
from broker.portal.display import get_page_url
from broker.search.services import index_all_rows
from reconciliation.admin.formatting import get_subject_url
from reconciliation.models import Effect
from tests.bench import payloads


def fill_index():
    index_all_rows()


def get_lock_key():
    """Return the advisory lock that stops the indexer while another session holds it."""
    return LockKey.SEARCH_INDEX.value


def list_search_urls():
    """Return {name: URL} for the first shipment, which all ledgers share."""
    load_admin_modules()
    effect = Effect.objects.filter(organization_id=payloads.SHIPPER).earliest("serial")
    [order] = json.loads(effect.reference.external_refs)
    subject = effect.details.subject
    texts = {
        "a whole subject": subject,
        "part of a subject": subject[-12:-2].upper(),
        "part of a key": effect.reference.deduplication_key[3:13],
        "a long part of an external reference": f"order {order['id'][:-1]}",
        "three digits": "381",
        "a part of every subject": subject[:5],
        "a part of a fifth of all records": "shipment",
        "nothing": "no such thing",
    }
    urls = {f"search: {name}": get_page_url("search", q=text) for name, text in texts.items()}
    return urls | {"a subject's page": get_subject_url(effect)}
