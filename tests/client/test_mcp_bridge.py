import asyncio
import io
import json
import sys
import threading

import httpx
import mcp
import pytest

from outcome_broker_client.cli import main
from outcome_broker_client.mcp_bridge import Bridge, McpClient
from tests.support.client import CLIENT_PROJECT
from tests.support.coroutines import run_coroutine
from tests.support.effects import CANCEL

ARGUMENTS = {"input": {"subscriptionId": "sub-381"}, "deduplicationKey": "ticket-1"}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_official_client_calls_tools_through_the_command(shipper, billing, portal_url, mode):
    environment = {
        "BROKER_URL": portal_url,
        "CLIENT_ID": str(shipper.client),
        "CLIENT_SECRET": shipper.secret,
        "PYTHONPATH": str(CLIENT_PROJECT),
    }
    command = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "outcome_broker_client", "mcp"], env=environment
    )

    async def call_tools():
        async with mcp.Client(command, mode=mode, read_timeout_seconds=60) as host:
            assert (host.protocol_version >= "2026") == (mode == "auto")
            names = {tool.name for tool in (await host.list_tools()).tools}
            calls = [ARGUMENTS, ARGUMENTS, {"input": ARGUMENTS["input"]}]
            return names, [await host.call_tool(CANCEL, arguments) for arguments in calls]

    names, (first, replay, keyless) = run_coroutine(call_tools())

    assert names >= {CANCEL, "get_effect", "find_effects"}
    assert (first.structured_content["outcome"], len(billing.sent)) == ("COMMITTED", 1)
    assert replay.structured_content == first.structured_content
    assert keyless.is_error
    assert "deduplicationKey" in keyless.content[0].text


def build_tool_call(request_id, arguments=ARGUMENTS):
    params = {"name": CANCEL, "arguments": arguments}
    message = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}
    return json.dumps(message).encode()


def relay_lines(lines, handle_message):
    """Return the messages that the bridge writes for `lines`."""

    async def handle_request(request):
        if request.url.path == "/oauth/token":
            return httpx.Response(200, json={"access_token": "token", "expires_in": 3600})
        return await handle_message(request)

    transport, output = httpx.MockTransport(handle_request), io.BytesIO()
    client = McpClient(
        "http://localhost", client_id="a", client_secret="b", max_attempts=2, transport=transport
    )
    Bridge(client, output).relay_lines(lines)
    return [json.loads(line) for line in output.getvalue().splitlines()]


def test_lost_responses_resend_only_a_keyed_call_byte_for_byte():
    keyed = build_tool_call(1).replace(b'"sub-381"', b"0.12345678901234567890")
    keyless, received = build_tool_call(2, {"input": {}}), []

    async def drop_response(request):
        received.append(request.content)
        raise httpx.ReadError("lost")

    responses = relay_lines([keyed + b"\r\n", keyless], drop_response)

    assert sorted(received) == [keyed, keyed, keyless]
    assert [each["result"]["isError"] for each in responses] == [True, True]
    assert all("may have applied" in each["result"]["content"][0]["text"] for each in responses)


def test_problem_inside_a_json_rpc_error_reaches_the_model():
    async def refuse_message(_request):
        problem = {"code": "insufficient-scope", "status": 403, "detail": "Ask.", "errors": []}
        return httpx.Response(403, json={"jsonrpc": "2.0", "id": None, "error": {"data": problem}})

    [response] = relay_lines([build_tool_call(1)], refuse_message)

    assert response["result"]["content"][0]["text"] == "403 insufficient-scope: Ask."


def test_invalid_lines_get_errors_and_the_bridge_continues():
    async def refuse_message(_request):
        error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32602, "message": "Invalid."}}
        return httpx.Response(
            400, content=json.dumps(error, indent=1), headers={"Content-Type": "application/json"}
        )

    lines = [b"\n", b"{", b"\xff", b"[]", b'{"id": []}', b'{"method": "a"}', build_tool_call("é")]

    assert [(each["id"], each["error"]["code"]) for each in relay_lines(lines, refuse_message)] == [
        *[(None, -32700)] * 2,
        *[(None, -32600)] * 2,
        ("é", -32602),
    ]


def test_waiting_call_blocks_no_other_and_can_be_cancelled():
    second_arrived = threading.Event()

    async def block_first_call(request):
        if (request_id := json.loads(request.content)["id"]) == 1:
            await asyncio.sleep(60)
        second_arrived.set()
        return httpx.Response(200, json={"jsonrpc": "2.0", "id": request_id, "result": {}})

    def generate_lines():
        yield from (build_tool_call(1), build_tool_call(2))
        assert second_arrived.wait(30)
        yield b'{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}'

    assert [each["id"] for each in relay_lines(generate_lines(), block_first_call)] == [2]


def test_command_names_missing_variables(monkeypatch, capsys):
    monkeypatch.setenv("BROKER_URL", "http://localhost")
    monkeypatch.setenv("CLIENT_ID", " ")
    monkeypatch.delenv("CLIENT_SECRET", raising=False)

    assert main(["mcp"]) == 1
    assert capsys.readouterr() == (
        "",
        "outcome-broker-client: Set CLIENT_ID, CLIENT_SECRET in the environment.\n",
    )
