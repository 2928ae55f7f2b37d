"""One guarded effect as a Restate virtual object, keyed by subject, with two journaled steps."""

import os
import ssl
from functools import cache

import aiohttp
import restate

subscription = restate.VirtualObject("Subscription")
app = restate.app([subscription])


@cache
def get_session(*, keep_alive):
    context = ssl.create_default_context(cafile=os.environ["BILLING_CA_FILE"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The test CA has no key identifiers.
    connector = aiohttp.TCPConnector(ssl=context, limit=0, force_close=not keep_alive)
    return aiohttp.ClientSession(os.environ["BILLING_URL"], connector=connector)


async def call_billing(method, name, keep_alive=True):
    session = get_session(keep_alive=keep_alive)
    async with session.request(method, f"/subscriptions/{name}", raise_for_status=True) as response:
        return await response.json()


@subscription.handler()
async def cancel_subscription(context: restate.ObjectContext, request: dict) -> dict:
    """With `keepAlive` false, the dispatch opens a new connection, as the broker's always does."""
    name, keep_alive = request["subscriptionId"], request["keepAlive"]
    await context.run_typed(
        "dispatch", call_billing, method="DELETE", name=name, keep_alive=keep_alive
    )
    body = await context.run_typed("verify", call_billing, method="GET", name=name)
    if body != {"id": name, "status": "canceled"}:
        raise restate.TerminalError(f"Subscription {name} is not cancelled.")
    return {"outcome": "COMMITTED"}
