"""Scenarios of shipments, submitted to the broker as outcomes and corrections."""

import itertools
from collections.abc import Iterator
from datetime import timedelta

from broker.core import db
from broker.core.timestamps import format_time
from broker.site.demo.billing import Json
from broker.site.demo.clock import Scenario, days, hours
from broker.site.demo.fixtures import SUPPORT_2, DemoContext, Partner
from outcomes.services.references import add_note

_shipment_numbers = itertools.count(2001)


class Shipment:
    """A reference between the shipper and `partner`, which submits its outcomes by default."""

    def __init__(self, context: DemoContext, partner: str = "carrier") -> None:
        self.shipper, self.partner = context.shipper, context.partners[partner]
        self.number, self._rng = next(_shipment_numbers), context.rng
        reference = self.shipper.post(
            "/execution-references",
            {
                "partnerRelationshipId": f"shipper-{partner}",
                "participatingOrganizationIds": ["shipper", partner],
                "deduplicationKey": f"booking-{self.number}",
                "exchangeId": f"BOL-{self.number}",
                "externalRefs": [{"namespace": "tms", "id": f"SHIP-{self.number}"}],
            },
        )
        self.id: str = reference["id"]
        self.version: int = reference["resourceVersion"]
        self.head: Json = {}
        self._booked_at = db.get_database_time().replace(minute=0, second=0, microsecond=0)

    def build_time_range(self, start: float, end: float | None = None) -> Json:
        """Return a time range. `start` and `end` are in hours since the booking."""
        offsets = {"start": start, "end": end}
        return {key: format_time(self._booked_at + hours(at)) for key, at in offsets.items() if at}

    def submit_outcome(self, status: str, by: Partner | None = None, **fields: object) -> None:
        by = by or self.partner
        body = {
            "executionReferenceId": self.id,
            "resourceVersion": self.version,
            "deduplicationKey": f"{by.name}-{self.number}-{status}",
            "status": status,
            "plannedTimeRange": self.build_time_range(2, 7),
            "participantConfirmations": build_confirmations(by),
        }
        self._update_state(by.post("/execution-outcomes", body | fields))

    def report_delivery(self, by: Partner | None = None, **fields: object) -> None:
        observed = {
            "actualTimeRange": self.build_time_range(2.25, 7 + self._rng.randrange(-3, 4) / 4),
            "externalExecutionRefs": [{"namespace": "pod", "id": f"POD-{self.number}"}],
            "routeObservations": {"totalDistanceKm": self._rng.randrange(120, 480)},
            "capacityUtilizationObservations": {"pallets": self._rng.randrange(8, 33)},
        }
        self.submit_outcome("completed", by, **observed | fields)

    def correct_head(self, by: Partner, code: str, reason: str, **changes: object) -> None:
        body = {name: self.head[name] for name in _COPIED_FIELDS} | {
            "deduplicationKey": f"{by.name}-{self.number}-{code}",
            "observedOutcomeVersion": self.head["resourceVersion"],
            "participantConfirmations": build_confirmations(by),
            "correctionReasonCode": code,
            "correctionReason": reason,
        }
        self._update_state(
            by.post(f"/execution-outcomes/{self.head['id']}/corrections", body | changes)
        )

    def confirm_head(self, by: Partner, status: str, reason: str | None = None) -> None:
        body = {
            "status": status,
            "observedOutcomeVersion": self.head["resourceVersion"],
            "deduplicationKey": f"{by.name}-{self.number}-{status}-{self.head['sequence']}",
            "reason": reason,
        }
        self._update_state(by.post(f"/execution-outcomes/{self.head['id']}/confirmations", body))

    def _update_state(self, record: Json) -> None:
        self.version = record["referenceVersion"]
        if record["supersededByOutcomeId"] is None:
            self.head = record


_COPIED_FIELDS = (
    "status",
    "plannedTimeRange",
    "actualTimeRange",
    "externalExecutionRefs",
    "operationalDeviations",
    "routeObservations",
    "capacityUtilizationObservations",
)


def build_confirmations(*partners: Partner) -> list[Json]:
    return [{"organizationId": partner.name, "status": "confirmed"} for partner in partners]


def simulate_transit(shipment: Shipment, booking_age: timedelta) -> Scenario:
    """Submit `planned` and `inProgress`, then advance to the time of arrival."""
    shipment.submit_outcome("planned")
    yield booking_age - hours(2.4)
    shipment.submit_outcome("inProgress", actualTimeRange=shipment.build_time_range(2.25))
    yield booking_age - hours(8)


