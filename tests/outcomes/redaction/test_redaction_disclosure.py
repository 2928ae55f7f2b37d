"""After a redaction nothing shows the text. New endpoints and pages fall under these tests."""

import base64
import html
import re

import pytest
from django.db import connection

from broker.core import feed
from broker.portal.site import portal
from outcomes.services.redactions import approve_redaction
from outcomes.services.references import add_note
from tests.portal.fixtures import get_object_url
from tests.support.evidence import assert_intact
from tests.support.machine import ROOT
from tests.support.openapi import get_json_body, list_operations
from tests.support.outcomes import build_correction
from tests.support.partner import get_error_summary
from tests.support.redactions import (
    DESCRIPTION_POINTER,
    NAME,
    build_deviations,
    contains_name,
    create_named_chain,
)
from tests.support.retention import COMPLIANCE_1, create_hold
from tests.support.staff import StaffClient
from tests.support.webhooks import deliver_due_events, register_webhook

JWS_PAYLOAD = re.compile(r"eyJ[\w-]+\.([\w-]+)\.[\w-]+")
FILTER_VALUES = [NAME, f"pod:{NAME}", f"consignee:{NAME}"]


@pytest.fixture
def chain(relationship, shipper, carrier):
    return create_named_chain(shipper)


def redact_chain(chain, partner):
    """Redact through a request whose reason, and one of whose pointers, hold the name too."""
    body = {"pointers": [DESCRIPTION_POINTER, f"/routeObservations/{NAME}"], "reason": NAME}
    path = f"/execution-outcomes/{chain.first['id']}/redactions"
    request, _ = (partner.post(path, body | extra) for extra in ({}, {"reason": f"For {NAME}."}))
    approve_redaction(request.json()["id"], actor=COMPLIANCE_1)
    feed.assign_all_positions()
    return path, body


def decode_tokens(text):
    """Return `text`, followed by the payload of each JWS in it, at any depth."""
    payloads = (base64.urlsafe_b64decode(f"{p}==").decode() for p in JWS_PAYLOAD.findall(text))
    return text + "".join(map(decode_tokens, payloads))


def iter_queries(operation, ids):
    """Yield an empty query, and one for each value that a parameter of `operation` may take."""
    yield {}
    for parameter in operation["parameters"]:
        schema = parameter["schema"].get("items", parameter["schema"])
        if parameter.get("in") == "query":
            values = schema.get("enum") or (ids if schema.get("format") == "uuid" else [])
            yield from ({parameter["name"]: value} for value in values)


def find_disclosing_operations(partner, chain, *, methods):
    ids = [str(chain.reference.id), chain.first["id"], chain.head["id"]]
    return {
        operation["operationId"]
        for method, path, operation in list_operations()
        if method in methods
        for url in {path.replace("{id}", id) for id in ids}
        for query in iter_queries(operation, ids)
        for example in [(get_json_body(operation) or {}).get("example")]
        if contains_name(
            decode_tokens(partner.http.request(method, url, params=query, json=example).text)
        )
    }


def find_matching_filters(partner):
    """Return (path, parameter) for each list filter that finds a row by the name."""
    return {
        (path, parameter["name"])
        for method, path, operation in list_operations()
        if method == "GET" and "{id}" not in path
        for parameter in operation["parameters"]
        if parameter.get("in") == "query" and parameter["schema"].get("type") == "string"
        for value in FILTER_VALUES
        if partner.get(path, **{parameter["name"]: value}).json().get("items")
    }


def read_stored_rows():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT t::text, xmin::text FROM execution_outcome t"
            " UNION ALL SELECT t::text, xmin::text FROM execution_reference t ORDER BY 1"
        )
        return cursor.fetchall()


def test_no_endpoint_shows_the_text_and_no_stored_row_changes(chain, shipper, carrier, receiver):
    endpoint = receiver()
    register_webhook(carrier, endpoint.url)
    feed.assign_all_positions()
    assert find_disclosing_operations(shipper, chain, methods={"GET"}) >= {
        *("get_outcome", "list_outcomes", "get_history", "get_evidence"),
        *("get_reference", "list_references", "list_events"),
    }
    assert len(find_matching_filters(shipper)) >= 2
    stored_rows = read_stored_rows()

    request_path, request_body = redact_chain(chain, carrier)

    assert read_stored_rows() == stored_rows
    assert_intact()
    assert find_matching_filters(shipper) == set()
    assert len(shipper.list("/execution-outcomes", externalRef="pod:P-88")) == 1
    assert len(shipper.list("/execution-references", externalRef="tms:L-7")) == 1
    replays = [
        shipper.post("/execution-references", chain.reference_body),
        carrier.post("/execution-references", chain.reference_body),
        shipper.submit(chain.submission),
        shipper.correct(chain.first["id"], chain.correction),
        shipper.post("/execution-outcomes/batch", {"items": [chain.submission]}),
        shipper.post("/execution-references/batch?dryRun=true", {"items": [chain.reference_body]}),
        carrier.post(request_path, request_body),
    ]
    conflict = carrier.submit(chain.submission)
    resent = shipper.correct(
        chain.head["id"], build_correction(**build_deviations(), routeObservations={NAME: 1})
    )
    assert [response.status_code for response in replays] == [200] * len(replays)
    assert get_error_summary(conflict)[:2] == (409, "idempotency-conflict")
    assert get_error_summary(resent) == (
        *(422, "sensitive-data"),
        *(DESCRIPTION_POINTER, "/routeObservations"),
    )
    assert not any(contains_name(decode_tokens(r.text)) for r in [*replays, conflict, resent])
    deliver_due_events()
    assert sorted((r.event["type"], r.event["subject"]) for r in endpoint.received) == [
        ("broker.execution-outcome.redacted.v1", chain.first["id"]),
        ("broker.execution-outcome.redacted.v1", chain.head["id"]),
        ("broker.execution-reference.redacted.v1", str(chain.reference.id)),
    ]
    assert not any(contains_name(request.body.decode()) for request in endpoint.received)
    assert find_disclosing_operations(shipper, chain, methods={"GET", "POST", "DELETE"}) == set()


