"""Configuration ids are unique case-insensitively, and a zero period needs confirmation."""

import io

import pytest
from django.core.management import call_command
from django.db import IntegrityError, connection
from django.db.migrations.loader import MigrationLoader
from playwright.sync_api import expect

from broker.core.models import Organization, PartnerRelationship, RetentionPolicy
from broker.core.problems import Problem
from broker.core.services.partners import add_organization, add_relationship
from broker.retention.services.policies import add_policy
from tests.portal.fixtures import get_object_url
from tests.support.browser import assert_accessible
from tests.support.partner import SETUP_ACTOR, get_error_summary
from tests.support.races import run_concurrently

CASE_ERROR = "in another letter case"
ZERO_WARNING = "A period of zero"


def run_add_relationship(*arguments):
    """Return what the command wrote to stdout and stderr."""
    output = io.StringIO()
    call_command("add_relationship", *arguments, stdout=output, stderr=output)
    return output.getvalue()


def test_policy_name_that_differs_only_in_case_is_rejected(administrator, new_page):
    add_policy("freight", "P7Y", actor=SETUP_ACTOR)
    page = new_page(administrator)
    page.goto("/admin/do/add-policy/")
    page.get_by_label("Name").fill("Freight")
    page.get_by_label("Period").fill("P1Y")

    page.get_by_role("button", name="Add a policy").click()

    expect(page.get_by_role("alert")).to_contain_text(CASE_ERROR)
    expect(page.get_by_label("Period")).to_have_value("P1Y")


def test_relationship_id_that_differs_only_in_case_is_rejected(relationship, administrator):
    form = {"id": "HAULAGE", "organizations": "shipper", "completion": "head"}

    assert CASE_ERROR in administrator.submit("/admin/do/add-relationship/", **form)
    with pytest.raises(Problem, match=CASE_ERROR):
        run_add_relationship("Haulage", "--organizations", "shipper")
    assert PartnerRelationship.objects.count() == 1


@pytest.mark.parametrize("model", [RetentionPolicy, PartnerRelationship])
def test_database_rejects_ids_that_differ_only_in_case(db, model):
    model.objects.create(pk="north")

    with pytest.raises(IntegrityError, match="letter case"):
        model.objects.create(pk="North")


def test_one_of_two_simultaneous_additions_is_rejected_with_its_cause(db):
    def try_add_policy(name):
        try:
            return add_policy(name, "P1Y", actor=SETUP_ACTOR).ref
        except Problem as problem:
            return str(problem)

    results = run_concurrently(
        lambda: try_add_policy("north"),
        lambda: try_add_policy("North"),
        blocked_on="SELECT pg_advisory_xact_lock(hashtext('retention_policy'), hashtext('north'))",
    )

    assert results[0] == "north"
    assert CASE_ERROR in results[1]


def test_existing_rows_that_differ_only_in_case_migrate_and_stay_usable(shipper, administrator):
    loader = MigrationLoader(connection)
    migration = loader.get_migration("core", "0007_ids_differ_beyond_case")
    state = loader.project_state(("core", migration.name), at_end=False)
    with connection.schema_editor() as editor:
        migration.unapply(state, editor)
        for name, period in {"north": "P1Y", "North": "P2Y"}.items():
            RetentionPolicy.objects.create(ref=name, period=period)
            PartnerRelationship.objects.create(id=name)
        connection.check_constraints()
        migration.apply(state, editor)

    relationship = add_relationship(
        "route", organization_ids=["shipper"], retention="north", by=SETUP_ACTOR
    )
    assert relationship.retention_policy.period == "P1Y"
    url = f"{get_object_url(relationship)}do/retention/"
    assert "Saved." in administrator.submit(url, policy="North", reason="Longer.")
    url = get_object_url(RetentionPolicy(ref="North"))
    assert "Saved." in administrator.submit(f"{url}do/lengthen/", period="P3Y", reason="Longer.")
    with pytest.raises(Problem, match="Several policies"):
        run_add_relationship("other", "--organizations", "shipper", "--retention", "NORTH")


@pytest.mark.parametrize(("policy_ref", "argument"), [("freight", "FREIGHT"), ("p7y", "P7Y")])
def test_command_finds_organizations_and_policies_in_any_case(db, policy_ref, argument):
    add_organization("acme", by=SETUP_ACTOR)
    add_policy(policy_ref, "P7Y", actor=SETUP_ACTOR)

    output = run_add_relationship("route", "--organizations", "ACME", "--retention", argument)

    relationship = PartnerRelationship.objects.get()
    assert relationship.retention_policy_id == policy_ref
    assert list(relationship.organizations.all()) == [Organization.objects.get()]
    assert "ACME" not in output


def test_zero_period_is_saved_only_after_a_warning(administrator, new_page):
    page = new_page(administrator)
    page.goto("/admin/do/add-policy/")
    page.get_by_label("Name").fill("scratch")
    page.get_by_label("Period").fill("P0D")

    page.get_by_role("button", name="Add a policy").click()

    expect(page.get_by_role("alert")).to_contain_text(ZERO_WARNING)
    assert not RetentionPolicy.objects.exists()
    assert_accessible(page)
    page.get_by_label("Use a period of zero anyway").check()
    page.get_by_role("button", name="Add a policy").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("scratch")


def test_each_way_to_apply_a_zero_period_warns(shipper, administrator):
    add_policy("scratch", "P0Y0M", actor=SETUP_ACTOR)
    relationship = add_relationship("route", organization_ids=["shipper"], by=SETUP_ACTOR)
    terms = {"organizations": "shipper", "completion": "head"}
    forms = [
        ("/admin/do/add-relationship/", {"id": "by-period", "retention": "p00w", **terms}),
        ("/admin/do/add-relationship/", {"id": "by-name", "retention": "Scratch", **terms}),
        (
            f"{get_object_url(relationship)}do/retention/",
            {"policy": "scratch", "reason": "Test data."},
        ),
    ]

    for saved_count, (url, form) in enumerate(forms):
        assert ZERO_WARNING in administrator.submit(url, **form)
        assert PartnerRelationship.objects.exclude(retention_policy=None).count() == saved_count
        assert ZERO_WARNING not in administrator.submit(url, accept_zero_period="on", **form)
    arguments = ["by-command", "--organizations", "shipper", "--retention", "P0D"]
    assert run_add_relationship(*arguments).startswith(f"Warning: {ZERO_WARNING}")
    assert PartnerRelationship.objects.exclude(retention_policy=None).count() == 4


@pytest.mark.parametrize(
    ("path", "prefix"), [("/execution-references", "created"), ("/execution-outcomes", "submitted")]
)
def test_api_rejects_a_time_range_that_ends_before_it_starts(shipper, path, prefix):
    def list_range(after, before):
        return shipper.get(f"{path}?{prefix}After={after}&{prefix}Before={before}")

    response = list_range("2026-03-02T00:00:00Z", "2026-03-01T00:00:00Z")

    assert get_error_summary(response) == (422, "validation-failed", f"/{prefix}Before")
    assert list_range("2026-03-02T00:00:00Z", "2026-03-01T23:00:00-02:00").status_code == 200
