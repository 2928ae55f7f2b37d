"""Scenarios of cancellations, refunds and plan changes, dispatched to the mock billing system."""

import itertools
import time
from collections.abc import Iterator
from datetime import timedelta
from uuid import UUID

from django.contrib.auth.models import User

from broker.core import db
from broker.core.actors import Actor
from broker.site.demo.billing import Fault, Json
from broker.site.demo.clock import Scenario, days, hours
from broker.site.demo.fixtures import ADMINISTRATOR, APPROVER, SUPPORT_1, SUPPORT_2, DemoContext
from broker.site.demo.outcome_scenarios import Shipment, simulate_transit
from reconciliation.dispatch.approved_proposals import approve_proposal
from reconciliation.recovery.durable import recover
from reconciliation.services import controls, follow_ups
from reconciliation.services.approvals import deny_proposal
from reconciliation.support import bulk_verification
from reconciliation.support.models import Assignment
from reconciliation.support.services import add_note, assign_effect

CANCEL, REFUND, CHANGE_PLAN = "cancel-subscription", "refund-charge", "change-plan"

_ticket_numbers = itertools.count(7001)
_customer_numbers = itertools.count(1004, 7)


def propose_effect(context: DemoContext, action: str, input: Json, **fields: object) -> str:
    ticket = str(next(_ticket_numbers))
    body = {
        "action": action,
        "input": input,
        "deduplicationKey": f"ticket-{ticket}",
        "externalRefs": [{"namespace": "helpdesk", "id": ticket}],
        "onBehalfOf": f"agent-{context.rng.randrange(1, 13)}",
    }
    return str(context.shipper.post("/effects", body | fields)["id"])


def cancel_subscription(
    context: DemoContext, name: str, fault: Fault | None = None, **fields: object
) -> str:
    if fault:
        context.billing.faults[name] = fault
    return propose_effect(context, CANCEL, {"subscriptionId": name}, **fields)


def refund_charge(
    context: DemoContext, name: str, fault: Fault | None = None, **fields: object
) -> str:
    if fault:
        context.billing.faults[name] = fault
    amount = context.rng.randrange(5, 90) * 100
    return propose_effect(context, REFUND, {"chargeId": name, "amount": amount}, **fields)


def propose_random_effect(
    context: DemoContext, fault: Fault | None = None, region: str = ""
) -> str:
    """Propose a cancellation or a refund for a new customer, and return the effect's id."""
    if context.rng.random() < 0.6:
        return cancel_subscription(context, f"sub-{region}{next(_customer_numbers)}", fault)
    return refund_charge(context, f"ch-{region}{next(_customer_numbers)}", fault)


def assign_with_note(member: Actor, effect: str, note: str) -> None:
    assign_effect(effect, User.objects.get(username=member.name), actor=member)
    add_note(effect, note, actor=member)


def simulate_all_outcomes(context: DemoContext) -> Scenario:
    """Give subscription sub-381 an effect with each of the four outcomes, ending with UNKNOWN."""
    yield days(12.2)
    cancel_subscription(context, "sub-381", onBehalfOf="trainee-2")
    yield days(12.19)
    disproved = cancel_subscription(context, "sub-381", Fault.IGNORED)
    yield days(12.1)
    follow_ups.decide(
        disproved, by=SUPPORT_2, reason="Billing dropped it. The customer still asks."
    )
    yield days(12.09)
    committed = cancel_subscription(context, "sub-381")
    yield days(6)
    context.billing.subscriptions["sub-381"]["status"] = "active"  # The customer signs up again.
    yield hours(0.6)
    unknown = cancel_subscription(context, "sub-381", Fault.UNREADABLE, follows=committed)
    yield hours(0.5)
    cancel_subscription(context, "sub-381")  # A retry while UNKNOWN, which is rejected.
    yield hours(0.2)
    assign_with_note(
        SUPPORT_1, unknown, "The customer signed up again last week, and says they cancelled."
    )


def simulate_committed_effect(context: DemoContext, age: timedelta) -> Scenario:
    yield age
    propose_random_effect(context)


