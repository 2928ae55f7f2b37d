"""One attempt, through the API, against each known provider and verifier failure."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest

from reconciliation import hashes
from reconciliation.models import Effect, EffectDetails, Evidence, Observation
from reconciliation.services.controls import is_disposal_paused, pause_actions, resume_actions
from tests.support import loopback
from tests.support.database import disable_triggers
from tests.support.effects import (
    ADMINISTRATOR,
    CANCEL,
    VERIFIER,
    EffectFactory,
    build_cancel_body,
    get_state,
    propose_cancel,
    release_effect,
)
from tests.support.events import read_feed
from tests.support.loopback import Gate, respond_with
from tests.support.partner import Partner, get_error_summary
from tests.support.races import call_and_disconnect
from tests.support.waiting import wait_until


def test_verified_cancellation_is_committed(billing, shipper):
    response = shipper.post("/effects", build_cancel_body(key="k1", onBehalfOf="agent-7"))

    effect = response.json()
    assert (response.status_code, response.headers["Location"]) == (201, f"/effects/{effect['id']}")
    [result] = effect["results"]
    assert effect == {
        "id": hashes.derive_effect_id("shipper", "k1"),
        "action": CANCEL,
        "subject": "subscription:sub-381",
        "deduplicationKey": "k1",
        "executionReferenceId": None,
        "onBehalfOf": "agent-7",
        "externalRefs": [],
        "follows": None,
        "submittedBy": shipper.caller.to_json(),
        "submittedAt": effect["submittedAt"],
        "outcome": "COMMITTED",
        "reason": None,
        "claim": "Subscription sub-381 is cancelled.",
        "inFlight": False,
        "foundWithoutDispatch": False,
        "output": None,
        "contradictions": [],
        "approval": None,
        "blockedBy": None,
        "released": False,
        "erased": False,
        "results": [result],
    }
    assert (result["kind"], result["relatedTo"], result["verifier"]) == ("original", None, VERIFIER)
    assert shipper.get(response.headers["Location"]).json() == effect
    [sent] = billing.sent
    assert (sent.method, sent.target) == ("DELETE", "/v1/subscriptions/sub-381")
    assert sent.headers["idempotency-key"] == effect["id"]
    [event], _ = read_feed(shipper)
    assert event["type"] == "broker.effect.result-recorded.v1"
    expected = {"effectId": effect["id"], "resultId": result["id"], "outcome": "COMMITTED"}
    assert expected.items() <= event["data"].items()


PROVIDERS = {
    "200": (respond_with(200, {"ok": True}), "ACKNOWLEDGED"),
    "204": (respond_with(204), "ACKNOWLEDGED"),
    "200 with NUL and bad UTF-8": (respond_with(200, b"\x00\xff\xed\xa0\x80"), "ACKNOWLEDGED"),
    "200 of a megabyte": (respond_with(200, b"x" * 2**20), "ACKNOWLEDGED"),
    "400": (respond_with(400), "REJECTED"),
    "429": (respond_with(429, **{"Retry-After": 0}), "REJECTED"),
    "412": (respond_with(412), "PRECONDITION_FAILED"),
    "202": (respond_with(202), "UNCERTAIN"),
    "408": (respond_with(408), "UNCERTAIN"),
    "500": (respond_with(500), "UNCERTAIN"),
    "502 with HTML": (respond_with(502, b"<h1>Bad gateway</h1>"), "UNCERTAIN"),
    "redirect to itself": (loopback.redirect_to_itself, "UNCERTAIN"),
    "reset": (loopback.reset_connection, "UNCERTAIN"),
    "closed": (loopback.respond_raw(b""), "UNCERTAIN"),
    "not HTTP": (loopback.respond_raw(b"hello\r\n\r\n"), "UNCERTAIN"),
    "cut short": (
        loopback.respond_raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"),
        "UNCERTAIN",
    ),
}
INCONCLUSIVE = ("UNKNOWN", "evidence-inconclusive")
UNAVAILABLE = ("UNKNOWN", "verifier-unavailable")
# Status, body (ID is the subscription) and expected state; None means DISPROVED if final.
RECORDS = {
    "present": (200, '{"id":"ID","status":"canceled"}', ("COMMITTED", None)),
    "absent": (200, '{"id":"ID","status":"active"}', None),
    "both": (200, '{"id":"ID","status":"both"}', ("UNKNOWN", "evidence-contradictory")),
    "neither": (200, '{"id":"ID","status":"past_due\\u0000"}', INCONCLUSIVE),
    "malformed": (200, '{"id":"ID","status":"canceled"\x00', INCONCLUSIVE),
    "down": (503, '{"id":"ID","status":"canceled"}', UNAVAILABLE),
}


def test_every_pairing_of_provider_and_verifier(billing, shipper):
    billing.verifier["present"] += " || body.status == 'both'"
    billing.verifier["absent"] += " || body.status == 'both'"
    billing.install()
    actual, expected = {}, {}

    for provider, (billing.replies, observed) in PROVIDERS.items():
        for record, (status, body, state) in RECORDS.items():
            name = f"sub-{len(actual)}"
            billing.records_response = respond_with(status, body.replace("ID", name).encode())
            effect = propose_cancel(shipper, name)
            stored = Observation.objects.get(effect=effect["id"]).observed
            actual[provider, record] = (*get_state(effect), stored, len(billing.sent) - len(actual))
            absent = ("UNKNOWN", "absence-not-final") if observed == "UNCERTAIN" else None
            expected[provider, record] = (*(state or absent or ("DISPROVED", None)), observed, 1)

    assert actual == expected


def test_timeout_bounds_the_whole_dispatch(billing, shipper):
    behaviours = {
        "silent": loopback.block_forever,
        "endless-header": loopback.stream_forever(b"HTTP/1.1 200 OK\r\nX: "),
        "endless-body": loopback.stream_forever(b"HTTP/1.0 200 OK\r\n\r\n"),
    }
    billing.action["provider"]["timeout"] = 3
    billing.install()
    billing.provider.script = lambda call: behaviours[call.target.rpartition("/")[2]]

    with ThreadPoolExecutor() as pool:
        effects = list(pool.map(lambda name: propose_cancel(shipper, name), behaviours))

    assert list(map(get_state, effects)) == [("UNKNOWN", "absence-not-final")] * 3
    assert list(Observation.objects.values_list("observed", flat=True)) == ["UNCERTAIN"] * 3
    assert get_state(propose_cancel(shipper, "silent")) == ("NOT_DISPATCHED", "unresolved-effect")
    assert len(billing.sent) == 3


def test_absence_is_not_final_before_final_after(billing, shipper):
    billing.verifier["final_after"] = 600
    billing.install()
    billing.applies = False

    effect = propose_cancel(shipper)

    assert get_state(effect) == ("UNKNOWN", "absence-not-final")
    assert "sub-381" not in effect["claim"]


def test_refused_connection_proves_that_nothing_was_sent(billing, shipper, dead_url):
    billing.document["connections"]["billing"]["url"] = dead_url
    billing.install()

    assert get_state(propose_cancel(shipper)) == ("NOT_DISPATCHED", "provider-unreachable")
    assert billing.reads == []
    assert Effect.objects.not_followed_up().count() == 1


def test_nothing_is_sent_once_the_deadline_has_passed(billing, shipper):
    billing.action["provider"]["timeout"] = 1e-6
    billing.install()

    assert get_state(propose_cancel(shipper)) == ("NOT_DISPATCHED", "deadline-passed")
    assert billing.sent == []


def test_observations_and_evidence_are_stored_but_never_returned(billing, shipper):
    billing.replies = respond_with(200, b"provider-words\x00\xff")
    billing.disable_records()

    effect = propose_cancel(shipper)

    serialized = [effect, shipper.list("/effects"), read_feed(shipper)]
    assert "-words" not in json.dumps(serialized)
    assert "ACKNOWLEDGED" not in json.dumps(serialized)
    assert bytes(Evidence.objects.get(read=None).content) == b"provider-words\x00\xff"
    assert Evidence.objects.get(read=None).text == "provider-words\\x00\\xff"
    assert "records-words" in Evidence.objects.get(read__purpose="original").text


def test_replay_never_dispatches_and_other_content_conflicts(billing, shipper, carrier):
    body = build_cancel_body(key="k", input={"subscriptionId": "s", "note": {"a": 120, "b": 2}})
    first = shipper.post("/effects", body)
    respelled = json.dumps(body | {"follows": None}).replace('"a": 120, "b": 2', '"b":2,"a":1.2e2')

    again = shipper.post("/effects", "\ufeff" + respelled)

    assert (again.status_code, again.headers["Idempotent-Replayed"]) == (200, "true")
    assert again.json() == first.json()
    for change in ({"input": {"subscriptionId": "t"}}, {"action": "x"}, {"onBehalfOf": "y"}):
        assert get_error_summary(shipper.post("/effects", body | change)) == (
            409,
            "idempotency-conflict",
        )
    assert len(billing.sent) == 1
    assert propose_cancel(carrier, "other", key="k")["id"] != first.json()["id"]


def test_keys_are_compared_exactly(billing, shipper):
    keys = ["Job-A", "job-a", "k1", "k1 ", "🚚", "".join(chr(0x4E00 + n * 37) for n in range(255))]

    effects = [propose_cancel(shipper, f"sub-{n}", key=key) for n, key in enumerate(keys)]

    assert [effect["deduplicationKey"] for effect in effects] == keys
    assert len(billing.sent) == len(keys)
    assert shipper.list("/effects", deduplicationKey="k1 ") == [effects[3]]


def test_first_reason_that_applies_is_recorded(billing, shipper, outsider):
    EffectFactory(subscription="sub-381")
    bad_input = {"input": {"subscriptionId": 381}}

    assert get_state(propose_cancel(outsider, action="nope", **bad_input))[1] == "unknown-action"
    assert get_state(propose_cancel(outsider, **bad_input))[1] == "not-authorized"
    assert get_state(propose_cancel(shipper, **bad_input))[1] == "invalid-input"
    assert get_state(propose_cancel(shipper)) == ("NOT_DISPATCHED", "unresolved-effect")
    assert billing.sent == billing.reads == []


def test_invalid_input_names_the_field_and_not_the_value(billing, shipper):
    billing.action["input"]["additionalProperties"] = False
    billing.install()
    cases = [
        ({}, "/input/subscriptionId"),
        ({"subscriptionId": ["secret"]}, "/input/subscriptionId"),
        ({"subscriptionId": "s", "a/b": "secret"}, "/input/a~1b"),
        (["secret"], "/input"),
        *(({"subscriptionId": text}, "/input/subscriptionId") for text in ("", " ", ".", "..")),
    ]

    for value, pointer in cases:
        effect = propose_cancel(shipper, input=value)

        assert get_state(effect) == ("NOT_DISPATCHED", "invalid-input")
        assert [error["pointer"] for error in effect["errors"]] == [pointer]
        assert "secret" not in json.dumps(effect["errors"])
        assert shipper.get(f"/effects/{effect['id']}").json() == effect
    assert billing.sent == []


def test_field_that_only_a_claim_or_the_verifier_needs_is_required_before_sending(billing, shipper):
    billing.verifier["path"] += "?note={note}"
    billing.install()

    assert propose_cancel(shipper)["errors"][0]["pointer"] == "/input/note"
    assert billing.sent == []


def test_malformed_request_records_nothing(billing, shipper):
    cases = [
        ({"input": None}, "/input"),
        ({"deduplicationKey": "k" * 256}, "/deduplicationKey"),
        ({"input": {"subscriptionId": "a\0"}}, "/input/subscriptionId"),
        ({"input": {"subscriptionId": "\ud800"}}, "/input/subscriptionId"),
        ({"input": {"note": 2**53 + 1}}, "/input/note"),
        ({"follows": "yesterday's"}, "/follows"),
        ({"outcome": "COMMITTED"}, "/outcome"),
    ]

    for change, pointer in cases:
        response = shipper.post("/effects", json.dumps(build_cancel_body() | change))
        assert get_error_summary(response) == (422, "validation-failed", pointer)
    assert not Effect.objects.exists()


def test_value_stays_one_path_segment_or_query_value(billing, shipper):
    billing.action["provider"]["path"] += "?by={organizationId}&note={note}"
    billing.install()

    effect = propose_cancel(shipper, input={"subscriptionId": "a/b?x=#\r\né", "note": "1&by=x"})

    assert effect["outcome"] == "COMMITTED"
    assert billing.sent[0].target == (
        "/v1/subscriptions/a%2Fb%3Fx%3D%23%0D%0A%C3%A9?by=shipper&note=1%26by%3Dx"
    )


def test_value_too_long_for_a_url_is_not_sent(billing, shipper):
    # Escaping makes each of these six bytes.
    effect = propose_cancel(shipper, "é" * 1400)

    assert get_state(effect) == ("NOT_DISPATCHED", "invalid-input")
    assert effect["errors"][0]["pointer"] == "/input/subscriptionId"
    assert billing.sent == []
    assert get_state(propose_cancel(shipper, "é" * 1300)) == ("COMMITTED", None)


def test_json_and_form_bodies(billing, shipper):
    body = "{'id': input.subscriptionId, 'metadata': {'effectId': effectId}, 'n': input.note}"
    note = [120.0, True, None, "a&b"]
    provider = billing.action["provider"] | {"method": "POST"}
    billing.install(provider=provider | {"json": body})
    as_json = propose_cancel(shipper, input={"subscriptionId": "a", "note": note})
    billing.install(provider=provider | {"form": body})
    as_form = propose_cancel(shipper, input={"subscriptionId": "b", "note": note})

    first, second = billing.sent
    assert first.headers["content-type"] == "application/json"
    assert json.loads(first.body) == {"id": "a", "metadata": {"effectId": as_json["id"]}, "n": note}
    assert dict(parse_qsl(second.body.decode())) == {
        "id": "b",
        "metadata[effectId]": as_form["id"],
        "n[0]": "120",
        "n[1]": "true",
        "n[3]": "a&b",
    }
    assert propose_cancel(shipper, "c")["errors"][0]["pointer"] == "/input/note"
    injected = {"subscriptionId": "d", "note": {"x]&[y": 1}}
    assert get_state(propose_cancel(shipper, input=injected))[1] == "invalid-input"
    assert len(billing.sent) == 2


@pytest.mark.parametrize("kind", ["json", "form"])
def test_number_that_is_not_finite_is_never_sent_as_null(billing, shipper, kind):
    body = "{'lines': [{'amount': double(input.note)}]}"
    billing.install(provider={"connection": "billing", "path": "/v1/refunds", kind: body})

    effect = propose_cancel(shipper, input={"subscriptionId": "a", "note": "NaN"})

    assert get_state(effect) == ("NOT_DISPATCHED", "invalid-input")
    assert "NaN" in effect["errors"][0]["detail"]
    assert not billing.sent


def test_in_flight_effect_is_unknown_and_holds_one_concurrency_slot(billing, shipper):
    billing.install(concurrency=1)
    billing.replies = gate = Gate(respond_with())
    body = build_cancel_body()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(call_and_disconnect, lambda: shipper.post("/effects", body))
        wait_until(gate.reached.is_set)
        replay = shipper.post("/effects", body)
        excess = shipper.post("/effects", build_cancel_body("sub-2", key="later"))
        gate.open()

    assert replay.status_code == 200
    assert (*get_state(replay.json()), replay.json()["inFlight"]) == ("UNKNOWN", None, True)
    assert replay.json()["results"] == []
    assert (get_error_summary(excess), excess.headers["Retry-After"]) == (
        (429, "rate-limited"),
        "1",
    )
    assert first.result().json()["outcome"] == "COMMITTED"
    assert shipper.post("/effects", build_cancel_body("sub-2", key="later")).status_code == 201


def test_pause_records_nothing_and_still_returns_replays(billing, shipper):
    propose_cancel(shipper, key="before")
    for actions in ([CANCEL], []):
        pause_actions(actions, actor=ADMINISTRATOR, reason="An outage")

        assert get_error_summary(shipper.post("/effects", build_cancel_body("b", "k"))) == (
            503,
            "action-paused",
        )
        assert shipper.post("/effects", build_cancel_body(key="before")).status_code == 200
        assert is_disposal_paused() == (actions == [])

        resume_actions(actions, actor=ADMINISTRATOR, reason="It is over")
    assert get_state(propose_cancel(shipper, "b", "k")) == ("COMMITTED", None)


def test_max_unknown_pauses_the_action_until_one_stops_blocking(billing, shipper):
    billing.install(max_unknown=2, organizations=["shipper"])
    EffectFactory(action="another")
    EffectFactory(in_flight=True)
    billing.disable_records()
    first, _ = propose_cancel(shipper, "a"), propose_cancel(shipper, "b")

    assert get_error_summary(shipper.post("/effects", build_cancel_body("c"))) == (
        503,
        "action-paused",
    )
    release_effect(first["id"])
    assert propose_cancel(shipper, "c")["outcome"] == "UNKNOWN"


def test_serialization_failure_returns_unknown_and_keeps_the_result(billing, shipper):
    effect = propose_cancel(shipper, key="k")
    with disable_triggers():
        EffectDetails.objects.update(claims={"committed": ""})

    for serialized in (propose_cancel(shipper, key="k"), *shipper.list("/effects")):
        assert get_state(serialized) == ("UNKNOWN", "projection-failed")
        assert "COMMITTED" not in json.dumps(serialized)
    assert Effect.objects.get(id=effect["id"]).outcome == "COMMITTED"
    assert len(billing.sent) == 1


def test_only_the_proposing_organization_sees_an_effect(billing, shipper, carrier):
    path = f"/effects/{propose_cancel(shipper)['id']}"

    assert get_error_summary(carrier.get(path)) == (404, "not-found")
    assert (
        carrier.list("/effects") == carrier.list("/effects", subject="subscription:sub-381") == []
    )
    assert read_feed(carrier)[0] == []
    for endpoint in ("decisions", "recoveries"):
        assert get_error_summary(carrier.post(f"{path}/{endpoint}", {"reason": "x"})) == (
            404,
            "not-found",
        )


def test_each_endpoint_needs_its_scope_and_records_never_change(billing, shipper):
    path = f"/effects/{propose_cancel(shipper)['id']}"
    other = Partner("shipper", scopes=["events:read"])

    responses = [
        other.get("/effects"),
        other.get(path),
        other.post("/effects", build_cancel_body()),
    ]
    responses += [
        other.post(f"{path}/{name}", {"reason": "x"}) for name in ("decisions", "recoveries")
    ]

    assert {get_error_summary(response) for response in responses} == {(403, "insufficient-scope")}
    assert {shipper.http.request(m, path).status_code for m in ("PUT", "PATCH", "DELETE")} == {405}


def test_lists_filter_and_page_oldest_first(billing, shipper):
    effect_ids = [
        str(effect.id)
        for effect in (
            EffectFactory(outcome="COMMITTED", subscription="Sub-1"),
            EffectFactory(action="refund"),
            EffectFactory(subscription="sub-1"),
        )
    ]

    def list_ids(**query):
        return [effect["id"] for effect in shipper.list("/effects", limit=1, **query)]

    assert list_ids() == effect_ids
    assert list_ids(outcome="UNKNOWN") == effect_ids[1:]
    assert list_ids(outcome="UNKNOWN", action="refund") == [effect_ids[1]]
    assert list_ids(subject=" subscription:SUB-1") == [effect_ids[0], effect_ids[2]]
    for name, value in {"outcome": "x", "after": "x", "executionReferenceId": "x", "y": 1}.items():
        response = shipper.get("/effects", **{name: value})
        assert get_error_summary(response) == (422, "validation-failed", f"/{name}")
