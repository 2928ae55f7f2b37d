"""Seeds a ledger through the real services, so that it passes verification."""

from broker.core.actors import Caller
from broker.core.batches import unwrap_single_result
from broker.retention.retention_scan import run_scan_if_due, schedule_scan
from broker.search.services import index_all_rows
from outcomes.services.references import create_references
from outcomes.services.submissions import submit_batch
from tests.bench import billing, payloads
from tests.bench.payloads import generate_key
from tests.bench.worker_tasks import calls

BATCH_SIZE = 1000
PROGRESS_STATUSES = ("planned", "inProgress", "inProgress", "inProgress")
# The distribution of final statuses per 100 shipments, and of outcomes per 100 effects.
FINAL_STATUSES = ["completed"] * 88 + ["inProgress"] * 8 + ["cancelled"] * 3 + ["disputed"]
SUBSCRIPTION_PREFIXES = [billing.COMMITTED] * 97 + [billing.UNKNOWN] * 2 + [billing.DISPROVED]
SHIPMENTS_PER_CORRECTION = 20
SHIPMENTS_PER_EFFECT = 2


def _write_batches(service, relationship, items):
    caller = Caller(payloads.RELATIONSHIPS[relationship][0], "bench")
    batches = (service(caller, batch) for batch in payloads.iter_batches(items, BATCH_SIZE))
    return [unwrap_single_result([result]).id for results in batches for result in results]


def _add_references(count, relationship):
    items = (
        {
            "partnerRelationshipId": relationship,
            "participatingOrganizationIds": list(payloads.RELATIONSHIPS[relationship]),
            "deduplicationKey": generate_key(),
            "externalRefs": [{"namespace": "order", "id": generate_key()}],
        }
        for _ in range(count)
    )
    return _write_batches(create_references, relationship, items)


def add_chains(count, length, relationship=payloads.LOAD):
    """Add `count` open references with `length` records each, and return their ids."""
    references = _add_references(count, relationship)
    # Within a batch, a version that only the batch itself has replaced is still current.
    id_versions = [(id, version) for id in references for version in range(1, length + 1)]
    for batch in payloads.iter_batches(id_versions, BATCH_SIZE):
        versions = dict(reversed(batch))
        items = [
            payloads.build_submission(id, generate_key(), version=versions[id]) for id, _ in batch
        ]
        _write_batches(submit_batch, relationship, items)
    return references


def add_shipments(count, relationship=payloads.HAULAGE):
    """Add `count` chains of five records, a few corrections, and one effect per ten records."""
    parties = payloads.RELATIONSHIPS[relationship]
    references = _add_references(count, relationship)
    final_statuses = [FINAL_STATUSES[number * 37 % 100] for number in range(count)]
    items = []
    for id, final_status in zip(references, final_statuses, strict=True):
        items += [
            _build_progress_submission(id, status, parties[0]) for status in PROGRESS_STATUSES
        ]
        items.append(
            payloads.build_submission(id, generate_key(), status=final_status, parties=parties)
        )
    heads = _write_batches(submit_batch, relationship, items)[
        len(PROGRESS_STATUSES) :: len(PROGRESS_STATUSES) + 1
    ]
    corrections = [
        payloads.build_correction(generate_key(), status=final_status, parties=parties)
        | {"supersedes": head}
        for head, final_status in list(zip(heads, final_statuses, strict=True))[
            ::SHIPMENTS_PER_CORRECTION
        ]
    ]
    _write_batches(submit_batch, relationship, corrections)
    for number, id in enumerate(references[::SHIPMENTS_PER_EFFECT]):
        calls.propose_effect(generate_key(SUBSCRIPTION_PREFIXES[-1 - number % 100]), parties[0], id)
    calls.sign_checkpoints()


def finish_seeding():
    """Run the pending background work, so that the jobs do not run it during a measurement."""
    calls.finish_deferred_work()
    index_all_rows()
    schedule_scan()
    run_scan_if_due()
    calls.sign_checkpoints()


def _build_progress_submission(reference_id, status, party):
    return {
        "executionReferenceId": reference_id,
        "resourceVersion": 1,
        "status": status,
        "deduplicationKey": generate_key(),
        "plannedTimeRange": payloads.PLANNED_TIME_RANGE,
        "participantConfirmations": [{"organizationId": party, "status": "confirmed"}],
    }