def simulate_rejections(context: DemoContext) -> Scenario:
    yield days(8.3)
    propose_effect(context, CANCEL, {})
    yield days(3.4)
    refund_charge(context, f"ch-{next(_customer_numbers)}", onBehalfOf="trainee-1")


def simulate_recovery(context: DemoContext, age: timedelta, fault: Fault) -> Scenario:
    yield age
    effect = propose_random_effect(context, fault)
    yield age - hours(context.rng.uniform(1.2, 4))
    if context.rng.random() < 0.5:
        recover(effect, by=SUPPORT_2, reason="The customer rang to ask.")
    else:
        context.shipper.post(
            f"/effects/{effect}/recoveries", {"reason": "The ticket is still open."}
        )
    if fault is Fault.FAILS and age > days(4):
        yield age - hours(6)
        follow_ups.mark_followed_up(effect, actor=SUPPORT_1, reason="The customer withdrew it.")


def simulate_inconclusive_effect(
    context: DemoContext, age: timedelta, *, approvals: int
) -> Scenario:
    yield age
    name = f"sub-{next(_customer_numbers)}"
    effect = cancel_subscription(context, name, Fault.UNDER_REVIEW)
    yield age - hours(3)
    recover(effect, by=SUPPORT_2, reason="It is overdue.")
    assign_with_note(SUPPORT_2, effect, "Billing has the account under review, and gives no date.")
    if approvals > 0:
        yield age - days(2)
        follow_ups.request_release(
            effect, actor=SUPPORT_2, reason="Billing has closed the account."
        )
    if approvals > 1:
        yield age - days(2.1)
        follow_ups.approve_release(
            effect, actor=SUPPORT_1, reason="Billing confirmed it in writing."
        )


def simulate_handover(context: DemoContext) -> Scenario:
    """A release is withdrawn, requested again and declined. A colleague then settles the effect."""
    yield days(5.5)
    effect = propose_random_effect(context, Fault.UNREADABLE)
    yield days(5.4)
    assign_with_note(SUPPORT_2, effect, "Asked billing: https://helpdesk.example/tickets/6120.")
    follow_ups.request_release(effect, actor=SUPPORT_2, reason="Billing does not reply.")
    yield days(5.3)
    follow_ups.withdraw_release(effect, actor=SUPPORT_2, reason="They have replied now.")
    yield days(5.2)
    follow_ups.request_release(effect, actor=SUPPORT_2, reason="Billing cannot find the account.")
    yield days(5.1)
    follow_ups.decline_release(effect, actor=SUPPORT_1, reason="Their records are back today.")
    assignee = User.objects.get(username=SUPPORT_1.name)
    version = Assignment.objects.get(effect__id=effect).version
    assign_effect(effect, assignee, actor=SUPPORT_1, replaceable_versions=[version])
    yield days(5)
    recover(effect, by=SUPPORT_1, reason="The records are back.")


def simulate_late_commit(context: DemoContext) -> Scenario:
    yield days(2.4)
    name = f"sub-{next(_customer_numbers)}"
    effect = cancel_subscription(context, name, Fault.IGNORED)
    yield days(2.1)
    context.billing.subscriptions[name]["status"] = "canceled"
    context.shipper.post(f"/effects/{effect}/decisions", {"reason": "The customer asked again."})
    cancel_subscription(context, name)


def simulate_late_delivery_refund(context: DemoContext) -> Scenario:
    yield days(1.8)
    shipment = Shipment(context)
    yield from simulate_transit(shipment, days(1.8))
    yield days(1.8) - hours(12)
    deviations = [{"code": "late-arrival", "description": "Held at the border"}]
    shipment.report_delivery(
        actualTimeRange=shipment.build_time_range(2.25, 11.5), operationalDeviations=deviations
    )
    yield days(1.1)
    effect = refund_charge(
        context, f"ch-{next(_customer_numbers)}", Fault.IGNORED, executionReferenceId=shipment.id
    )
    yield days(1)
    assign_with_note(
        SUPPORT_1, effect, "Asked billing why it acknowledged a refund that it did not make."
    )


