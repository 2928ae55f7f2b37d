"""A scenario in which a partner joins, and is later offboarded."""

from collections.abc import Iterator

from broker.core.services import offboarding, partners
from broker.site.demo.clock import Scenario, days
from broker.site.demo.fixtures import ADMINISTRATOR, DemoContext


def simulate_offboarding() -> Scenario:
    yield days(200)
    organization = partners.add_organization("ferry", name="Sample ferry", by=ADMINISTRATOR)
    partners.add_client(organization, label="Booking system", by=ADMINISTRATOR)
    partners.add_relationship(
        "shipper-ferry", organization_ids=["shipper", "ferry"], by=ADMINISTRATOR
    )
    yield days(21)
    digest = offboarding.build_plan("ferry").compute_digest()
    offboarding.offboard_organization(
        "ferry", digest=digest, by=ADMINISTRATOR, reason="The contract has ended."
    )


def build_scenarios(context: DemoContext) -> Iterator[Scenario]:
    yield simulate_offboarding()
