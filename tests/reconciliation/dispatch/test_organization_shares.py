"""One organization cannot exhaust an action for the others."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciliation.rules.shares import compute_shares
from reconciliation.specs.inputs import InputSchema
from tests.support.effects import build_cancel_body, get_state, propose_cancel
from tests.support.loopback import Gate, respond_with
from tests.support.waiting import wait_until

BOTH, SHIPPER_ONLY = ["shipper", "carrier"], ["shipper"]


def count_accepted(partner, count):
    responses = [
        partner.post("/effects", build_cancel_body(f"{partner.id}-{n}")) for n in range(count)
    ]
    return [response.status_code for response in responses].count(201)


@pytest.mark.parametrize(("organizations", "counts"), [(BOTH, [6, 2]), (SHIPPER_ONLY, [8])])
def test_max_unknown_is_shared(billing, shipper, carrier, organizations, counts):
    billing.install(max_unknown=8, organizations=organizations)
    billing.records_response = respond_with(404)

    partners = [shipper, carrier][: len(organizations)]

    assert [count_accepted(partner, 9) for partner in partners] == counts
    assert len(billing.sent) == 8


def test_concurrency_is_shared(billing, shipper, carrier):
    billing.install(concurrency=4)
    gate, handle_call = Gate(respond_with(200)), billing.provider.script
    billing.provider.script = lambda call: gate if "held" in call.target else handle_call(call)

    with ThreadPoolExecutor(3) as threads:
        held = threads.map(
            lambda name: propose_cancel(shipper, name), ["held-1", "held-2", "held-3"]
        )
        try:
            wait_until(lambda: len(billing.sent) == 3)
            assert shipper.post("/effects", build_cancel_body("fourth")).status_code == 429
            assert get_state(propose_cancel(carrier)) == ("COMMITTED", None)
        finally:
            gate.open()

    assert (len(list(held)), len(billing.sent)) == (3, 4)


def test_every_organization_has_capacity_within_the_limit():
    for limit in range(2, 70):
        for organization_count in range(1, limit // 2 + 2):
            shares, counts = compute_shares(limit, organization_count), []
            for _ in range(organization_count):
                counts.append(0)
                while shares.has_capacity(total_count=sum(counts), own_count=counts[-1]):
                    counts[-1] += 1

            assert min(counts) >= 1
            assert limit / 2 <= counts[0] <= sum(counts) <= limit


def test_unauthorized_input_is_not_validated(billing, outsider, monkeypatch):
    monkeypatch.setattr(InputSchema, "find_errors", lambda *_: pytest.fail("It was validated."))

    effect = propose_cancel(outsider, "a" * 24 + "_")

    assert get_state(effect) == ("NOT_DISPATCHED", "not-authorized")
    assert effect["subject"] == f"subscription:{'a' * 24}_"
