"""A second partner's effects, so that the Reports page has partners to compare."""

from collections.abc import Iterator

from broker.site.demo.billing import Fault
from broker.site.demo.clock import Scenario, days, hours
from broker.site.demo.effect_scenarios import CANCEL
from broker.site.demo.fixtures import DemoContext


def simulate_carrier_cancellation(context: DemoContext, day: int) -> Scenario:
    """The carrier cancels a subscription. Every other one is UNKNOWN until it is recovered."""
    carrier, name, is_unreadable = context.partners["carrier"], f"sub-fleet-{day}", day % 4 == 3
    yield days(day)
    if is_unreadable:
        context.billing.faults[name] = Fault.UNREADABLE
    body = {"action": CANCEL, "input": {"subscriptionId": name}, "deduplicationKey": name}
    effect = carrier.post("/effects", body)
    if is_unreadable:
        yield days(day) - hours(day / 10)
        carrier.post(f"/effects/{effect['id']}/recoveries", {"reason": "The driver asked again."})


def build_scenarios(context: DemoContext) -> Iterator[Scenario]:
    return (simulate_carrier_cancellation(context, day) for day in range(1, 14, 2))
