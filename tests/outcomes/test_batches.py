import json
import re

from outcomes.models import ExecutionOutcome
from tests.support.outcomes import (
    OutcomeFactory,
    ReferenceFactory,
    build_correction,
    build_submission,
)
from tests.support.partner import get_error_summary
from tests.support.races import hold_lock

PATH = "/execution-outcomes/batch"


def get_statuses(results):
    return [result["status"] for result in results]


def test_each_item_gets_its_own_result_in_order(reference, shipper):
    head = OutcomeFactory(reference=reference)
    correction = build_correction(supersedes=str(head.id))
    foreign_reference = ReferenceFactory(between=["carrier", "outsider"])
    too_large = build_submission(reference, routeObservations={"a": "x" * 256 * 1024})

    results = shipper.submit_batch(
        correction,
        7,
        correction,
        build_correction(supersedes=str(head.id)),
        build_submission(foreign_reference),
        too_large,
        build_submission(reference, "completed", version=3, supersedes=None),
    )

    assert get_statuses(results) == [201, 422, 200, 409, 404, 413, 201]
    assert results[0]["outcome"] == results[2]["outcome"]
    assert results[3]["problem"]["headOutcomeId"] == results[0]["outcome"]["id"]
    assert ExecutionOutcome.objects.count() == 3


def test_backfill_sends_every_status_with_version_one(reference, shipper, settings):
    settings.BROKER_RACE_WINDOW = 0
    statuses = ["planned", "inProgress", "inProgress", "completed"]

    results = shipper.submit_batch(*(build_submission(reference, status) for status in statuses))

    assert [result["outcome"]["referenceVersion"] for result in results] == [2, 3, 4, 5]
    history = shipper.list(f"/execution-references/{reference.id}/outcomes")
    ids = [record["id"] for record in history]
    assert [record["supersededByOutcomeId"] for record in history] == [*ids[1:], None]


def test_backfill_can_be_fixed_and_resent(reference, shipper, settings):
    settings.BROKER_RACE_WINDOW = 0
    items = [
        build_submission(reference, status) for status in ("planned", "inProgress", "completed")
    ]

    first = shipper.submit_batch(*items[:2], items[2] | {"actualTimeRange": None})

    assert get_statuses(first) == [201, 201, 422]
    assert get_statuses(shipper.submit_batch(*items)) == [200, 200, 201]


def test_replayed_backfill_item_does_not_affect_later_items(reference, shipper):
    planned = build_submission(reference, "planned")
    in_progress, later, last = (build_submission(reference) for _ in range(3))

    results = shipper.submit_batch(planned, in_progress, in_progress, later, planned, last)

    assert get_statuses(results) == [201, 201, 200, 201, 200, 201]
    assert [result["outcome"]["referenceVersion"] for result in results] == [2, 3, 3, 4, 2, 5]


def test_version_replaced_by_the_batchs_own_correction_is_stale(reference, shipper):
    head = OutcomeFactory(reference=reference)

    results = shipper.submit_batch(
        build_correction(supersedes=str(head.id)), build_submission(reference, version=2)
    )

    assert results[1]["problem"]["code"] == "stale-resource-version"


def test_text_that_cannot_be_stored_fails_only_its_own_item(reference, shipper):
    items = [build_submission(reference, deduplicationKey="\ud800"), build_submission(reference)]

    assert get_statuses(shipper.post(PATH, json.dumps({"items": items})).json()["items"]) == [
        422,
        201,
    ]


def test_batch_is_limited_to_a_thousand_items(reference, shipper):
    template = build_submission(reference)
    items = [template | {"deduplicationKey": str(number)} for number in range(1001)]

    assert get_error_summary(shipper.post(PATH, {"items": items})) == (413, "payload-too-large")
    assert get_error_summary(shipper.post(PATH, b" " * (8 * 1024 * 1024 + 1))) == (
        413,
        "payload-too-large",
    )
    assert shipper.submit_batch() == []
    assert set(get_statuses(shipper.submit_batch(*items[:1000]))) == {201}


