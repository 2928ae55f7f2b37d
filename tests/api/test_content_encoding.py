import gzip
import json

import pytest

from outcomes.models import ExecutionOutcome
from tests.support.outcomes import build_submission
from tests.support.partner import get_error_summary


def post_encoded(partner, content, *, encoding="gzip", path="/execution-outcomes"):
    headers = {"Content-Type": "application/json", "Content-Encoding": encoding}
    return partner.http.post(path, content=content, headers=headers)


def test_gzip_body_is_decoded(reference, shipper):
    body = build_submission(reference, routeObservations={"trace": "x " * 50_000})
    batch = gzip.compress(json.dumps({"items": [body] * 5}).encode())

    single = post_encoded(shipper, gzip.compress(json.dumps(body).encode()), encoding="GZIP")
    replays = post_encoded(shipper, batch, path="/execution-outcomes/batch")

    assert single.json()["routeObservations"] == body["routeObservations"]
    assert [result["status"] for result in replays.json()["items"]] == [200] * 5


def test_limit_applies_to_the_decoded_body(reference, shipper):
    padded = json.dumps(build_submission(reference)).encode() + b" " * 256 * 1024

    response = post_encoded(shipper, gzip.compress(padded))

    assert get_error_summary(response) == (413, "payload-too-large")


@pytest.mark.parametrize(
    "corrupt",
    [gzip.decompress, lambda data: data[:-4], lambda data: data + data],
    ids=["not compressed", "truncated", "trailing data"],
)
def test_invalid_gzip_error_names_the_encoding(reference, shipper, corrupt):
    body = corrupt(gzip.compress(json.dumps(build_submission(reference)).encode()))

    response = post_encoded(shipper, body)

    assert get_error_summary(response) == (400, "malformed-json")
    assert "gzip" in response.json()["detail"]
    assert not ExecutionOutcome.objects.exists()


def test_other_encodings_are_unsupported(reference, shipper):
    body = json.dumps(build_submission(reference))

    response = post_encoded(shipper, body, encoding="br")

    assert get_error_summary(response) == (415, "unsupported-media-type")
    assert post_encoded(shipper, body, encoding="identity").status_code == 201
