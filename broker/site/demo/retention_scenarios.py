"""Scenarios of records from the past year, with legal holds, disposal and erasure."""

from collections.abc import Iterator
from datetime import timedelta

from broker.retention.models import LegalHold
from broker.retention.services.disposal import (
    approve_disposal,
    dispose_of_approved,
    propose_disposal,
)
from broker.retention.services.erasure import approve_erasure, request_erasure
from broker.retention.services.holds import lift_hold, place_hold, place_subject_hold
from broker.site.demo import effect_scenarios, outcome_scenarios
from broker.site.demo.clock import Scenario, days, hours
from broker.site.demo.fixtures import COMPLIANCE_1, COMPLIANCE_2, DemoContext
from broker.site.demo.outcome_scenarios import Shipment


def _simulate_deliveries(
    context: DemoContext, ids: list[str], partner: str, *booking_age: float
) -> Scenario:
    """Deliver a shipment for each `booking_age` in days, and append its reference's id to `ids`."""
    for age in booking_age:
        yield days(age)
        shipment = Shipment(context, partner)
        yield days(age) - hours(8)
        shipment.report_delivery()
        if partner == "warehouse":
            shipment.report_delivery(
                context.shipper, actualTimeRange=shipment.head["actualTimeRange"]
            )
        ids.append(shipment.id)


def simulate_disposal(context: DemoContext) -> Scenario:
    ids: list[str] = []
    yield days(445)
    ids.append(effect_scenarios.cancel_subscription(context, "sub-204"))
    yield from _simulate_deliveries(context, ids, "courier", 440, 402, 371, 335)
    yield days(11.3)
    disposal = propose_disposal(ids, actor=COMPLIANCE_1, reason="The quarterly review.")
    yield days(11.1)
    approve_disposal(disposal.id, actor=COMPLIANCE_2, reason="No claim is open on any of them.")
    dispose_of_approved()


def simulate_pending_disposal(context: DemoContext) -> Scenario:
    ids: list[str] = []
    yield from _simulate_deliveries(context, ids, "warehouse", 431, 415)
    yield days(1.2)
    propose_disposal(ids, actor=COMPLIANCE_2, reason="The warehouse's year is over.")
    yield days(0.6)
    reason = "Claim 4490: missing stock, reported after the review."
    place_hold(LegalHold.On.REFERENCE, ids[0], actor=COMPLIANCE_1, reason=reason)


def simulate_subject_hold(context: DemoContext) -> Scenario:
    """Hold a subject that has one effect in a chain, and one with no reference."""
    ids: list[str] = []
    yield from _simulate_deliveries(context, ids, "courier", 420)
    effect_scenarios.cancel_subscription(context, "sub-217", executionReferenceId=ids[0])
    yield days(410)
    effect_scenarios.cancel_subscription(context, "sub-217")
    yield days(9.4)
    reason = "A complaint about this cancellation is with the ombudsman."
    place_subject_hold("subscription:sub-217", actor=COMPLIANCE_1, reason=reason)


def simulate_legal_hold(
    context: DemoContext, booking_age: float, hold_age: float, reason: str, *, is_lifted: bool
) -> Scenario:
    ids: list[str] = []
    yield from _simulate_deliveries(context, ids, "courier", booking_age)
    yield days(hold_age)
    hold = place_hold(LegalHold.On.REFERENCE, ids[0], actor=COMPLIANCE_1, reason=reason)
    if is_lifted:
        yield days(3.2)
        lift_hold(hold.id, actor=COMPLIANCE_2, reason="The insurer has paid.")


def simulate_erasure(context: DemoContext, age: timedelta, *, is_approved: bool) -> Scenario:
    yield age + days(40)
    effect = effect_scenarios.propose_random_effect(context)
    yield age
    erasure = request_erasure(effect, actor=COMPLIANCE_2, reason="The customer asked us to.")
    if is_approved:
        yield age - hours(3)
        approve_erasure(erasure.id, actor=COMPLIANCE_1)


def build_scenarios(context: DemoContext) -> Iterator[Scenario]:
    yield from (simulate_disposal(context), simulate_pending_disposal(context))
    yield simulate_subject_hold(context)
    # Some of these are past their retention period; the rest expire over the next year.
    yield _simulate_deliveries(context, [], "courier", 290, 228, 171, 122, 66, 38)
    yield _simulate_deliveries(
        context, [], "warehouse", 388, 342, 305, 296, 262, 204, 195, 150, 110, 84, 47
    )
    yield simulate_legal_hold(
        context, 260, 13.4, "Claim 4417: damaged goods, with the lawyers.", is_lifted=False
    )
    yield simulate_legal_hold(
        context, 188, 12.2, "Claim 4452: a lost parcel, with the insurer.", is_lifted=True
    )
    yield outcome_scenarios.simulate_dispute(
        context, days(140), is_resolved=False, partner="courier"
    )
    yield from (
        effect_scenarios.simulate_committed_effect(context, days(age))
        for age in (425, 398, 380, 320, 240, 160, 90)
    )
    yield from (simulate_erasure(context, days(age), is_approved=age > 4) for age in (6.4, 0.8))
