"""The client against the real application."""

import asyncio
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pytest

from outcome_broker_client import AsyncClient, Client, errors, verify_chain
from outcome_broker_client.testing import FakeBroker
from tests.support.client import create_client, create_wsgi_transport
from tests.support.coroutines import run_coroutine
from tests.support.effects import build_cancel_body
from tests.support.outcomes import build_correction, build_submission
from tests.support.partner import Partner

WHY = {"reason": "The customer asked."}


def test_outcomes_keep_decimals_and_verify(shipper, carrier, reference):
    client = create_client(shipper)
    numbers = {"ratio": Decimal("0.10"), "tiny": Decimal("1e-7"), "count": Decimal("3")}
    period = {"start": datetime(2026, 3, 2, 8, tzinfo=UTC), "end": "2026-03-02T17:00:00+01:00"}
    body = build_submission(reference, "completed", by="shipper", routeObservations=numbers)
    body["actualTimeRange"] = period

    assert client.dry_run_submission(body)["wouldRespond"] == 201
    assert list(client.get_history(reference.id)) == []
    first = client.submit_outcome(body)
    head = client.correct_outcome(first["id"], build_correction("completed"))
    history = list(client.get_history(reference.id, limit=1))

    assert first["routeObservations"] == numbers
    assert verify_chain(history) == head["digest"]
    for damaged in (history[1:], history[::-1], [history[0] | {"status": "cancelled"}]):
        with pytest.raises(errors.VerificationError):
            verify_chain(damaged)
    with pytest.raises(errors.StaleResourceVersionError) as raised:
        client.correct_outcome(first["id"], build_correction())
    assert raised.value.problem["headOutcomeId"] == head["id"]
    assert raised.value.request_id in str(raised.value)
    assert client.get_evidence(reference.id).count(".") == 2


def test_lost_response_is_resent_and_dispatches_once(shipper, billing):
    statuses, application = [], create_wsgi_transport()

    def drop_created_response(request):
        response = application.handle_request(request)
        statuses.append(response.status_code)
        if response.status_code == 201:
            response.close()
            raise httpx.ReadError("lost")
        return response

    client = create_client(shipper, transport=httpx.MockTransport(drop_created_response))
    effect = client.propose_effect(build_cancel_body())

    assert (effect["outcome"], statuses, len(billing.sent)) == ("COMMITTED", [200, 201, 200], 1)
    fake_effect = FakeBroker("COMMITTED").create_client().propose_effect(build_cancel_body())
    assert fake_effect.keys() == effect.keys()


def test_wait_follows_an_approval_to_its_effect(shipper, billing):
    billing.install(approval={"when": "true", "expires": 3600})
    client, approver = create_client(shipper), create_client(Partner("shipper"))
    proposal = client.propose_effect(build_cancel_body())
    with pytest.raises(errors.WaitTimeoutError, match="awaiting approval"):
        client.wait_for_effect(proposal["id"], timeout=0)

    assert approver.get_approval(proposal["id"])["input"] == {"subscriptionId": "sub-381"}
    approved = approver.decide_approval(proposal["id"], WHY | {"decision": "approve"})
    effect = client.wait_for_effect(proposal["id"])

    assert (effect["id"], effect["outcome"], len(billing.sent)) == (approved["id"], "COMMITTED", 1)
    with pytest.raises(errors.ApprovalNotPendingError):
        client.withdraw_effect(proposal["id"], WHY)


def test_credentials_and_scopes(shipper):
    impostor = Client(
        "http://localhost",
        client_id=str(shipper.client),
        client_secret="private-secret",
        transport=create_wsgi_transport(),
    )
    with pytest.raises(errors.TokenError, match="invalid_client") as raised:
        list(impostor.list_relationships())
    with pytest.raises(errors.InsufficientScopeError):
        list(create_client(shipper, scopes=["effects:read"]).list_relationships())

    assert "private-secret" not in f"{raised.value!r} {raised.value} {impostor!r}"


def test_async_client_runs_concurrent_calls_over_http(shipper, billing, portal_url, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    credentials = {"client_id": str(shipper.client), "client_secret": shipper.secret}

    async def propose_and_list():
        async with AsyncClient(portal_url, **credentials) as client:
            bodies = [build_cancel_body(f"sub-{number}") for number in range(3)]
            await asyncio.gather(*map(client.propose_effect, bodies))
            pages = [page async for page in client.iterate_event_pages(limit=2)]
            return [effect async for effect in client.list_effects(limit=2)], pages

    effects, pages = run_coroutine(propose_and_list())

    assert [effect["outcome"] for effect in effects] == ["COMMITTED"] * 3
    assert (sum(len(page["items"]) for page in pages), pages[-1]["items"]) == (3, [])
