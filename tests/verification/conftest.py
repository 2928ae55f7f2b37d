from types import SimpleNamespace

import pytest

from broker.checkpoints import services
from outcomes.models import ExecutionOutcome
from outcomes.services.references import add_note
from tests.support.effects import SUPPORT_1
from tests.support.outcomes import OutcomeFactory, ReferenceFactory


@pytest.fixture
def chain(relationship, shipper, carrier):
    """A checkpointed chain: three successive heads, a conflicting record, and a correction."""
    reference = ReferenceFactory(
        between=[shipper, carrier],
        relationship=relationship,
        external_refs=[{"namespace": "tms", "id": "Zürich-7731"}],
    )
    OutcomeFactory(reference=reference, status="planned")
    OutcomeFactory(
        reference=reference,
        routeObservations={"km": 1.10, "tiny": 1e-7, "zero": -0.0, "😀": 1, "\ufb33": '"\n\x7f'},
        externalExecutionRefs=[{"namespace": "tms", "id": "東京"}],
    )
    services.create_checkpoint()
    times = {"start": "0001-01-02T00:00:00Z", "end": "2026-08-02T23:00:01.123456789+02:00"}
    completed = OutcomeFactory(reference=reference, status="completed", actualTimeRange=times)
    OutcomeFactory(reference=reference, status="cancelled", by=carrier, resourceVersion=3)
    services.create_checkpoint()
    OutcomeFactory(
        corrects=completed, status="completed", correctionReason="It <b>ended</b> early."
    )
    add_note(reference.id, "Rang the carrier.", seen_sequence=5, by=SUPPORT_1)
    services.create_checkpoint()
    records = list(ExecutionOutcome.objects.filter(reference=reference).order_by("id"))
    return SimpleNamespace(id=str(reference.id), reference=reference, records=records)
