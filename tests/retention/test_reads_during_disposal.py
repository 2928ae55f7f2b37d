"""Reads that span several statements, when a disposal commits after the first of them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import psycopg
import pytest
from django.db import connection

from broker.core import feed
from broker.retention.models import Certificate
from broker.retention.services.disposal import dispose_of_approved
from broker.search.services import index_all_rows
from tests.portal.fixtures import get_object_url
from tests.support.effects import EffectFactory
from tests.support.retention import (
    EXPIRED_TIMESTAMP,
    create_approved_disposal,
    create_expired_chain,
)


def run_disposal():
    try:
        dispose_of_approved()
    finally:
        connection.close()


@contextmanager
def dispose_after_statement(sql_fragment):
    """Commit the approved disposals, on another connection, after the first matching statement."""
    execute, matches = psycopg.Cursor.execute, []

    def execute_and_dispose(cursor, sql, *args, **kwargs):
        result = execute(cursor, sql, *args, **kwargs)
        if not matches and sql_fragment in str(sql):
            matches.append(sql)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(run_disposal).result()
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(psycopg.Cursor, "execute", execute_and_dispose)
        yield
    assert matches
    assert Certificate.objects.exists()


def create_old_effect(index=0):
    return EffectFactory(outcome="COMMITTED", age=timedelta(days=900 - index), retention="P1Y")


def create_chains(relationship, count):
    return [
        create_expired_chain(relationship, at=EXPIRED_TIMESTAMP + timedelta(days=index))
        for index in range(count)
    ]


def read_all_pages(partner, path, *, limit):
    ids, query = [], f"limit={limit}"
    for _ in range(10):
        page = partner.get(f"{path}?{query}").json()
        ids += [item["id"] for item in page["items"]]
        if page["next"] is None:
            return ids
        query = f"limit={limit}&after={page['next']}"
    raise AssertionError(f"{path} has no last page")


@pytest.mark.parametrize("disposed_indexes", [{0}, {2}, {0, 1, 2}])
def test_reference_list_continues_past_disposed_rows(shipper, relationship, disposed_indexes):
    chains = create_chains(relationship, 5)
    create_approved_disposal(*(chains[index] for index in disposed_indexes))

    with dispose_after_statement("LATERAL"):
        ids = read_all_pages(shipper, "/execution-references", limit=2)

    assert ids == [str(chains[index].id) for index in range(5) if index not in disposed_indexes]


def test_outcome_list_continues_past_disposed_rows(shipper, relationship):
    disposed, kept = create_chains(relationship, 2)
    create_approved_disposal(disposed)

    with dispose_after_statement("LATERAL"):
        ids = read_all_pages(shipper, "/execution-outcomes", limit=2)

    assert ids == [str(record.id) for record in kept.outcomes.order_by("id")]


@pytest.mark.parametrize("disposed_count", [1, 3])
def test_effect_list_continues_past_disposed_rows(shipper, disposed_count):
    effects = [create_old_effect(index) for index in range(5)]
    create_approved_disposal(*effects[:disposed_count])

    with dispose_after_statement('FROM "effect"'):
        ids = read_all_pages(shipper, "/effects", limit=2)

    assert ids == [str(effect.id) for effect in effects[disposed_count:]]


def test_effect_read_is_consistent_and_never_in_flight(shipper):
    effect = create_old_effect()
    create_approved_disposal(effect)

    with dispose_after_statement("effect_details"):
        during = shipper.get(f"/effects/{effect.id}").json()

    assert (during["outcome"], during["inFlight"]) == ("COMMITTED", False)
    assert shipper.get(f"/effects/{effect.id}").status_code == 410


def test_feed_cursor_stays_valid_after_disposal(shipper, relationship):
    create_approved_disposal(*create_chains(relationship, 2))
    feed.assign_all_positions()
    events = shipper.get("/events").json()["items"]
    cursor = shipper.get("/events?limit=1").json()["next"]

    with dispose_after_statement("FROM event"):
        page = shipper.get(f"/events?after={cursor}").json()

    assert page["items"][: len(events) - 1] == events[1:]


def test_filtered_portal_list_keeps_its_next_page(support, relationship, monkeypatch):
    monkeypatch.setattr("outcomes.admin.references.ReferenceAdmin.list_per_page", 2)
    create_approved_disposal(create_chains(relationship, 4)[-1])

    with dispose_after_statement("unnest"):
        response = support.get("/admin/outcomes/executionreference/", {"partner": "shipper"})

    assert response.context["page"].next


@pytest.mark.parametrize(
    ("url", "table"),
    [
        ("/admin/reconciliation/effect/", "effect"),
        ("/admin/reconciliation/effect/export.csv", "effect"),
        ("/admin/reconciliation/result/", "effect_result"),
        ("/admin/reconciliation/recoveryrecord/export.csv", "effect_recovery_record"),
        ("/admin/reconciliation/effect/{effect.id}/", "effect"),
    ],
)
def test_portal_shows_an_effect_as_it_was_before_its_disposal(support, url, table):
    effect = create_old_effect()
    subject = effect.details.subject
    create_approved_disposal(effect)

    with dispose_after_statement(f'FROM "{table}"'):
        content = support.get(url.format(effect=effect)).getvalue().decode()

    assert subject in content
    assert "erased)" not in content


def test_search_results_are_not_labelled_erased(support):
    effects = [
        EffectFactory(outcome="COMMITTED", age=age, retention="P1Y", subscription="sub-381")
        for age in (timedelta(days=900), timedelta(days=899))
    ]
    create_approved_disposal(*effects)
    index_all_rows()

    with dispose_after_statement('FROM "effect"'):
        hits = support.get("/admin/search/", {"q": "made-"}).context["hits"]

    assert [hit.title for hit in hits] == ["subscription:sub-381"] * 2


def test_chain_page_does_not_report_a_disposal_as_tampering(support, relationship):
    chain = create_expired_chain(relationship)
    create_approved_disposal(chain)

    with dispose_after_statement('FROM "execution_reference"'):
        html = support.read(get_object_url(chain))

    assert "Intact" in html
    assert "altered or removed" not in html
