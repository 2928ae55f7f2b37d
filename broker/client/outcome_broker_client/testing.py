"""`FakeBroker`: scripted effects for a partner's unit tests, with no network and no sleeping."""

import re
from collections import deque
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

import httpx

from outcome_broker_client import errors
from outcome_broker_client.clients import AsyncClient, Client
from outcome_broker_client.errors import ProblemError
from outcome_broker_client.fake_effects import FakeEffects, FakeResult
from outcome_broker_client.flows import Sleep, Step
from outcome_broker_client.inputs import Proposal
from outcome_broker_client.serialization import decode_json, encode_json
from outcome_broker_client.types import Effect, JsonObject

__all__ = ["LOST_RESPONSE", "FakeBroker", "FakeResult"]

LOST_RESPONSE = "lost-response"
"""A step of a script: the next request is applied, and its response never arrives."""
MAX_UNCHANGED_WAITS = 5000

ScriptStep: TypeAlias = str | FakeResult | type[ProblemError]
_FakeClientType = TypeVar("_FakeClientType", "_FakeClient", "_FakeAsyncClient")
_Reply: TypeAlias = tuple[int, object]

_URL = "https://fake-broker.invalid"
_EFFECT_PATH = re.compile(r"/effects/(?P<id>[^/]+)(?P<suffix>/[a-z]+)?")
_EQUALITY_FILTERS = {"outcome", "reason", "action", "deduplicationKey", "executionReferenceId"}


