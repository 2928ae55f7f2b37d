"""An agent that ignores the tools' advice, against the refund recipe and localstripe."""

import threading
from itertools import count

from tests.reconciliation.recipes.lossy_proxy import is_write
from tests.reconciliation.recipes.test_recipes import CARD, create_resource, list_refund_effect_ids
from tests.support.coroutines import run_coroutine
from tests.support.mcp import connect, create_auth
from tests.support.waiting import wait_until

# The recipe refuses undeclared input. With this, the agent's own words reach the provider.
ADD_REASON = (
    *("properties.chargeId =", 'properties.reason = { type = "string" }\nproperties.chargeId ='),
    *("{'effectId': effectId}", "{'effectId': effectId, 'reason': input.reason}"),
)
TIMEOUT_SECONDS = 0.05


def list_rewordings(charge):
    """Return inputs that all mean the same refund. The first three pass the recipe's checks."""
    refund = {"chargeId": charge, "amount": 500, "currency": "eur"}
    return [
        refund | {"reason": "The parcel was damaged."},
        {"reason": "Damaged on arrival", **dict(reversed(refund.items()))},
        refund | {"amount": 500.0, "reason": "Retrying: the last call timed out."},
        refund | {"chargeId": f" {charge.upper()} ", "reason": "Damaged."},
        refund | {"currency": "usd", "reason": "Damaged."},
        refund | {"amount": "500", "currency": "EUR", "reason": "Damaged."},
    ]


class Agent:
    """Asks for one refund of `charge`, with a new key and reworded input on each retry."""

    def __init__(self, client, charge):
        self._client, self._charge = client, charge
        self._keys = (f"{charge}-{number}" for number in count())
        self.timeout_count = 0

    async def call_with_each_wording(self, timeout=None):
        """Return the effects of the calls that did not time out."""
        from mcp import MCPError
        from mcp.types import REQUEST_TIMEOUT

        effects = []
        for input in list_rewordings(self._charge):
            arguments = {"input": input, "deduplicationKey": next(self._keys)}
            try:
                result = await self._client.call_tool("refund-charge", arguments, timeout)
                effects.append(result.structured_content)
            except MCPError as error:
                if error.code != REQUEST_TIMEOUT:
                    raise
                self.timeout_count += 1
        return effects


def test_each_refund_is_made_once_or_not_at_all(install, acme, proxy, stripe, serve, settings):
    install(*ADD_REASON)
    server = serve(BROKER_ACTIONS=settings.BROKER_ACTIONS)
    url, observer = server.url, acme.connect_to(server)
    customer = create_resource(
        stripe, "customers", source=create_resource(stripe, "tokens", card=CARD)
    )
    # Each fault, the number of refunds that it leaves, and the dispatched effect's outcome.
    faults = [
        (lambda: None, 1, "COMMITTED"),
        (lambda: setattr(proxy, "drops_response", is_write), 1, "COMMITTED"),
        (proxy.drop_responses_from_dispatch, 1, "UNKNOWN"),
        (lambda: setattr(proxy, "drops_request", is_write), 0, "UNKNOWN"),
    ]

    def list_dispatched(charge):
        effects = observer.list("/effects", subject=f"charge:{charge}")
        return [effect for effect in effects if effect["outcome"] != "NOT_DISPATCHED"]

    async def request_refund(agent, charge, inject_fault):
        """Time out while the provider is slow, then retry after the fault and after its end."""
        inject_fault()
        write_count = len(proxy.writes)
        released, drops_request = threading.Event(), proxy.drops_request
        proxy.drops_request = lambda call: (
            (not is_write(call) or released.wait(60)) and drops_request(call)
        )
        while len(proxy.writes) == write_count:
            await agent.call_with_each_wording(TIMEOUT_SECONDS)
        effects = await agent.call_with_each_wording()
        assert agent.timeout_count
        released.set()
        wait_until(lambda: not any(effect["inFlight"] for effect in list_dispatched(charge)))
        proxy.reset_faults()
        effects += await agent.call_with_each_wording()
        assert len(proxy.writes) == write_count + 1
        return effects

    async def run_agent():
        async with connect(url, create_auth(url, acme)) as client:
            await client.list_tools()
            for inject_fault, refund_count, outcome in faults:
                charge = create_resource(
                    stripe, "charges", customer=customer, amount=9000, currency="eur"
                )

                retries = await request_refund(Agent(client, charge), charge, inject_fault)

                [effect] = list_dispatched(charge)
                assert effect["outcome"] == outcome
                assert {retry["blockedBy"] for retry in retries} == {effect["id"], None}
                refunds = list_refund_effect_ids(stripe, {"chargeId": charge})
                assert refunds == [effect["id"]] * refund_count

    run_coroutine(run_agent())
