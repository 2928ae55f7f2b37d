"""The benchmark's organizations, and equivalent request bodies for the broker and the peers."""

import itertools
import secrets

import orjson

SHIPPER, CARRIER = PARTIES = ("shipper", "carrier")
SMALL_PARTNER = "newcomer"
"""A partner with few rows, which are interleaved with the other partners' rows."""
# Scenarios write under LOAD, apart from the seeded references of HAULAGE.
LOAD, HAULAGE, TRIAL = "load", "haulage", "trial"
RELATIONSHIPS = {LOAD: PARTIES, HAULAGE: PARTIES, TRIAL: (SMALL_PARTNER, CARRIER)}

# The limit of 256 KiB, less the fields that the server adds.
MAX_RECORD_BYTES = 255 * 1024

PLANNED_TIME_RANGE = {"start": "2026-03-02T08:00:00Z", "end": "2026-03-02T16:00:00Z"}
ACTUAL_TIME_RANGE = {"start": "2026-03-02T08:20:00Z", "end": "2026-03-02T16:45:00Z"}
_CONFIRMED_AT = "2026-03-02T16:50:00Z"
_COMMON_FIELDS = {
    "schemaVersion": "1.0",
    "plannedTimeRange": PLANNED_TIME_RANGE,
    "actualTimeRange": ACTUAL_TIME_RANGE,
    "operationalDeviations": [
        {"code": "late-start", "description": "Loading began twenty minutes late."}
    ],
}


def generate_key(prefix=""):
    return prefix + secrets.token_hex(8)


def iter_batches(items, size):
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def _build_common_fields(key, status, parties):
    return _COMMON_FIELDS | {
        "status": status,
        "deduplicationKey": key,
        "participantConfirmations": [
            {"organizationId": party, "status": "confirmed", "confirmedAt": _CONFIRMED_AT}
            for party in parties
        ],
        "externalExecutionRefs": [{"namespace": "tms", "id": f"shipment-{key[-8:]}"}],
    }


def build_submission(reference_id, key, *, version=1, status="inProgress", parties=PARTIES):
    reference_fields = {"executionReferenceId": reference_id, "resourceVersion": version}
    return _build_common_fields(key, status, parties) | reference_fields


def build_correction(key, *, status="inProgress", parties=PARTIES):
    correction_fields = {
        "correctionReason": "The first report was wrong.",
        "observedOutcomeVersion": 1,
    }
    return _build_common_fields(key, status, parties) | correction_fields


def build_route_fields(size):
    """Return the fields that make a submission about `size` bytes long."""

    def build_waypoint(number):
        return {"lat": 52 + number / 7919, "lon": 4 + number / 6007, "note": f"gate {number}"}

    waypoints, remaining_bytes = [], size - 1024
    while (
        remaining_bytes := remaining_bytes - len(orjson.dumps(build_waypoint(len(waypoints)))) - 1
    ) > 0:
        waypoints.append(build_waypoint(len(waypoints)))
    return {"routeObservations": orjson.Fragment(orjson.dumps({"waypoints": waypoints}))}


def build_cancellation(key, action="cancel-subscription"):
    return {
        "action": action,
        "input": {"subscriptionId": key},
        "deduplicationKey": key,
    }


def build_peer_submission(reference_id, key):
    body = _COMMON_FIELDS | {
        "participantConfirmations": [
            {"organizationId": party, "confirmed": True, "confirmedAt": _CONFIRMED_AT}
            for party in PARTIES
        ],
        "externalExecutionRefs": [{"namespace": "tms", "value": f"shipment-{key[-8:]}"}],
    }
    return {"reference_id": reference_id, "dedup_key": key, "status": "inProgress", "body": body}
