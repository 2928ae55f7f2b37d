"""A mock billing system on loopback, with injectable faults that real providers exhibit."""

import json
import threading
from collections import defaultdict
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

URL_VARIABLE = "DEMO_BILLING_URL"
PLANS_URL_VARIABLE = "DEMO_PLANS_URL"

Json = dict[str, Any]
Response = tuple[int, Json]


class Fault(Enum):
    """A fault injected into the next write to one subscription or charge."""

    IGNORED = auto()
    """The write is acknowledged but not applied."""
    FAILS = auto()
    """The write gets a 502 and is not applied."""
    UNREADABLE = auto()
    """The write is applied, and the next read gets a 503."""
    LATE = auto()
    """The write is applied, but the next read returns stale data."""
    UNDER_REVIEW = auto()
    """The subscription's status becomes neither active nor cancelled."""


def is_european(name: str) -> bool:
    """Return whether an outage affects the resource `name`. Others remain verifiable during one."""
    return "-eu-" in name


class BillingSystem:
    def __init__(self) -> None:
        self.has_outage = False
        self.faults: dict[str, Fault] = {}
        self.subscriptions = defaultdict[str, Json](lambda: {"status": "active", "plan": "basic"})
        self._refunds = defaultdict[str, list[Json]](list)
        self._next_read_responses: dict[str, Response] = {}
        self._lock = threading.Lock()

    def handle_request(self, method: str, path: str, body: Json) -> Response:
        with self._lock:
            match method, [unquote(part) for part in path.strip("/").split("/")]:
                case "GET", ["v1", "subscriptions" | "refunds" as kind, name]:
                    return self._read_resource(kind, name)
                case _, ["v1", "subscriptions" | "refunds" as kind, name]:
                    return self._write_resource(kind, name, body or {"status": "canceled"})
                case _, ["outage"]:
                    self.has_outage = self.has_outage and method != "DELETE"
                    return 200, {"on": self.has_outage}
                case "POST", ["hooks", "working"]:
                    return 200, {}
                case "POST", ["hooks", "failing"]:
                    return _UNAVAILABLE
            return 404, {"error": "Unknown URL."}

    def _read_resource(self, kind: str, name: str) -> Response:
        if self.has_outage and is_european(name):
            return _UNAVAILABLE
        return self._next_read_responses.pop(name, None) or (200, self._get_resource(kind, name))

    def _get_resource(self, kind: str, name: str) -> Json:
        if kind == "refunds":
            return {"charge": name, "data": list(self._refunds[name])}
        return {"id": name, **self.subscriptions[name]}

    def _write_resource(self, kind: str, name: str, change: Json) -> Response:
        match self.faults.pop(name, None):
            case Fault.IGNORED:
                return _ACCEPTED
            case Fault.FAILS:
                return 502, {"error": "Bad gateway."}
            case Fault.UNREADABLE:
                self._next_read_responses[name] = _UNAVAILABLE
            case Fault.LATE:
                self._next_read_responses[name] = 200, self._get_resource(kind, name)
            case Fault.UNDER_REVIEW:
                change = {"status": "under_review"}
        if kind == "refunds":
            self._refunds[name].append(change)
        else:
            self.subscriptions[name].update(change)
        return _ACCEPTED


_ACCEPTED: Response = 200, {"accepted": True}
_UNAVAILABLE: Response = 503, {"error": "The service is unavailable. Try again later."}


class BillingServer(ThreadingHTTPServer):
    """An HTTP server for `billing`. It binds its port, but refuses connections until `start`."""

    request_queue_size = 128

    def __init__(self, billing: BillingSystem) -> None:
        super().__init__(("127.0.0.1", 0), _RequestHandler, bind_and_activate=False)
        self.billing = billing
        self.socket.bind(self.server_address)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"

    def start(self) -> None:
        self.server_activate()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _RequestHandler(BaseHTTPRequestHandler):
    server: BillingServer

    def send_json_response(self) -> None:
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.server.billing.handle_request(
            self.command, self.path, json.loads(request_body or "{}")
        )
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = send_json_response

    def log_message(self, format: str, *args: object) -> None:
        pass