class FakeBroker:
    """Serves the real `Client` and `AsyncClient` from a script of `steps`.

    Each new proposal takes the next step. So does each read of an effect that is not final; a read
    that waits takes steps until the effect is. A step is one of:

    - an outcome, or a `FakeResult`, which also sets the reason, claim or output;
    - an approval status: `pending` for a proposal, and then how it ends. `approved` also takes the
      following step, as the outcome of the new effect;
    - a `ProblemError` subclass or `LOST_RESPONSE`, which applies to the next request of any kind.

    A resent key returns its effect, as it does from the broker. A request that the script does not
    cover raises `AssertionError`.
    """

    def __init__(self, *steps: ScriptStep) -> None:
        self.remaining_steps: deque[ScriptStep] = deque(steps)
        self.requests: list[httpx.Request] = []
        """Every request except those for a token."""
        self.proposals: list[Proposal] = []
        """The body of each distinct proposal. A resend adds none."""
        self.elapsed_seconds = 0.0
        """The simulated time that the clients have slept and waited."""
        self._effects = FakeEffects()
        self._responses: dict[tuple[str, str], _Reply] = {}
        self._unchanged_wait_count = 0

    def add_steps(self, *steps: ScriptStep) -> None:
        self.remaining_steps.extend(steps)

    def set_response(self, method: str, path: str, body: object, *, status: int = 200) -> None:
        """Respond to every `method` request for `path` with the JSON `body`."""
        self._responses[method.upper(), path] = status, body

    def create_client(self, **options: Any) -> Client:
        """Return a `Client` of this fake. `options` are those of its constructor."""
        return self._connect_client(_FakeClient, options)

    def create_async_client(self, **options: Any) -> AsyncClient:
        """Return an `AsyncClient` of this fake. `options` are those of its constructor."""
        return self._connect_client(_FakeAsyncClient, options)

    def _connect_client(
        self, client_class: type[_FakeClientType], options: dict[str, Any]
    ) -> _FakeClientType:
        transport = httpx.MockTransport(self._handle_request)
        client = client_class(
            _URL, client_id="fake", client_secret="fake", transport=transport, **options
        )
        client.fake = self
        client._session.get_time = lambda: self.elapsed_seconds
        return client

    def _handle_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.path == "/oauth/token":
            token = {"access_token": uuid4().hex, "token_type": "Bearer", "expires_in": 3600}
            return _build_response(200, token | {"scope": ""})
        self.requests.append(request)
        step = self._peek_step()
        if isinstance(step, type):
            self.remaining_steps.popleft()
            return _build_response(*_build_problem(step))
        if step == LOST_RESPONSE:
            self.remaining_steps.popleft()
            self._route_request(request)
            raise httpx.ReadTimeout("The script lost the response.", request=request)
        return _build_response(*self._route_request(request))

    def _route_request(self, request: httpx.Request) -> _Reply:
        method, path = request.method, request.url.path
        body = decode_json(request.content or b"{}")
        wait = int(request.headers.get("Prefer", "wait=0").removeprefix("wait="))
        if (method, path) in self._responses:
            return self._responses[method, path]
        if (method, path) == ("POST", "/effects"):
            return self._propose_effect(body, wait)
        if (method, path) == ("GET", "/effects"):
            return self._list_effects(dict(request.url.params))
        if parts := _EFFECT_PATH.fullmatch(path):
            if not (effect := self._effects.by_id.get(parts["id"])):
                return _build_problem(errors.NotFoundError)
            match method, parts["suffix"]:
                case ("GET", None) | ("POST", "/recoveries"):
                    self._advance_effect(effect, wait)
                    return 200, effect
                case "POST", "/withdrawals":
                    return self._resolve_approval(effect, "withdrawn")
                case "POST", "/approvals":
                    status = "approved" if body["decision"] == "approve" else "denied"
                    return self._resolve_approval(effect, status)
        raise AssertionError(f"FakeBroker has no response for {method} {path}. Use set_response.")

    def _propose_effect(self, body: Any, wait: int) -> _Reply:
        required = ("action", "input", "deduplicationKey")
        if missing := [name for name in required if body.get(name) in (None, "")]:
            return _build_problem(errors.ValidationFailedError, missing_fields=missing)
        body = {name: value for name, value in body.items() if value is not None}
        if effect := self._effects.by_key.get(body["deduplicationKey"]):
            if body not in self.proposals:
                return _build_problem(errors.IdempotencyConflictError)
            status = 200
        else:
            effect = self._effects.add_proposal(body, self._take_result(allow_pending=True))
            self.proposals.append(body)
            status = 201
        if wait:
            self._advance_effect(effect, wait)
        return status, effect

    def _list_effects(self, query: dict[str, str]) -> _Reply:
        query.pop("limit", None)
        if unsupported := query.keys() - _EQUALITY_FILTERS:
            raise AssertionError(f"FakeBroker cannot filter by {unsupported}. Use set_response.")
        items = [each for each in self._effects.by_id.values() if query.items() <= each.items()]
        return 200, {"items": items, "next": None}

    def _resolve_approval(self, effect: Effect, status: str) -> _Reply:
        current = effect["approval"] and effect["approval"]["status"]
        if current not in ("pending", status):
            code, problem = _build_problem(errors.ApprovalNotPendingError)
            return code, problem | {"approvalStatus": current}
        if current == "pending":
            result = self._take_result() if status == "approved" else None
            self._effects.resolve_approval(effect, status, result)
        return 201 if current == "pending" else 200, self._effects.get_final_effect(effect)

    def _advance_effect(self, effect: Effect, wait: int) -> None:
        """Apply one step to `effect`, or with `wait` every step that applies."""
        while result := self._peek_result():
            if not self._effects.can_apply(effect, result):
                break
            self.remaining_steps.popleft()
            if result.is_approval_status:
                self._resolve_approval(effect, result.outcome)
            else:
                self._effects.add_result(effect, result)
            if not wait:
                return
        if wait and not self._effects.is_settled(effect):
            self.elapsed_seconds += wait
            self._unchanged_wait_count += 1
            if self._unchanged_wait_count > MAX_UNCHANGED_WAITS:
                raise AssertionError(f"The script has no step that ends effect {effect['id']}.")

    def _peek_step(self) -> ScriptStep | None:
        return self.remaining_steps[0] if self.remaining_steps else None

    def _peek_result(self) -> FakeResult | None:
        step = self._peek_step()
        if isinstance(step, str) and step != LOST_RESPONSE:
            return FakeResult(step)
        return step if isinstance(step, FakeResult) else None

    def _take_result(self, *, allow_pending: bool = False) -> FakeResult:
        result = self._peek_result()
        if result is None or (
            result.is_approval_status and not (allow_pending and result.outcome == "pending")
        ):
            raise AssertionError(
                f"A new effect needs an outcome, not the step {self._peek_step()}."
            )
        self.remaining_steps.popleft()
        return result


class _FakeClient(Client):
    fake: FakeBroker

    def _perform_step(self, step: Step) -> httpx.Response | None:
        if isinstance(step, Sleep):
            self.fake.elapsed_seconds += step.seconds
            return None
        return super()._perform_step(step)


class _FakeAsyncClient(AsyncClient):
    fake: FakeBroker

    async def _perform_step(self, step: Step) -> httpx.Response | None:
        if isinstance(step, Sleep):
            self.fake.elapsed_seconds += step.seconds
            step = Sleep(0)
        return await super()._perform_step(step)


def _build_problem(
    error_class: type[ProblemError], *, missing_fields: list[str] | None = None
) -> tuple[int, JsonObject]:
    code, status = error_class.code, error_class.status or 500
    return status, {
        "type": f"/docs/problems#{code}",
        "title": code,
        "status": status,
        "code": code,
        "detail": "FakeBroker returned this problem.",
        "errors": [
            {"code": "required", "pointer": f"/{name}", "detail": "This field is required."}
            for name in missing_fields or ()
        ],
    }


def _build_response(status: int, body: object) -> httpx.Response:
    headers = {"Content-Type": "application/json" if status < 400 else "application/problem+json"}
    if status in (429, 503):
        headers["Retry-After"] = "1"
    return httpx.Response(status, headers=headers, content=encode_json(body))
