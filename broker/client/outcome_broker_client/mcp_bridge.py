"""`outcome-broker-client mcp`: relays MCP messages between a host's stdio and the broker's `/mcp`.

A message is forwarded byte for byte, so that the broker's checks see the numbers and keys that the
host sent. The bridge adds the access token, the retries, and the headers of the HTTP transport.
"""

import argparse
import base64
import codecs
import sys
from collections.abc import Iterable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, BinaryIO

import httpx
from anyio.from_thread import start_blocking_portal

from outcome_broker_client.calls import MAX_WAIT_SECONDS, get_write_safety
from outcome_broker_client.clients import AsyncClient
from outcome_broker_client.errors import BrokerError
from outcome_broker_client.flows import Flow, operation
from outcome_broker_client.responses import read_json
from outcome_broker_client.serialization import decode_json, encode_json
from outcome_broker_client.session import Call, Safety
from outcome_broker_client.types import JsonObject

if TYPE_CHECKING:
    from argparse import _SubParsersAction

MAX_ATTEMPTS = 4
"""Fewer than the client's default, so that an error reaches the model before the host times out."""
READ_ONLY_TOOLS = ("get_effect", "find_effects")
VERSION_META_KEY = "io.modelcontextprotocol/protocolVersion"
PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR = -32700, -32600, -32603


def add_parser(subparsers: "_SubParsersAction[argparse.ArgumentParser]") -> None:
    description = "Serve the broker's MCP tools on standard input and output, for a desktop host."
    parser = subparsers.add_parser("mcp", help=description, description=description)
    parser.set_defaults(run=run_bridge)


def run_bridge(_arguments: argparse.Namespace) -> int:
    client = McpClient.from_environment(max_attempts=MAX_ATTEMPTS)
    Bridge(client, sys.stdout.buffer).relay_lines(sys.stdin.buffer)
    return 0


class McpClient(AsyncClient):
    @operation
    def send_message(
        self, content: bytes, headers: dict[str, str], safety: Safety
    ) -> Flow[tuple[JsonObject, bytes]]:
        """Send a JSON-RPC request. Return its response, both parsed and as received."""
        call = Call(
            "POST",
            "/mcp",
            safety,
            content,
            {"Accept": "application/json, text/event-stream", **headers},
            wait=MAX_WAIT_SECONDS,
            is_result=_is_json_rpc_response,
            parse=lambda response: (read_json(response), response.content),
        )
        return self._session.execute_call(call)


class Bridge:
    """Relays requests concurrently, so that one which waits delays no other."""

    def __init__(self, client: McpClient, output: BinaryIO) -> None:
        self._client = client
        self._output = output
        self._negotiated_version: str | None = None

    def relay_lines(self, lines: Iterable[bytes]) -> None:
        """Relay each message in `lines`, and return when every request has its response."""
        pending: dict[object, Future[None]] = {}
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(self._client):
            for line in lines:
                content = line.removeprefix(codecs.BOM_UTF8).strip()
                message = portal.call(self._parse_message, content)
                if "id" in message:
                    pending = {key: each for key, each in pending.items() if not each.done()}
                    future = portal.start_task_soon(self._relay_request, message, content)
                    pending[message["id"]] = future
                # The broker is stateless and ignores notifications, so none is forwarded.
                elif message.get("method") == "notifications/cancelled":
                    request_id = _get_object(message, "params").get("requestId")
                    if isinstance(request_id, str | int) and request_id in pending:
                        pending.pop(request_id).cancel()
            wait(pending.values())

    def _parse_message(self, content: bytes) -> JsonObject:
        """Return the request or notification in `content`. Otherwise report it, and return {}."""
        if not content:
            return {}
        try:
            message = decode_json(content)
        except (ValueError, ArithmeticError, RecursionError):
            self._write_error(None, PARSE_ERROR, "The line is not UTF-8 JSON.")
            return {}
        if not isinstance(message, dict) or not isinstance(message.get("id", ""), str | int):
            detail = "Send one JSON-RPC object on each line, with a string or integer id."
            self._write_error(None, INVALID_REQUEST, detail)
            return {}
        return message

    async def _relay_request(self, request: JsonObject, content: bytes) -> None:
        headers = self._build_headers(request)
        try:
            response, raw = await self._client.send_message(content, headers, _get_safety(request))
        except BrokerError as error:
            print(f"outcome-broker-client: {error}", file=sys.stderr)
            self._write_failure(request, str(error))
            return
        if request.get("method") == "initialize":
            self._negotiated_version = _get_object(response, "result").get("protocolVersion")
        if response.get("id") is None:  # The broker refused the message before it read the id.
            raw = encode_json(response | {"id": request["id"]})
        self._write_line(raw)

    def _build_headers(self, request: JsonObject) -> dict[str, str]:
        params = _get_object(request, "params")
        version = _get_object(params, "_meta").get(VERSION_META_KEY, self._negotiated_version)
        values = {
            "MCP-Protocol-Version": version,
            "Mcp-Method": request.get("method"),
            "Mcp-Name": params.get("name"),
        }
        return {
            name: _encode_header_value(value)
            for name, value in values.items()
            if isinstance(value, str)
        }

    def _write_failure(self, request: JsonObject, text: str) -> None:
        """Report a tool call's failure as its result, which a host shows to the model."""
        if request.get("method") != "tools/call":
            self._write_error(request["id"], INTERNAL_ERROR, text)
            return
        content = [{"type": "text", "text": text}]
        result = {"resultType": "complete", "isError": True, "content": content}
        self._write_line(encode_json({"jsonrpc": "2.0", "id": request["id"], "result": result}))

    def _write_error(self, request_id: object, code: int, text: str) -> None:
        error = {"code": code, "message": text}
        self._write_line(encode_json({"jsonrpc": "2.0", "id": request_id, "error": error}))

    def _write_line(self, content: bytes) -> None:
        """Runs only on the event loop's thread. In JSON, a raw line break is only white space."""
        self._output.write(b" ".join(content.splitlines()) + b"\n")
        self._output.flush()


def _get_safety(request: JsonObject) -> Safety:
    params = _get_object(request, "params")
    if request.get("method") != "tools/call" or params.get("name") in READ_ONLY_TOOLS:
        return Safety.READ
    return get_write_safety(params.get("arguments"))


def _is_json_rpc_response(response: httpx.Response) -> bool:
    """A JSON-RPC error can have status 400 or 404. A problem has another media type."""
    is_json = response.headers.get("Content-Type", "").startswith("application/json")
    return response.is_success or (is_json and response.status_code in (400, 404))


def _get_object(parent: JsonObject, name: str) -> JsonObject:
    value: Any = parent.get(name)
    return value if isinstance(value, dict) else {}


def _encode_header_value(value: str) -> str:
    """Return `value`, in MCP's Base64 form if an HTTP header cannot carry it unchanged."""
    if value.isascii() and value.isprintable() and value == value.strip() and value[:2] != "=?":
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="