def test_envelope_is_validated(shipper):
    assert get_error_summary(shipper.post(PATH, [])) == (422, "validation-failed", "")
    assert get_error_summary(shipper.post(PATH, {"items": {}})) == (
        422,
        "validation-failed",
        "/items",
    )
    assert get_error_summary(shipper.post(PATH, {"items": [], "x": 1})) == (
        422,
        "validation-failed",
        "/x",
    )
    assert get_error_summary(shipper.post(PATH, '{"items":[1],"items":[]}')) == (
        422,
        "validation-failed",
        "",
    )


def build_large_submission(reference, status="inProgress"):
    return build_submission(reference, status, routeObservations={"trace": "x " * 70_000})


def test_backfill_stays_current_in_a_large_batch(reference, shipper, settings):
    settings.BROKER_RACE_WINDOW = 0
    items = [
        build_large_submission(reference, status)
        for status in ("planned", "inProgress", "completed")
    ]

    assert get_statuses(shipper.submit_batch(*items[:2])) == [201, 201]
    assert get_statuses(shipper.submit_batch(*items)) == [200, 200, 201]


def test_trailing_syntax_error_rejects_a_large_batch_before_any_write(reference, shipper):
    lines = json.dumps(
        {"items": [build_large_submission(reference) for _ in range(3)]}, indent=1
    ).splitlines()
    lines[-4] += ","

    response = shipper.post(PATH, "\n".join(lines))

    assert get_error_summary(response) == (400, "malformed-json")
    assert re.search(rf"line ({len(lines) - 3}|{len(lines) - 2}),", response.json()["detail"])
    assert not ExecutionOutcome.objects.exists()


def test_unescaped_quotes_are_not_parsed_as_one_oversized_item(reference, shipper):
    notes = ["48 inch pallet", *["x-" * 25_000] * 40, "48 inch pallet", "none"]
    items = [build_submission(reference, routeObservations={"note": note}) for note in notes]
    text = json.dumps({"items": items}).replace(" inch", '"')

    assert get_error_summary(shipper.post(PATH, text)) == (400, "malformed-json")
    assert not ExecutionOutcome.objects.exists()


def test_batch_that_fails_stores_nothing(reference, shipper):
    locked = ReferenceFactory()
    items = [
        build_large_submission(reference),
        build_large_submission(locked),
        build_large_submission(reference, "completed"),
    ]

    with hold_lock(locked):
        assert get_error_summary(shipper.post(PATH, {"items": items})) == (503, "unavailable")

    assert not ExecutionOutcome.objects.exists()
    assert get_statuses(shipper.submit_batch(*items)) == [201, 201, 201]


def test_batch_that_needs_too_much_memory_to_parse_is_rejected(shipper):
    body = b'{"items":[[%b[]]]}' % (b"[[]]," * 1_000_000)

    assert get_error_summary(shipper.post(PATH, body)) == (413, "payload-too-large")


def test_deeply_nested_item_of_a_large_batch_fails_alone(reference, shipper):
    items = [
        *(json.dumps(build_large_submission(reference)) for _ in range(4)),
        "[" * 5000 + "]" * 5000,
    ]

    response = shipper.post(PATH, f'{{"items":[{",".join(items)}]}}')

    assert get_statuses(response.json()["items"]) == [201, 201, 201, 201, 400]


def test_item_size_limit_ignores_indentation_and_escapes(reference, shipper):
    huge = build_submission(reference, routeObservations={"points": [1.2345] * 200_000})
    indented = build_submission(reference, routeObservations={"points": [[1, 2]] * 20_000})
    escaped = build_submission(reference, routeObservations={"note": "<" * 250_000})
    go_encoded = json.dumps(escaped).replace("<", r"\u003c")
    items = json.dumps(huge), json.dumps(indented, indent=12), go_encoded

    response = shipper.post(PATH, f'{{"items":[{",".join(items)}]}}')

    assert min(map(len, items)) > 1_500_000
    assert get_statuses(response.json()["items"]) == [413, 201, 201]
