"""Tokens, retries and errors of both clients, with scripted responses and a simulated clock."""

import asyncio
import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import httpx
import pytest

from outcome_broker_client import AsyncClient, Client, clients, errors
from tests.support.coroutines import run_coroutine

PROPOSAL = {"action": "refund", "input": {}, "deduplicationKey": "ticket-1"}
EFFECT = {"id": "effect-1", "outcome": "COMMITTED"}
CREDENTIALS = {"client_id": "client", "client_secret": "private-secret"}


def build_problem(status, code, **headers):
    problem = {"status": status, "code": code, "detail": "Refused.", "errors": []}
    return httpx.Response(status, json=problem, headers=headers)


class ScriptedBroker:
    """Each of `responses` is a response, a JSON body, or an exception. The last one repeats."""

    def __init__(self, client_class):
        self.responses, self.requests, self.sleeps = [], [], []
        self.token_responses, self.token_count, self.now = [], 0, 0
        transport = httpx.MockTransport(self.handle_request)
        self.client = client_class("http://localhost/base/", transport=transport, **CREDENTIALS)
        self.client._session.get_time = lambda: self.now

    def call(self, name, *arguments, responses=(EFFECT,), **keywords):
        self.responses = list(responses)
        result = getattr(self.client, name)(*arguments, **keywords)
        if inspect.isasyncgen(result):
            result = collect_items(result)
        if inspect.iscoroutine(result):
            return run_coroutine(result)
        return list(result) if inspect.isgenerator(result) else result

    def handle_request(self, request):
        if request.url.path == "/base/oauth/token":
            self.token_count += 1
            token = {"access_token": f"token-{self.token_count}", "expires_in": 3600}
            response = self.token_responses.pop(0) if self.token_responses else token
        else:
            self.requests.append(request)
            response = self.responses.pop(0) if self.responses[1:] else self.responses[0]
        if isinstance(response, Exception):
            raise response
        if isinstance(response, dict):
            return httpx.Response(200, json=response)
        # A client consumes a response, so send a copy.
        return httpx.Response(
            response.status_code, headers=response.headers, content=response.content
        )


async def collect_items(iterator):
    return [item async for item in iterator]


@pytest.fixture(params=[Client, AsyncClient])
def broker(request, monkeypatch):
    broker = ScriptedBroker(request.param)

    def record_sleep(seconds):
        broker.sleeps.append(seconds)
        broker.now += seconds
        return asyncio.sleep(0) if request.param is AsyncClient else None

    for module in ("time", "asyncio"):
        monkeypatch.setattr(clients, module, SimpleNamespace(sleep=record_sleep))
    return broker


def test_keyed_write_is_resent_unchanged_and_honours_retry_after(broker):
    dated = {
        "Date": "Sat, 09 Jan 2027 10:00:00 GMT",
        "Retry-After": "Sat, 09 Jan 2027 10:00:40 GMT",
    }
    failures = [
        httpx.ReadTimeout("lost"),
        build_problem(429, "rate-limited", **{"Retry-After": "20"}),
        httpx.Response(502, html="<h1>Bad gateway</h1>", headers=dated),
        build_problem(401, "unauthenticated"),
    ]

    assert broker.call("propose_effect", PROPOSAL, responses=[*failures, EFFECT]) == EFFECT
    assert len(broker.requests) == 5
    assert len({request.content for request in broker.requests}) == 1
    assert [int(seconds) for seconds in broker.sleeps] == [0, 20, 40]
    assert broker.requests[-1].headers["Authorization"] == "Bearer token-2"


@pytest.mark.parametrize(
    "call",
    [
        ("create_webhook", {"url": "https://carrier.example"}),
        ("rotate_webhook_secret", "id"),
        ("replay_webhook", "id", {"after": "start"}),
        ("delete_webhook", "id"),
        ("recover_effect", "id", {"reason": "Check again."}),
        ("propose_effect", {"action": "refund", "input": {}}),
        ("record_outcomes", [PROPOSAL, {}]),
    ],
    ids=lambda call: call[0],
)
def test_write_without_a_key_is_sent_once(broker, call):
    for count, failure in enumerate(
        [httpx.ReadError("lost"), build_problem(503, "unavailable")], 1
    ):
        with pytest.raises(errors.BrokerError, match=r"may have applied.*not idempotent") as raised:
            broker.call(*call, responses=[failure, EFFECT])

        assert (len(broker.requests), raised.value.may_have_been_applied) == (count, True)
    if call[0] == "propose_effect":
        assert broker.requests[0].content == b'{"action":"refund","input":{}}'