def simulate_delivery(context: DemoContext, booking_age: timedelta, partner: str) -> Scenario:
    yield booking_age
    shipment = Shipment(context, partner)
    for age in simulate_transit(shipment, booking_age):
        if age < timedelta(0):
            return  # The shipment is still in transit.
        yield age
    shipment.report_delivery()
    if partner == "warehouse" and booking_age > days(1):
        yield booking_age - hours(11)
        shipment.report_delivery(context.shipper, actualTimeRange=shipment.head["actualTimeRange"])


def simulate_cancellation(context: DemoContext, booking_age: timedelta) -> Scenario:
    yield booking_age
    shipment = Shipment(context)
    shipment.submit_outcome("planned")
    yield booking_age - hours(1.2)
    shipment.submit_outcome("cancelled", context.shipper)


def simulate_correction(context: DemoContext, booking_age: timedelta) -> Scenario:
    yield booking_age
    shipment = Shipment(context)
    yield from simulate_transit(shipment, booking_age)
    shipment.report_delivery(capacityUtilizationObservations={"pallets": 42})
    yield booking_age - hours(20)
    reason = "The pallet count was typed the wrong way round."
    observations = {"pallets": 24}
    shipment.correct_head(
        shipment.partner, "data-entry-error", reason, capacityUtilizationObservations=observations
    )


def simulate_dispute(
    context: DemoContext, booking_age: timedelta, *, is_resolved: bool, partner: str = "carrier"
) -> Scenario:
    """The partner reports an on-time arrival for both parties, and the shipper disputes it."""
    yield booking_age
    shipment = Shipment(context, partner)
    yield from simulate_transit(shipment, booking_age)
    confirmations = build_confirmations(shipment.partner, context.shipper)
    shipment.report_delivery(
        actualTimeRange=shipment.build_time_range(2.25, 6.75),
        participantConfirmations=confirmations,
    )
    yield booking_age - hours(19)
    shipment.correct_head(
        context.shipper,
        "dispute-raised",
        "Our gate log shows that the truck arrived after the slot had closed.",
        status="disputed",
        actualTimeRange=shipment.build_time_range(2.25, 7.75),
        participantConfirmations=[{"organizationId": "shipper", "status": "disputed"}],
    )
    if is_resolved:
        yield booking_age - hours(43)
        shipment.correct_head(
            shipment.partner,
            "dispute-resolved",
            "The tachograph agrees with the gate log.",
            status="completed",
            operationalDeviations=[{"code": "late-arrival", "description": "Queue at gate 4"}],
        )


def simulate_confirmation(
    context: DemoContext, booking_age: timedelta, *, is_disputed: bool
) -> Scenario:
    """The shipper confirms a delivery; or disputes it, and the warehouse corrects that away."""
    yield booking_age
    shipment = Shipment(context, "warehouse")
    yield from simulate_transit(shipment, booking_age)
    shipment.report_delivery()
    yield booking_age - hours(14)
    if not is_disputed:
        shipment.confirm_head(context.shipper, "confirmed")
        return
    shipment.confirm_head(context.shipper, "disputed", "Two pallets are missing.")
    yield booking_age - hours(30)
    reason = "Our count at the dock was complete."
    shipment.correct_head(shipment.partner, "dispute-resolved", reason, status="completed")


def simulate_conflict(context: DemoContext, booking_age: timedelta, *, has_note: bool) -> Scenario:
    """The shipper's cancellation races with the carrier's delivery report."""
    yield booking_age
    shipment = Shipment(context)
    yield from simulate_transit(shipment, booking_age)
    shared_version = shipment.version
    shipment.report_delivery()
    shipment.submit_outcome("cancelled", context.shipper, resourceVersion=shared_version)
    if has_note:
        yield booking_age - hours(26)
        note = "Rang both. The load was delivered; the shipper will send a correction."
        add_note(shipment.id, note, seen_sequence=4, by=SUPPORT_2)


def build_scenarios(context: DemoContext) -> Iterator[Scenario]:
    partners = itertools.cycle(["carrier", "warehouse", "carrier", "courier"])
    for day in range(14):
        for _ in range(3):
            yield simulate_delivery(context, days(day + context.rng.random()), next(partners))
    yield from (simulate_cancellation(context, days(age)) for age in (11.4, 4.2))
    yield from (simulate_correction(context, days(age)) for age in (12.6, 7.3, 2.2))
    yield from (
        simulate_dispute(context, days(age), is_resolved=age > 4) for age in (10.1, 5.2, 3.1, 1.3)
    )
    yield from (
        simulate_confirmation(context, days(age), is_disputed=age > 3) for age in (6.4, 1.8)
    )
    yield from (simulate_conflict(context, days(age), has_note=age > 4) for age in (8.5, 2.6, 0.9))
