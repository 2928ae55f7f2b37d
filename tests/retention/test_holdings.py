"""What we hold by organization: its figures, the rows behind them, and their query cost."""

import html
import re
from datetime import timedelta

from django.db import connection

from broker.core import feed
from broker.core.services.partners import add_relationship
from broker.retention import retention_scan
from broker.retention.admin.retained import RetainedListView
from tests.portal.fixtures import get_object_url
from tests.retention.fixtures import create_retention_fixtures
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.database import disable_triggers
from tests.support.effects import ADMINISTRATOR, CANCEL, EffectFactory
from tests.support.keyboard import activate_by_keyboard
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.query_cost import (
    build_clone_id_sql,
    capture_queries,
    clone_row,
    exceeds_row_budget,
    seed_large_ledger,
)
from tests.support.redactions import redact_record
from tests.support.retention import (
    EXPIRED_TIMESTAMP,
    create_expired_chain,
    create_hold,
    dispose_of_targets,
    erase_subject,
    lift_test_hold,
)

ORGANIZATIONS_URL = "/admin/compliance/holdings/organizations/"
DETAILS_URL = f"{ORGANIZATIONS_URL}details/"
CHAINS_URL = "/admin/compliance/holdings/chains/"
EFFECTS_URL = "/admin/compliance/holdings/effects/"
COUNT_LABELS = ["Chains", "Records", "Effects in chains", "Effects with no reference"]

# It shares no function, cached count or summary with the product.
EXPECTED_FIGURES_SQL = """
    WITH unit AS (
        SELECT unnest(participant_ids) AS organization, relationship_id::text AS scope, 1 AS chains,
               (SELECT count(*) FROM execution_outcome WHERE reference_id = r.id) AS records,
               (SELECT count(*) FROM effect WHERE reference_id = r.id) AS linked, 0 AS unlinked,
               (coalesce(last_recorded_at, r.created_at) AT TIME ZONE 'UTC') + (
                   SELECT period::interval FROM retention_policy
                   JOIN partner_relationship p ON ref = retention_policy_id
                   WHERE p.id = relationship_id) AS until
        FROM execution_reference r
        UNION ALL
        SELECT organization_id, action, 0, 0, 0, 1,
               (last_recorded_at AT TIME ZONE 'UTC') + retention::interval
        FROM effect WHERE reference_id IS NULL)
    SELECT organization, scope, sum(chains), sum(records), sum(linked), sum(unlinked),
           count(*) - count(until), date_trunc('second', min(until)),
           date_trunc('second', max(until))
    FROM unit GROUP BY GROUPING SETS ((organization), (organization, scope))
"""


def read_figures(row):
    labels = [
        *COUNT_LABELS,
        "Kept with no end",
        "First period ends (UTC)",
        "Last period ends (UTC)",
    ]
    return [row[label] for label in labels]


def test_figures_equal_sql_counts_and_link_to_their_rows(
    relationship, outsider, compliance, monkeypatch
):
    assert compliance.export(ORGANIZATIONS_URL) == [], "zeros before the first scan would be false"
    create_retention_fixtures(relationship)
    members = ["shipper", "carrier", "outsider"]
    shared = add_relationship("shared", organization_ids=members, retention="P2Y", by=ADMINISTRATOR)
    for participants in (members, members[:2], members[::2]):
        chain = create_expired_chain(shared, between=participants)
        EffectFactory(reference=chain)
    EffectFactory(organization_id="carrier", action="refund", retention="P2Y")
    EffectFactory(organization_id="carrier")
    monkeypatch.setattr(retention_scan, "SCAN_BATCH_SIZE", 4)
    retention_scan.run_scan()
    with connection.cursor() as cursor:
        cursor.execute(EXPECTED_FIGURES_SQL)
        expected = {
            (organization, scope): ["" if value is None else str(value) for value in figures]
            for organization, scope, *figures in cursor.fetchall()
        }

    rows = [*compliance.export(ORGANIZATIONS_URL), *compliance.export(DETAILS_URL)]

    figures = {
        (row["Organization"], row.get("Relationship or action")): read_figures(row) for row in rows
    }
    assert figures == expected
    assert expected["outsider", None][:4] == ["2", "4", "2", "0"]
    assert expected["carrier", None][3] == "2"
    for url in (ORGANIZATIONS_URL, DETAILS_URL):
        pattern = r'data-label="([^"]+)"><div><a href="([^"?]+)\?([^"]+)">(\d+)<'
        links = re.findall(pattern, compliance.read(url))
        assert {label for label, *_ in links} == set(COUNT_LABELS)
        for label, path, query, figure in links:
            parameters = dict(pair.split("=") for pair in html.unescape(query).split("&"))
            listed = compliance.export(path, **parameters)
            column = {"Records": "Records", "Effects in chains": "Effects"}.get(label)
            assert sum(int(row[column]) if column else 1 for row in listed) == int(figure)