@pytest.mark.parametrize(
    ("responses", "request_count", "may_have_been_applied"),
    [
        ([httpx.ConnectError("refused")], 8, False),
        ([httpx.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED]")], 1, False),
        ([httpx.ReadError("lost"), httpx.ConnectError("refused")], 8, True),
        ([build_problem(422, "validation-failed")], 1, False),
        ([httpx.ReadError("lost"), build_problem(403, "insufficient-scope")], 2, True),
        ([build_problem(401, "unauthenticated")], 2, False),
        ([build_problem(429, "rate-limited", **{"Retry-After": "3600"})], 1, False),
        ([httpx.Response(200, html="<h1>Sign in</h1>")], 1, True),
        ([httpx.Response(307, headers={"Location": "/elsewhere"})], 1, False),
    ],
)
def test_error_says_whether_a_write_may_have_been_applied(
    broker, responses, request_count, may_have_been_applied
):
    with pytest.raises(errors.BrokerError) as raised:
        broker.call("propose_effect", PROPOSAL, responses=responses)

    error = pickle.loads(pickle.dumps(raised.value))
    assert len(broker.requests) == request_count
    assert error.may_have_been_applied is may_have_been_applied
    assert ("never under a new key" in str(error)) is may_have_been_applied


def test_token_error_after_a_lost_response_says_that_the_write_may_have_been_applied(broker):
    broker.call("get_effect", "id")
    broker.token_responses = [httpx.Response(401, json={"error": "invalid_client"})]
    responses = [httpx.ReadError("lost"), build_problem(401, "unauthenticated")]

    with pytest.raises(errors.TokenError, match=r"invalid_client.*may have applied"):
        broker.call("propose_effect", PROPOSAL, responses=responses)


def test_token_is_retried_reused_and_renewed_before_it_expires(broker):
    broker.token_responses = [httpx.ReadError("lost"), build_problem(503, "unavailable")]
    for broker.now in (0, 3000, 3500):
        broker.call("rotate_webhook_secret", "id")

    tokens = [request.headers["Authorization"] for request in broker.requests]
    assert tokens == ["Bearer token-3", "Bearer token-3", "Bearer token-4"]


def test_threads_that_all_get_401_share_one_new_token():
    barrier, tokens = threading.Barrier(4, timeout=30), []

    def handle_request(request):
        if request.url.path == "/oauth/token":
            tokens.append(f"token-{len(tokens)}")
            return httpx.Response(200, json={"access_token": tokens[-1], "expires_in": 3600})
        if request.headers["Authorization"] == "Bearer token-0":
            barrier.wait()
            return build_problem(401, "unauthenticated")
        return httpx.Response(200, json=EFFECT)

    client = Client(
        "http://localhost", transport=httpx.MockTransport(handle_request), **CREDENTIALS
    )
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(client.get_effect, "abcd")) == [EFFECT] * 4
    assert tokens == ["token-0", "token-1"]


def test_list_continues_past_an_empty_page_and_keeps_its_filters(broker):
    pages = [{"items": [1], "next": "a"}, {"items": [], "next": "b&"}, {"items": [2], "next": None}]
    since = datetime(2027, 1, 9, tzinfo=UTC)

    items = broker.call("list_outcomes", head=True, submittedAfter=since, responses=pages)

    assert items == [1, 2]
    assert dict(broker.requests[-1].url.params) == {
        "head": "true",
        "submittedAfter": "2027-01-09T00:00:00+00:00",
        "after": "b&",
    }


@pytest.mark.parametrize(
    "effect",
    [{}, {"outcome": "ACKNOWLEDGED"}, {"outcome": []}, EFFECT | {"approval": {"status": "new"}}],
)
def test_unrecognized_outcome_raises(broker, effect):
    with pytest.raises(errors.UnrecognizedOutcomeError, match="may have applied"):
        broker.call("propose_effect", PROPOSAL, responses=[effect])
    with pytest.raises(errors.UnrecognizedOutcomeError):
        broker.call("list_effects", responses=[{"items": [EFFECT, effect], "next": None}])


def test_unrecognized_problem_code_raises_the_base_class(broker):
    with pytest.raises(errors.ProblemError, match="409 newer-code") as raised:
        broker.call("get_effect", "id", responses=[build_problem(409, "newer-code")])

    assert type(raised.value) is errors.ProblemError


def test_dry_run_that_the_broker_ignored_raises(broker):
    with pytest.raises(errors.UnexpectedResponseError, match=r"ignored dryRun.*may have applied"):
        broker.call("dry_run_submission", PROPOSAL)


def test_wait_that_ends_early_pauses_between_reads(broker):
    with pytest.raises(errors.WaitTimeoutError, match=r"still UNKNOWN after 2\.5 seconds"):
        broker.call(
            "wait_for_effect", "id", timeout=2.5, responses=[EFFECT | {"outcome": "UNKNOWN"}]
        )

    assert broker.sleeps == [1, 1, 0.5]
    assert [each.headers.get("Prefer") for each in broker.requests] == [
        "wait=2",
        "wait=1",
        None,
        None,
    ]
    assert broker.requests[0].extensions["timeout"]["read"] == 62


def test_id_stays_one_path_segment(broker):
    broker.call("get_effect", "a?b#c %2F")
    for invalid_id in ("", ".", "..", "id/recoveries", "../webhooks", None):
        with pytest.raises((ValueError, TypeError), match=" id"):
            broker.call("get_effect", invalid_id)

    assert [each.url.raw_path for each in broker.requests] == [b"/base/effects/a%3Fb%23c%20%252F"]


@pytest.mark.parametrize(
    "value",
    [
        Decimal("0.12345678901234567890"),
        Decimal(2**53),
        Decimal("NaN"),
        Decimal("1e-999999"),
        float("inf"),
        datetime(2027, 1, 9),  # noqa: DTZ001
        {1, 2},
    ],
)
def test_value_with_no_exact_json_form_is_named_and_not_sent(broker, value):
    with pytest.raises((ValueError, TypeError), match=r"^/input/a~1b/0: "):
        broker.call("propose_effect", PROPOSAL | {"input": {"a/b": [value]}})

    assert broker.requests == []


@pytest.mark.parametrize(
    "url",
    [
        "",
        "broker.example",
        "ftp://broker.example",
        "http://a:private@b",
        "http://b/?a",
        "http://b:x",
    ],
)
def test_invalid_url_is_refused_without_repeating_it(url):
    with pytest.raises(errors.ConfigurationError, match="URL must") as raised:
        Client(url, **CREDENTIALS)

    assert "private" not in str(raised.value)