def crawl_portal(member, start_urls):
    """Return the text of every page and export that links lead to from `start_urls`, by URL."""
    pages, pending = {}, set(start_urls)
    while pending:
        response = member.get(url := pending.pop())
        assert response.status_code in {200, 302}, url
        pages[url] = decode_tokens(response.getvalue().decode())
        links = map(html.unescape, re.findall(r'href="(/admin/[^"#]*)', pages[url]))
        pending |= {link for link in links if link not in pages}
    return pages


def test_no_portal_page_or_export_shows_the_text(chain, carrier):
    member, chain_url = StaffClient("root", superuser=True), get_object_url(chain.reference)
    report_url = f"/admin/reports/{chain.reference.id}/"
    lists = [f"/admin/{m._meta.app_label}/{m._meta.model_name}/" for m in portal.get_model_admins()]
    records_export = "/admin/outcomes/executionoutcome/export.csv"

    def count_search_matches():
        pages = (member.read("/admin/search/", q=value) for value in FILTER_VALUES)
        return sum('href="/admin/outcomes/executionreference/0' in p or "#1 of" in p for p in pages)

    add_note(chain.reference.id, f"{NAME} called.", seen_sequence=0, by=COMPLIANCE_1)
    create_hold("reference", str(chain.reference.id), reason=f"A claim by {NAME}.")
    assert count_search_matches() == len(FILTER_VALUES)
    for url in (chain_url, report_url, records_export):
        assert contains_name(member.get(url).getvalue().decode()), url

    redact_chain(chain, carrier)

    exports = [f"{url}export.csv" for url in lists]
    pages = crawl_portal(member, ["/admin/", report_url, *lists, *exports])
    assert [url for url, text in pages.items() if contains_name(text)] == []
    assert sum(bool(re.fullmatch(r".*/redaction/[^/]{36}/", url)) for url in pages) == 2
    assert f"<code>{DESCRIPTION_POINTER}</code>" in pages[chain_url]
    assert f"<code>{DESCRIPTION_POINTER}</code>" in pages[report_url]
    assert "Intact" in pages[chain_url]
    assert not [url for url, text in pages.items() if "Does not match" in text]
    assert count_search_matches() == 0
    bundle = decode_tokens(member.post(f"{chain_url}do/bundle/").text)
    assert "[redacted]" in bundle
    assert not contains_name(bundle)
    record_url = get_object_url(chain.reference.outcomes.earliest("id"))
    assert f"{NAME} called." in member.post(f"{record_url}do/reveal/", {"reason": "Audit."}).text
    assert_intact()


def test_only_reviewed_modules_read_the_text_columns_in_raw_sql():
    """The ORM applies redactions by itself. Raw SQL must use `outcomes.visibility`."""
    table = re.compile(r"(FROM|JOIN)\s+execution_(outcome|reference)\b")
    column = re.compile(
        r"\b(document|correction_reason|external_refs|search_terms)\b|\*\s+FROM\s+execution_"
    )
    sources = (
        path
        for package in ("broker", "outcomes", "reconciliation")
        for pattern in ("*.py", "*.sql")
        for path in (ROOT / package).rglob(pattern)
        if "migrations" not in path.parts
    )

    readers = {
        str(path.relative_to(ROOT))
        for path in sources
        if table.search(text := path.read_text()) and column.search(text)
    }

    assert readers <= {
        # These apply redactions.
        "outcomes/selectors.py",
        "outcomes/services/append.py",
        "outcomes/services/append_read.sql",
        "outcomes/services/evidence.py",
        "outcomes/services/references.py",
        # These verify or compare the stored text, and serve none of it.
        "outcomes/integrity.py",
        "outcomes/redaction_integrity.py",
        "outcomes/redaction_selectors.py",
        "outcomes/models.py",  # Its constraint triggers read only ids and numbers.
    }
