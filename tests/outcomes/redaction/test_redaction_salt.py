"""A reader of a redacted record cannot confirm a guess of the hidden text from its digests."""

from broker.core.canonical import compute_sha256, to_canonical_fragment, to_canonical_json
from outcomes.rules.redaction.statements import UNDIGESTED_FIELDS
from tests.support.outcomes import build_submission
from tests.support.redactions import build_deviations, redact_record


def compute_digest(record):
    content = {name: value for name, value in record.items() if name not in UNDIGESTED_FIELDS}
    return compute_sha256(to_canonical_json(to_canonical_fragment(content)))


def test_correct_guess_does_not_match_an_earlier_digest(reference, shipper):
    route = {"routeObservations": {"gate": "North 7"}}
    original = shipper.submit(build_submission(reference, **build_deviations(), **route)).json()
    url = f"/execution-outcomes/{original['id']}"

    redact_record(original["id"])
    first = shipper.get(url).json()
    redact_record(original["id"], "/routeObservations")
    second = shipper.get(url).json()

    for earlier, guess in [(original, first | build_deviations()), (first, second | route)]:
        assert compute_digest(guess) != compute_digest(earlier)
        assert compute_digest(guess | {"salt": earlier["salt"]}) == compute_digest(earlier)
