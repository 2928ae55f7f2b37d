"""A client of release 0.1.0 may build a correction from a record that it read."""

from tests.support.outcomes import build_correction, build_submission

# The members of a 0.1.0 record that its corrections rejected.
RELEASED_SERVER_FIELDS = {
    *("id", "submittedAt", "submittedBy", "referenceVersion", "sequence", "conflicting"),
    *("previousDigest", "digest", "resourceVersion", "supersededByOutcomeId"),
}


def test_echoed_salt_is_ignored(reference, shipper):
    record = shipper.submit(build_submission(reference)).json()
    echoed = {name: value for name, value in record.items() if name not in RELEASED_SERVER_FIELDS}
    body = echoed | build_correction()

    response = shipper.correct(record["id"], body)

    assert response.status_code == 201, response.json()
    assert response.json()["salt"] != record["salt"]
    assert shipper.correct(record["id"], body | {"salt": "other"}).status_code == 200
