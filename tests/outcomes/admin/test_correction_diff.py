"""A reference's page shows the diff of each correction, and the chain as of a timestamp."""

from playwright.sync_api import expect

from broker.core.timestamps import format_time
from tests.portal.fixtures import create_disputed_chain, get_object_url
from tests.support.effects import EffectFactory
from tests.support.outcomes import ACTUAL_TIME_RANGE, OutcomeFactory, ReferenceFactory

CONFLICT_TEXT = "conflicts with the head that it landed beside"


def test_removal_subsecond_change_and_whitespace_change_are_each_one_visible_row(support, new_page):
    late, damaged = {"code": "late", "description": "Queue"}, {"code": "damaged"}
    original = OutcomeFactory(
        status="inProgress",
        actualTimeRange=ACTUAL_TIME_RANGE | {"end": "2026-03-02T19:10:00Z"},
        operationalDeviations=[late, damaged],
        routeObservations={"via": "A7 north"},
    )
    OutcomeFactory(
        corrects=original,
        status="inProgress",
        actualTimeRange=ACTUAL_TIME_RANGE | {"end": "2026-03-02T19:10:00.25Z"},
        participantConfirmations=[{"organizationId": "shipper", "status": "confirmed"}],
        operationalDeviations=[damaged],
        routeObservations={"via": "A7  north"},
    )
    page = new_page(support, timezone_id="UTC")

    page.goto(get_object_url(original.reference))

    expect(page.locator(".changes tbody :is(th, td)")).to_have_text(
        [
            *("Actual end", "2 Mar 2026, 19:10:00 UTC", "2 Mar 2026, 19:10:00.25 UTC"),
            *("Deviation 1 (removed)", "lateQueue", "—"),
            *("Route: via", '"A7␣north"', '"A7␣␣north"'),
        ]
    )


def test_conflict_banner_shows_only_while_the_conflict_was_unresolved(support, new_page):
    head = create_disputed_chain()
    non_resolving = OutcomeFactory(
        corrects=head,
        status="disputed",
        routeObservations={"correctionReasonCode": "dispute-resolved"},
    )
    OutcomeFactory(
        corrects=non_resolving, status="completed", correctionReasonCode="dispute-resolved"
    )
    page = new_page(support)
    banner_counts = []

    for record in head.reference.outcomes.order_by("sequence"):
        page.goto(f"{get_object_url(head.reference)}?as_of={format_time(record.submitted_at)}")
        banner_counts.append(page.get_by_text(CONFLICT_TEXT).count())

    assert banner_counts == [0, 0, 1, 1, 1, 0]


def test_view_before_completion_does_not_say_that_the_reference_is_completed(support):
    reference = ReferenceFactory()
    planned = OutcomeFactory(reference=reference, status="planned")
    OutcomeFactory(reference=reference, status="completed")
    EffectFactory(reference=reference)
    url = get_object_url(reference)

    assert "is completed, but" in support.read(url)
    assert "is completed, but" not in support.read(url, as_of=format_time(planned.submitted_at))
