import jsonschema
import pytest

from outcome_broker_client import errors
from outcome_broker_client.testing import LOST_RESPONSE, FakeBroker, FakeResult
from tests.support.coroutines import run_coroutine
from tests.support.openapi import get_document


def build_proposal(key="ticket-1"):
    return {"action": "refund", "input": {"amount": 5}, "deduplicationKey": key}


def assert_matches_schema(body, name):
    components = get_document()["components"]
    schema = {"$ref": f"#/components/schemas/{name}", "components": components}
    jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).validate(
        body
    )
    assert body.keys() <= components["schemas"][name]["properties"].keys()


@pytest.mark.parametrize(
    ("steps", "first_outcome", "final_outcome"),
    [
        (["COMMITTED"], "COMMITTED", "COMMITTED"),
        (["NOT_DISPATCHED"], "NOT_DISPATCHED", "NOT_DISPATCHED"),
        (["UNKNOWN", "UNKNOWN", errors.UnavailableError, "DISPROVED"], "UNKNOWN", "DISPROVED"),
        ([errors.RateLimitedError, LOST_RESPONSE, "COMMITTED"], "COMMITTED", "COMMITTED"),
        (["pending", "approved", "UNKNOWN", "COMMITTED"], "NOT_DISPATCHED", "COMMITTED"),
        (["pending", "pending", "denied"], "NOT_DISPATCHED", "NOT_DISPATCHED"),
        (["pending", "expired"], "NOT_DISPATCHED", "NOT_DISPATCHED"),
    ],
)
def test_script_plays_in_order_and_matches_the_document(steps, first_outcome, final_outcome):
    fake = FakeBroker(*steps)
    client = fake.create_client()

    first = client.propose_effect(build_proposal())
    final = client.wait_for_effect(first["id"])

    assert (first["outcome"], final["outcome"]) == (first_outcome, final_outcome)
    assert (final["id"] != first["id"]) == ("approved" in steps)
    assert (fake.proposals, list(fake.remaining_steps)) == ([build_proposal()], [])
    for effect in (first, final, *client.list_effects()):
        assert_matches_schema(effect, "Effect")


def test_each_scripted_problem_raises_its_class_and_matches_the_document():
    fake = FakeBroker()
    client = fake.create_client(max_attempts=1)
    for error_class in errors.ProblemError.classes_by_code.values():
        fake.add_steps(*[error_class] * (2 if error_class.status == 401 else 1))
        with pytest.raises(error_class) as raised:
            client.propose_effect(build_proposal())

        assert_matches_schema(raised.value.problem, "Problem")


def test_keys_behave_as_on_the_broker():
    client = FakeBroker(FakeResult("COMMITTED", output={"number": 42}), "DISPROVED").create_client()

    first, second, replay = (client.propose_effect(build_proposal(key)) for key in "aba")

    assert (first["output"], second["outcome"], replay) == ({"number": 42}, "DISPROVED", first)
    assert list(client.list_effects(deduplicationKey="b")) == [second]
    with pytest.raises(errors.IdempotencyConflictError):
        client.propose_effect(build_proposal("a") | {"input": {}})
    with pytest.raises(errors.ValidationFailedError, match="/deduplicationKey"):
        client.propose_effect(build_proposal(None))
    with pytest.raises(AssertionError, match="needs an outcome"):
        client.propose_effect(build_proposal("c"))


def test_pending_approval_times_out_and_can_be_withdrawn():
    fake = FakeBroker("pending")
    client = fake.create_client()
    effect_id = client.propose_effect(build_proposal())["id"]

    with pytest.raises(errors.WaitTimeoutError, match="awaiting approval") as raised:
        client.wait_for_effect(effect_id, timeout=600)
    withdrawn = client.withdraw_effect(effect_id, {"reason": "No longer needed."})

    assert (raised.value.effect["id"], fake.elapsed_seconds) == (effect_id, 600)
    assert withdrawn["approval"]["status"] == "withdrawn"
    with pytest.raises(errors.ApprovalNotPendingError):
        client.decide_approval(effect_id, {"decision": "approve", "reason": "Too late."})


def test_async_client_and_an_unrecognized_outcome():
    async def propose_twice():
        async with FakeBroker(
            "UNKNOWN", "COMMITTED", "ACKNOWLEDGED"
        ).create_async_client() as client:
            assert (await client.propose_effect(build_proposal(), wait=5))["outcome"] == "COMMITTED"
            await client.propose_effect(build_proposal("other"))

    with pytest.raises(errors.UnrecognizedOutcomeError, match="ACKNOWLEDGED"):
        run_coroutine(propose_twice())


def test_other_endpoints_need_a_response():
    fake = FakeBroker()
    fake.set_response("GET", "/execution-outcomes/a", {"id": "a"})
    client = fake.create_client()

    assert client.get_outcome("a") == {"id": "a"}
    with pytest.raises(AssertionError, match="no response for GET /execution-outcomes/b"):
        client.get_outcome("b")
