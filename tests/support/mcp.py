"""MCP clients: the official one, and single messages through a `Partner`."""

from contextlib import asynccontextmanager

REVISION = "2026-07-28"


def build_message(method, *, meta=None, **params):
    """Return the headers and the body of a request in the revision `REVISION`."""
    headers = {"MCP-Protocol-Version": REVISION, "Mcp-Method": method}
    if "name" in params:
        headers["Mcp-Name"] = params["name"]
    params["_meta"] = {
        "io.modelcontextprotocol/protocolVersion": REVISION,
        "io.modelcontextprotocol/clientCapabilities": {},
        **(meta or {}),
    }
    return headers, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def send_message(partner, method, **params):
    headers, body = build_message(method, **params)
    return partner.http.post("/mcp", json=body, headers=headers)


def call_tool(partner, name, arguments, **params):
    """Return the result of a tool call."""
    response = send_message(partner, "tools/call", name=name, arguments=arguments, **params)
    assert "result" in response.json(), response.text
    return response.json()["result"]


def list_tools(partner):
    tools = send_message(partner, "tools/list").json()["result"]["tools"]
    return {tool["name"]: tool for tool in tools}


def get_text(result):
    return result["content"][0]["text"]


def create_auth(url, partner):
    """Return the official client's client credentials flow, which discovers the token endpoint."""
    from mcp.client.oauth import ClientCredentialsAuth

    return ClientCredentialsAuth(
        f"{url}/mcp",
        issuer=url,
        client_id=str(partner.client),
        client_secret=partner.secret,
        scopes=["effects:read", "effects:write"],
    )


@asynccontextmanager
async def connect(url, auth, **options):
    """Yield the official client, connected to the server at `url`."""
    # Imported here, so that collecting the tests does not load the SDK.
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with (
        httpx2.AsyncClient(auth=auth, timeout=90, trust_env=False) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), **options) as client,
    ):
        yield client
