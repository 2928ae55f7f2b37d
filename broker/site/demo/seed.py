"""Seeds the demo's database by running every scenario."""

import itertools

from broker.retention.retention_scan import run_scan
from broker.search.services import index_all_rows
from broker.site.demo import (
    clock,
    effect_scenarios,
    history_scenarios,
    outcome_scenarios,
    partner_scenarios,
    redaction_scenarios,
    report_scenarios,
    retention_scenarios,
)
from broker.site.demo.clock import Scenario, days, hours
from broker.site.demo.fixtures import DemoContext

HISTORY_DURATION = days(450)


def seed_database(context: DemoContext) -> None:
    modules = (
        outcome_scenarios,
        effect_scenarios,
        retention_scenarios,
        redaction_scenarios,
        history_scenarios,
        report_scenarios,
        partner_scenarios,
    )
    scenario_groups = [module.build_scenarios(context) for module in modules]
    clock.run_scenarios([*itertools.chain(*scenario_groups), simulate_webhooks(context)])
    run_scan()  # The job runner would run it only after the first page view.
    index_all_rows()


def simulate_webhooks(context: DemoContext) -> Scenario:
    yield hours(9)
    context.shipper.post("/webhooks", {"url": f"{context.billing_server.url}/hooks/working"})
    context.partners["carrier"].post(
        "/webhooks", {"url": f"{context.billing_server.url}/hooks/failing"}
    )