def simulate_approvals(context: DemoContext) -> Scenario:
    """Large refunds: one is approved, one is denied, and one waits for the visitor."""

    def propose_refund(charge: str, amount: int) -> str:
        return propose_effect(context, REFUND, {"chargeId": charge, "amount": amount})

    yield days(4.6)
    approved, denied = propose_refund("ch-501", 64000), propose_refund("ch-502", 990000)
    yield days(4.5)
    approve_proposal(approved, by=APPROVER, reason="The warehouse has the returned goods.")
    deny_proposal(denied, by=APPROVER, reason="The invoice was for 99.00, not 9,900.00.")
    yield hours(0.8)
    propose_refund("ch-503", 82000)
    yield hours(0.7)
    propose_refund("ch-503", 41000)  # A smaller amount, which the pending one blocks.


def simulate_plans_service(context: DemoContext) -> Scenario:
    """A new provider is unreachable at first, then serves stale reads, and is finally paused."""

    def change_plan(name: str) -> str:
        return propose_effect(context, CHANGE_PLAN, {"subscriptionId": name, "plan": "plus"})

    yield days(6.3)
    change_plan(f"sub-{next(_customer_numbers)}")
    yield days(6.1)
    context.plans_server.start()
    for age in (5.7, 3.6, 1.5):
        yield days(age)
        context.billing.faults[name := f"sub-{next(_customer_numbers)}"] = Fault.LATE
        _wait_for_live_recheck(context, change_plan(name))
    yield days(1.2)
    controls.grant_standing_authority(
        CHANGE_PLAN,
        expires_at=db.get_database_time() + days(30),
        actor=ADMINISTRATOR,
        reason="The new plans service is slow to show changes.",
    )
    yield hours(5)
    controls.pause_actions(
        [CHANGE_PLAN], actor=ADMINISTRATOR, reason="Billing is loading next year's plans."
    )


def _wait_for_live_recheck(context: DemoContext, effect: str) -> None:
    """Wait for `effect` to resolve. The recheck timer is real-time, so the clock must not jump."""
    for _ in range(300):
        if context.shipper.get(f"/effects/{effect}")["outcome"] != "UNKNOWN":
            return
        time.sleep(0.05)


def simulate_outage(
    context: DemoContext, start_age: timedelta, *, effect_count: int, end_age: timedelta | None
) -> Scenario:
    yield start_age
    context.billing.has_outage = True
    effects = []
    for index in range(effect_count):
        yield (
            start_age
            - (start_age - (end_age or hours(0.1))) * (index + context.rng.random()) / effect_count
        )
        effects.append(
            propose_random_effect(context, Fault.IGNORED if index == 17 else None, region="eu-")
        )
        if index == 1:
            assign_with_note(
                SUPPORT_1, effects[0], "Billing's status page shows an outage in Europe."
            )
    if end_age:
        yield end_age
        context.billing.has_outage = False
        bulk_verification.start_run(
            list(map(UUID, effects)), actor=SUPPORT_1, reason="The billing outage is over."
        )
        bulk_verification.process_next_batch()


def build_scenarios(context: DemoContext) -> Iterator[Scenario]:
    yield from (
        simulate_all_outcomes(context),
        simulate_rejections(context),
        simulate_late_commit(context),
        simulate_approvals(context),
        simulate_plans_service(context),
    )
    yield simulate_late_delivery_refund(context)
    for day in range(14):
        yield from (
            simulate_committed_effect(context, days(day + context.rng.random())) for _ in range(4)
        )
        for _ in range(context.rng.randint(1, 3)):
            fault = Fault.FAILS if context.rng.random() < 0.2 else Fault.UNREADABLE
            yield simulate_recovery(context, days(day + context.rng.uniform(0.2, 1)), fault)
    for age, approvals in ((12.5, 2), (7.2, 1), (4.4, 0), (2.3, 0)):
        yield simulate_inconclusive_effect(context, days(age), approvals=approvals)
    yield simulate_handover(context)
    yield simulate_outage(context, days(9.2), effect_count=8, end_age=days(9.1))
    yield simulate_outage(context, hours(2.5), effect_count=24, end_age=None)
