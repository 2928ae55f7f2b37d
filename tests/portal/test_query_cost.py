"""No page's query cost grows with the ledger, measured in rows that PostgreSQL visits."""

from broker.core.models import Event
from reconciliation.support.services import assign_effect
from tests.portal.fixtures import create_portal_fixtures, get_object_url, list_page_urls
from tests.support.database import disable_triggers
from tests.support.effects import CANCEL, EffectFactory
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.query_cost import (
    build_clone_id_sql,
    capture_queries,
    clone_row,
    exceeds_row_budget,
    seed_large_ledger,
)
from tests.support.staff import StaffClient

LONG_CHAIN_LENGTH = 500


def list_filtered_urls(fixtures):
    early = "2024-06-10T00:00"
    queries = {
        "outcomes/executionreference": "status=linked status=cancelled status=completed "
        f"partner=carrier partner=outsider status=created&partner=shipper until={early}",
        "outcomes/executionoutcome": "status=disputed status=completed partner=outsider "
        f"status=planned&partner=carrier reference={fixtures.reference.id} since={early}",
        "reconciliation/effect": "outcome=DISPROVED outcome=COMMITTED outcome=ever-unknown "
        f"action=refund partner=carrier partner=shipper outcome=UNKNOWN&action={CANCEL}",
        "reconciliation/result": f"effect={fixtures.unknown.id} until={early}",
        "core/event": f"about={fixtures.reference.id} after=2000",
        "core/auditentry": f"actor=support-2 action=effect.note target={fixtures.unknown.id} "
        f"target=ship-2044 target=sub-381 target={str(fixtures.unknown.id)[-8:]} actor=shipper",
        "queues/unknown": f"action={CANCEL} reason=process-lost partner=shipper age=overdue "
        "age=week assignee=mine assignee=nobody assignee=staff:support-2",
        "queues/assigned": "assignee=mine assignee=staff:support-2 state=open state=settled "
        "assignee=staff:support-2&state=open assignee=mine&state=settled",
        "queues/follow-up": f"action={CANCEL} outcome=DISPROVED partner=shipper assignee=mine",
        "queues/disputed": "partner=carrier",
        "search": f"q=SUB-1 q=ship-2044 q=delivered q={fixtures.head.id} "
        f"q={fixtures.unknown.id} q=x.",
    }
    return [f"/admin/{path}/?{query}" for path in queries for query in queries[path].split()]


def test_no_page_scans_counts_or_adds_queries_as_the_ledger_grows(billing, outsider):
    member = StaffClient("root", superuser=True)
    finished = OutcomeFactory(status="completed"), EffectFactory(outcome="COMMITTED")
    fixtures = create_portal_fixtures(billing)
    assign_effect(finished[1].id, member.user, actor=member.actor)
    long_chain = ReferenceFactory()
    last = OutcomeFactory(reference=long_chain)
    for _ in range(20):
        last = OutcomeFactory(corrects=last)
    urls = [
        *list_page_urls(fixtures).values(),
        *list_filtered_urls(fixtures),
        get_object_url(long_chain),
    ]

    def capture_page_queries(url):
        with capture_queries() as queries:
            member.read(url)
        is_first_view = any("INSERT INTO audit_entry" in str(sql) for sql, _ in queries)
        return capture_page_queries(url) if is_first_view else queries

    small = {url: capture_page_queries(url) for url in urls}
    with disable_triggers() as cursor:
        unique = {
            "deduplication_key": "'long-' || n",
            "sequence": "n + 100",
            "id": build_clone_id_sql(8),
        }
        clone_row(cursor, long_chain.outcomes.get(sequence=1), LONG_CHAIN_LENGTH, **unique)
        early = {"position": "n + 400", "owner_id": f"'{long_chain.id}'"}
        clone_row(cursor, Event.objects.first(), LONG_CHAIN_LENGTH, **early)
    seed_large_ledger(*finished)
    large = {url: capture_page_queries(url) for url in urls}

    assert [url for url in urls for query in large[url] if exceeds_row_budget(*query)] == []
    # An empty list ran no prefetch queries.
    assert [url for url in urls if len(large[url]) != len(small[url]) and "until=" not in url] == []
    assert min(map(len, large.values())) > 0
