"""Scenarios in which a consignee's name slips into a chain, and a partner asks to hide it."""

from collections.abc import Iterator
from datetime import timedelta

from broker.site.demo.clock import Scenario, days, hours
from broker.site.demo.fixtures import COMPLIANCE_1, DemoContext
from broker.site.demo.outcome_scenarios import Shipment
from outcomes.services.redactions import approve_redaction


def simulate_redaction(
    context: DemoContext, age: timedelta, description: str, *, is_approved: bool
) -> Scenario:
    """Report `description`, which a correction then repeats, and request its redaction."""
    yield age + days(2)
    shipment = Shipment(context)
    yield age + days(1)
    deviation = {"code": "left-with-neighbour", "description": description}
    shipment.report_delivery(operationalDeviations=[deviation])
    shipment.correct_head(
        shipment.partner,
        "data-entry-error",
        "The distance was that of the return trip.",
        routeObservations={"totalDistanceKm": 96},
    )
    yield age
    body = {"pointers": ["/operationalDeviations/0/description"], "reason": "It names a customer."}
    request = shipment.partner.post(f"/execution-outcomes/{shipment.head['id']}/redactions", body)
    if is_approved:
        yield age - hours(2)
        approve_redaction(request["id"], actor=COMPLIANCE_1)


def build_scenarios(context: DemoContext) -> Iterator[Scenario]:
    yield simulate_redaction(context, days(5.2), "Left with Jane Doe next door.", is_approved=True)
    yield simulate_redaction(context, days(0.4), "John Doe was not at home.", is_approved=False)
