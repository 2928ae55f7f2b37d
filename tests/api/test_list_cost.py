"""The rows that an API list reads do not grow with the ledger, whichever partner owns them."""

from broker.core import feed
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


def test_no_list_scans_the_rows_that_it_excludes(billing, shipper, carrier, outsider):
    common = OutcomeFactory(status="completed")
    rare = OutcomeFactory(reference=ReferenceFactory(between=[outsider, carrier]))
    effect = EffectFactory(outcome="COMMITTED")
    feed.assign_all_positions()
    with disable_triggers() as cursor:
        clone_row(
            cursor,
            common,
            id=build_clone_id_sql(8),
            reference_id=build_clone_id_sql(9),
            deduplication_key="'done'",
        )
    seed_large_ledger(common, effect)
    queries = {
        "/execution-references": "limit=100 status=completed status=created externalRef=a:b "
        f"partnerRelationshipId={common.reference.relationship_id} "
        f"partnerRelationshipId={rare.reference.relationship_id} createdAfter=2020-01-01T00:00:00Z",
        "/execution-outcomes": "limit=100 status=completed status=disputed head=true head=false "
        f"executionReferenceId={rare.reference_id} deduplicationKey=copy-4000 externalRef=a:b "
        f"deduplicationKey=done deduplicationKey=done&executionReferenceId={rare.reference_id}",
        "/effects": f"limit=100 outcome=COMMITTED outcome=UNKNOWN action={CANCEL} action=refund "
        "reason=invalid-input reason=unresolved-effect externalRef=a:b "
        "submittedAfter=2025-01-01T00:00:00Z submittedBefore=2020-01-01T00:00:00Z",
    }
    urls = [f"{path}?{query}" for path, text in queries.items() for query in text.split()]

    def exceeds_budget(partner, url):
        with capture_queries() as statements:
            partner.get(url).raise_for_status()
        assert statements
        return any(exceeds_row_budget(*statement) for statement in statements)

    partners = shipper, carrier, outsider
    assert [(p.id, url) for p in partners for url in urls if exceeds_budget(p, url)] == []
    for partner, count in ((shipper, 100), (outsider, 0)):
        page = partner.get("/execution-outcomes", deduplicationKey="done").json()["items"]
        assert len(page) == count
