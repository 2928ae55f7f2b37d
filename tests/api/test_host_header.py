from tests.support.partner import get_error_summary


def test_unknown_host_is_always_rejected_after_an_allowed_host(shipper):
    assert shipper.get("/events").status_code == 200

    responses = [shipper.http.get("/events", headers={"Host": "other.example"}) for _ in range(2)]

    assert [get_error_summary(response) for response in responses] == [(400, "bad-request")] * 2
