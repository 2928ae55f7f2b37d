"""Valid ids open their pages, and an empty time range is a validation error."""

import pytest
from playwright.sync_api import expect

from broker.core.services.partners import add_organization, add_relationship
from broker.retention.services.policies import add_policy
from tests.portal.fixtures import get_object_url
from tests.retention.fixtures import create_retention_fixtures
from tests.support.partner import SETUP_ACTOR


def test_search_for_a_compliance_records_id_opens_its_page(
    relationship, compliance, new_page, portal_url
):
    fixtures = create_retention_fixtures(relationship)
    page = new_page(compliance)

    for record in (fixtures.hold, fixtures.proposal, fixtures.certificate, fixtures.erasure):
        response = page.goto(f"/admin/search/?q={record.id}")
        assert (response.status, page.url) == (200, portal_url + get_object_url(record))


def test_organization_with_the_id_add_opens_after_it_is_added(administrator, new_page):
    page = new_page(administrator)
    page.goto("/admin/do/add-organization/")
    page.get_by_label("Name").fill("Addison Freight")
    page.get_by_label("Id", exact=True).fill("add")

    page.get_by_role("button", name="Add an organization").click()

    expect(page.get_by_role("heading", level=1)).to_have_text("Addison Freight")


@pytest.mark.parametrize("record_id", ["add", "do", "export.csv", "change", "delete"])
def test_id_that_is_a_route_segment_opens_its_page_and_forms(administrator, record_id):
    records_by_action = {
        "rename": add_organization(record_id, by=SETUP_ACTOR),
        "change": add_relationship(record_id, organization_ids=[record_id], by=SETUP_ACTOR),
        "lengthen": add_policy(record_id, "P1Y", actor=SETUP_ACTOR),
    }

    for action, record in records_by_action.items():
        assert administrator.get(get_object_url(record)).context["record"] == record
        assert administrator.get_version_field(f"{get_object_url(record)}do/{action}/")


def test_from_later_than_until_is_an_error(compliance, new_page):
    page = new_page(compliance)
    page.goto("/admin/core/auditentry/?since=2026-03-02T10:00:00&until=2026-03-01T10:00:00")

    expect(page.get_by_role("alert")).to_contain_text("Until: It is earlier than From.")
    expect(page.get_by_label("From")).to_have_value("2026-03-02T10:00")
    assert compliance.get(page.url.replace("/?", "/export.csv?")).status_code == 400
