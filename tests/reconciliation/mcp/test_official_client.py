"""The official MCP client against a real server. It validates each result against its schema."""

import asyncio
import sys

import pytest

from tests.reconciliation.recipes.manual import read_code_blocks
from tests.support.coroutines import run_coroutine
from tests.support.effects import CANCEL, get_state
from tests.support.loopback import reset_connection
from tests.support.machine import ROOT
from tests.support.mcp import connect, create_auth
from tests.support.partner import Partner


class TokenStorage:
    tokens = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens


async def call_cancel(client, key, subscription="sub-381"):
    arguments = {"input": {"subscriptionId": subscription}, "deduplicationKey": key}
    result = await client.call_tool(CANCEL, arguments)
    return result.structured_content, result.content[0].text, result.is_error


async def assert_each_outcome(client, billing, operator):
    tools = (await client.list_tools()).tools
    assert [tool.name for tool in tools] == [CANCEL, "get_effect", "find_effects"]

    refused, text, is_error = await call_cancel(client, "no-id", subscription=381)
    assert (get_state(refused), is_error) == (("NOT_DISPATCHED", "invalid-input"), True)
    assert "/input/subscriptionId" in text
    assert billing.sent == []

    billing.applies = False  # The provider acknowledges the request, and does nothing.
    disproved, text, is_error = await call_cancel(client, "first")
    assert (disproved["outcome"], is_error) == ("DISPROVED", False)
    assert "Subscription sub-381 is still active." in text
    assert (await call_cancel(client, "blind-retry"))[0]["reason"] == "decision-required"
    decision = operator.post(f"/effects/{disproved['id']}/decisions", {"reason": "Asked again."})
    assert decision.status_code == 201

    def lose_response_and_records(handler):
        billing.disable_records()
        reset_connection(handler)

    billing.applies, billing.replies = True, lose_response_and_records
    unknown, text, is_error = await call_cancel(client, "second")
    assert (get_state(unknown), is_error) == (("UNKNOWN", "verifier-unavailable"), False)
    assert "Do not repeat" in text
    assert f'get_effect with {{"id": "{unknown["id"]}", "wait": 30}}' in text
    blocked, text, _ = await call_cancel(client, "third")
    assert (blocked["reason"], blocked["blockedBy"]) == ("unresolved-effect", unknown["id"])
    assert f'"id": "{unknown["id"]}"' in text

    waiter = asyncio.create_task(client.call_tool("get_effect", {"id": unknown["id"], "wait": 60}))
    assert not (await asyncio.wait([waiter], timeout=0.2))[0]
    billing.enable_records()
    operator.post(f"/effects/{unknown['id']}/recoveries", {"reason": "Billing is back."})
    committed = (await waiter).structured_content
    assert committed == operator.get(f"/effects/{unknown['id']}").json()
    assert (committed["outcome"], committed["claim"]) == (
        "COMMITTED",
        "Subscription sub-381 is cancelled.",
    )
    assert (await call_cancel(client, "second"))[0] == committed
    assert len(billing.sent) == 2


async def cancel_through_bridge(environment):
    from mcp import Client, StdioServerParameters

    bridge = StdioServerParameters(
        command=sys.executable,
        args=["-m", "outcome_broker_client", "mcp"],
        env=environment | {"PYTHONPATH": str(ROOT / "broker" / "client")},
    )
    async with Client(bridge) as client:
        return (await call_cancel(client, "desktop", subscription="sub-383"))[0]


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
def test_client_discovers_its_token_and_reaches_all_four_outcomes(
    billing, serve, monkeypatch, capsys
):
    from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider

    url = serve(BROKER_ACTIONS=billing.path).url
    agent = Partner("shipper", scopes=["effects:read", "effects:write"])
    operator = Partner("shipper", url=url)
    # The SDK's earlier flow, which is given neither the issuer nor the scopes.
    provider = ClientCredentialsOAuthProvider(
        f"{url}/mcp", TokenStorage(), str(agent.client), agent.secret
    )

    async def run_clients():
        async with connect(url, create_auth(url, agent)) as client:
            assert client.protocol_version == "2026-07-28"
            await assert_each_outcome(client, billing, operator)
        async with connect(url, provider, mode="legacy") as client:
            assert client.protocol_version == "2025-11-25"
            return await client.call_tool("find_effects", {"subject": "subscription:sub-381"})

    page = run_coroutine(run_clients()).structured_content

    outcomes = [effect["outcome"] for effect in page["items"]]
    assert outcomes == ["DISPROVED", "NOT_DISPATCHED", "COMMITTED", "NOT_DISPATCHED"]

    # The manual's two ways to connect, on subscriptions that are still unused.
    variables = {"BROKER_URL": url, "CLIENT_ID": str(agent.client), "CLIENT_SECRET": agent.secret}
    for name, value in (variables | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    billing.replies = reset_connection
    sample = read_code_blocks("agents.md", "python")
    exec(sample.replace("asyncio.run(", "run_coroutine("), {"run_coroutine": run_coroutine})
    assert capsys.readouterr().out == "Subscription sub-6640 is cancelled.\n"
    assert run_coroutine(cancel_through_bridge(variables))["outcome"] == "COMMITTED"
