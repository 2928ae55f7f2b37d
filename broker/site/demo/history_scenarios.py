"""A scenario in which staff open and export records, which fills those records' histories."""

from collections.abc import Iterator

from broker.core import audit, export_log
from broker.site.demo.clock import Scenario, days, hours
from broker.site.demo.fixtures import COMPLIANCE_2, SUPPORT_1, SUPPORT_2, DemoContext
from outcomes.models import ExecutionReference
from outcomes.services import evidence
from reconciliation.models import Effect


def simulate_staff_views() -> Scenario:
    """Write the entries that the portal writes when support opens disputes and sub-381."""
    for age, member in (days(8.3), SUPPORT_2), (days(2.1), SUPPORT_1), (hours(0.3), SUPPORT_1):
        yield age
        for chain in ExecutionReference.objects.filter(head_status="disputed"):
            audit.record_entry(member, "reference.view", "reference", chain.id)
        for effect in Effect.objects.on_subject("subscription:sub-381"):
            audit.record_entry(member, "effect.view", "effect", effect.id)


def simulate_exports() -> Scenario:
    yield days(1.6)
    chains = list(ExecutionReference.objects.filter(head_status="disputed").order_by("id"))
    entry = audit.record_entry(COMPLIANCE_2, export_log.EXPORT_AUDIT_ACTION, "list", "references")
    export_log.record_chunk(entry.id, ExecutionReference.objects.values_list("id", flat=True))
    for chain in chains[-1:]:
        evidence.export_bundle(str(chain.id), by=COMPLIANCE_2, organization_id=chain.created_by)


def build_scenarios(_: DemoContext) -> Iterator[Scenario]:
    yield from (simulate_staff_views(), simulate_exports())
