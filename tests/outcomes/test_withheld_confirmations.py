"""Under `all-confirmed`, a reporter whose own confirmation is withheld has not confirmed."""

import pytest

from broker.core import db as sql
from broker.core.services.partners import add_relationship
from broker.retention.retention_status import get_retention_status
from outcomes import selectors
from outcomes.rules import chain
from tests.support.browser import assert_accessible
from tests.support.evidence import (
    assert_intact,
    contains_all_terms,
    find_violations,
    tamper_with_rows,
)
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.partner import SETUP_ACTOR

QUEUE = "/admin/queues/disputed/"


@pytest.fixture
def reference(shipper, carrier):
    parties = [shipper.id, carrier.id]
    strict = add_relationship(
        "strict", organization_ids=parties, completion="all-confirmed", by=SETUP_ACTOR
    )
    return ReferenceFactory(between=parties, relationship=strict)


def submit_report(reference, by, own_status="confirmed", status="completed", **options):
    """Submit `status` as the organization `by`, whose own confirmation is `own_status`."""
    confirmations = [{"organizationId": by, "status": own_status}]
    return OutcomeFactory(
        reference=reference, by=by, status=status, participantConfirmations=confirmations, **options
    )


def get_status(reference):
    """Return the stored status, and assert that the records imply the same one."""
    reference.refresh_from_db()
    for derive in (selectors.get_chain_status, selectors.find_disputing_organizations):
        assert derive(reference, sql.get_database_time()) == derive(reference, None)
    return reference.status


@pytest.mark.parametrize("status", ["completed", "cancelled"])
@pytest.mark.parametrize(("own_status", "queue_length"), [("disputed", 1), ("pending", 0)])
def test_reference_stays_open_until_the_reporter_confirms(
    reference, support, status, own_status, queue_length
):
    submit_report(reference, "shipper", status=status)
    submit_report(reference, "carrier", own_status, status)
    assert get_status(reference) == "linked"
    assert len(support.export(QUEUE)) == queue_length
    assert get_retention_status(reference.id).disputed == bool(queue_length)
    assert find_violations() == []

    submit_report(reference, "carrier", status=status)
    assert get_status(reference) == status
    assert support.export(QUEUE) == []
    assert_intact()


def test_reporter_can_withdraw_its_confirmation_while_open(reference):
    submit_report(reference, "shipper")
    submit_report(reference, "shipper", "pending")
    submit_report(reference, "carrier")

    assert get_status(reference) == "linked"


def test_confirmation_listed_for_another_party_is_ignored(reference, support):
    submit_report(reference, "shipper")
    others = [{"organizationId": "shipper", "status": "disputed"}]
    OutcomeFactory(
        reference=reference, by="carrier", status="completed", participantConfirmations=others
    )

    assert get_status(reference) == "completed"
    assert support.export(QUEUE) == []


def test_racing_dispute_is_queued_but_reopens_nothing(reference, support):
    submit_report(reference, "shipper")
    submit_report(reference, "carrier")
    submit_report(reference, "carrier", "disputed", resourceVersion=2)

    assert get_status(reference) == "completed"
    assert len(support.export(QUEUE)) == 1
    assert_intact()


def test_correction_replaces_the_disputes(reference, support):
    head = submit_report(reference, "shipper")
    submit_report(reference, "carrier", "disputed")

    head = submit_report(reference, "shipper", "disputed", corrects=head)
    assert [row["Disputed by"] for row in support.export(QUEUE)] == ["shipper"]
    submit_report(reference, "carrier")
    assert get_status(reference) == "linked"

    OutcomeFactory(corrects=head, status="inProgress")
    assert support.export(QUEUE) == []
    assert_intact()


def test_records_verify_under_the_rule_that_wrote_them(reference, shipper, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(chain, "get_rule_fields", lambda _completion: {})
        head = submit_report(reference, "shipper")
        submit_report(reference, "carrier", "disputed")
    assert get_status(reference) == "completed"
    assert_intact()

    submit_report(reference, "shipper", corrects=head)
    submit_report(reference, "carrier", "disputed")
    assert get_status(reference) == "linked"
    assert_intact()
    assert shipper.get(f"/execution-references/{reference.id}/evidence").status_code == 200


def test_verification_finds_a_removed_dispute(reference):
    submit_report(reference, "carrier", "disputed")

    tamper_with_rows("UPDATE execution_reference SET disputed_by = '{}'")

    assert contains_all_terms(find_violations(), reference.id, "disputed_by")


def test_support_goes_from_the_queue_to_the_dispute(reference, support, new_page):
    submit_report(reference, "shipper")
    submit_report(reference, "carrier", "disputed")

    page = new_page(support)
    page.goto(QUEUE)
    assert_accessible(page)
    page.get_by_role("link", name=reference.deduplication_key).click()

    assert page.get_by_text("Disputed by carrier.").is_visible()
    assert page.get_by_text("Closes when carrier").is_visible()