def test_bad_filters_name_their_cause(relationship, compliance):
    create_expired_chain(relationship)

    for url in (CHAINS_URL, EFFECTS_URL):
        assert "Choose an organization" in compliance.read(url)
        assert "No organization is called x." in compliance.read(url, organization="x")
        assert "Enter a valid UUID" in compliance.read(url, hold="x")
        assert "No hold has this id." in compliance.read(url, hold="0" * 32)
    assert len(compliance.export(CHAINS_URL, organization=" Shipper ", scope="HAULAGE")) == 1


def test_erased_redacted_and_disposed_text_is_on_no_page(relationship, compliance):
    def create_chain(name):
        refs = [{"namespace": "tms", "id": name}]
        chain = ReferenceFactory(
            relationship=relationship, external_refs=refs, at=EXPIRED_TIMESTAMP
        )
        OutcomeFactory(reference=chain, externalExecutionRefs=refs, at=EXPIRED_TIMESTAMP)
        return chain

    redacted, disposed, _ = map(create_chain, ["Redacted-Name", "Disposed-Name", "Kept-Name"])
    erased = EffectFactory(outcome="COMMITTED", subscription="erased-name")
    holds = [
        create_hold("reference", disposed.id, "About Disposed-Name."),
        create_hold("subject", erased.subject_id, "About erased-name."),
    ]
    for hold in holds:
        lift_test_hold(hold)
    retention_scan.run_scan()
    redact_record(redacted.outcomes.get().id, "/externalExecutionRefs/0/id")
    dispose_of_targets(disposed)
    erase_subject(erased)
    targets = {"reference": redacted.id, "subject": erased.subject_id, "organization": "shipper"}
    holds += [create_hold(kind, target) for kind, target in targets.items()]

    texts = [compliance.read(get_object_url(hold)) for hold in holds]
    for url in (ORGANIZATIONS_URL, CHAINS_URL, EFFECTS_URL, "/admin/compliance/blocked/"):
        query = {"organization": "shipper"}
        texts += [compliance.read(url, **query), str(compliance.export(url, **query))]

    names = re.findall("(?:redacted|disposed|erased|kept)-name", " ".join(texts).lower())
    assert set(names) == {"kept-name"}


def test_query_cost_does_not_grow_with_the_ledger(relationship, outsider, compliance):
    outcome = OutcomeFactory(status="completed")
    linked = EffectFactory(outcome="COMMITTED", reference=outcome.reference)
    unlinked = EffectFactory(outcome="COMMITTED", organization_id="carrier")
    retention_scan.run_scan()
    holds = [
        create_hold("relationship", outcome.reference.relationship_id),
        create_hold("relationship", relationship.id),
        create_hold("subject", linked.subject_id),
        *(create_hold("organization", name) for name in ("shipper", "carrier", "outsider")),
    ]
    feed.assign_all_positions()
    seed_large_ledger(outcome, linked)
    with disable_triggers() as cursor:
        keys = {"deduplication_key": "'unlinked-' || n", "subject_id": "'unlinked-' || n"}
        clone_row(cursor, unlinked, id=build_clone_id_sql(9), serial=build_clone_id_sql(9), **keys)
        cursor.execute("ANALYZE effect")
    queries = [f"organization={name}" for name in ("shipper", "carrier", "outsider")]
    queries += [f"organization=shipper&scope={scope}" for scope in (relationship.id, CANCEL)]
    urls = [ORGANIZATIONS_URL, DETAILS_URL, *map(get_object_url, holds)]
    urls += [f"{url}?{query}" for url in (CHAINS_URL, EFFECTS_URL) for query in queries]
    for url in (f"{CHAINS_URL}?hold={holds[0].id}", f"{EFFECTS_URL}?hold={holds[4].id}"):
        page = compliance.get(url).context["page"]
        assert len(page.rows) == RetainedListView.list_per_page
        urls += [url, url.partition("?")[0] + page.next]

    for url in urls:
        with capture_queries() as statements:
            compliance.read(url)
        assert not [sql for sql, params in statements if exceeds_row_budget(sql, params)], url
        assert len(statements) < 35, url


def test_what_do_we_hold_for_a_partner_by_keyboard(relationship, compliance, new_page):
    create_expired_chain(relationship)
    options = {"outcome": "COMMITTED", "age": timedelta(days=400), "retention": "P1Y"}
    EffectFactory(organization_id="carrier", subscription="sub-381", **options)
    retention_scan.run_scan()
    page = new_page(compliance, viewport=PHONE_VIEWPORT, color_scheme="dark")
    page.goto("/admin/compliance/holdings/")

    activate_by_keyboard(page.get_by_role("link", name="By organization"))
    assert_accessible(page)
    activate_by_keyboard(page.get_by_role("rowheader", name="carrier").get_by_role("link"))
    assert_accessible(page)
    row = page.get_by_role("row", name=CANCEL)
    assert "1 year" in row.inner_text()
    activate_by_keyboard(row.get_by_role("link", name="1", exact=True))

    assert "Period ended" in page.get_by_role("row", name="subscription:sub-381").inner_text()
    assert_accessible(page)
