"""Which effect answers for a change, over the histories that a subject can have."""

import random
from uuid import UUID

import pytest

from reconciliation.rules.answers import EffectSummary, find_answer


def build_history(*specifications):
    """Each specification is "change OUTCOME [name=value…]"; a change is "action" or "action/input".

    `follows` and `blocked_by` take an index into the history.
    """
    return [build_summary(index, *text.split()) for index, text in enumerate(specifications)]


def build_summary(index, change, outcome, *pairs):
    options = dict(pair.split("=") for pair in pairs)
    links = {
        name: UUID(int=int(options[name])) if name in options else None
        for name in ("follows", "blocked_by")
    }
    return EffectSummary(
        id=UUID(int=index),
        serial=UUID(int=index),
        organization_id=options.get("organization", "shipper"),
        action=change.partition("/")[0],
        repeat_digest=options.get("digest", change),
        committed_claim=options.get("claim", change) or None,
        outcome={"REFUSED": "NOT_DISPATCHED", "RELEASED": "UNKNOWN"}.get(outcome, outcome),
        reason=options.get("reason"),
        is_blocking=outcome == "UNKNOWN",
        is_contradicted="contradicted" in options,
        **links,
    )


def find_answers(history):
    return [
        find_answer(effect, history, verifies_effect_id=effect.action == "refund")
        for effect in history
    ]


HISTORIES = {
    "refused repeat": (
        ["cancel COMMITTED", "cancel REFUSED reason=already-committed blocked_by=0"],
        [0, 0],
    ),
    "repeat by another organization": (
        ["cancel COMMITTED", "cancel REFUSED organization=carrier reason=not-authorized"],
        [0, 0],
    ),
    "repeat with invalid input": (["cancel COMMITTED", "cancel REFUSED claim= digest=x"], [0, 0]),
    "repeat with another note": (["cancel DISPROVED", "cancel COMMITTED digest=x"], [1, 1]),
    "refusal and then success": (["cancel REFUSED", "cancel COMMITTED"], [1, 1]),
    "refusal alone": (["cancel REFUSED"], [0]),
    "retry in flight": (["cancel DISPROVED", "cancel UNKNOWN"], [1, 1]),
    "another action": (["cancel DISPROVED", "plan COMMITTED"], [0, 1]),
    "another input": (["plan/pro DISPROVED", "plan/basic COMMITTED"], [0, 1]),
    "blocked by another action": (["cancel UNKNOWN", "plan REFUSED blocked_by=0"], [0, 1]),
    "blocked by a later-retried attempt": (
        ["cancel DISPROVED", "cancel REFUSED blocked_by=0", "cancel COMMITTED"],
        [2, 2, 2],
    ),
    "blocked across another action": (
        ["cancel DISPROVED", "plan COMMITTED", "cancel REFUSED blocked_by=0"],
        [0, 1, 0],
    ),
    "blocked by an attempt that sent nothing": (
        ["cancel REFUSED", "cancel REFUSED blocked_by=0"],
        [0, 1],
    ),
    "blocker disposed of": (["cancel REFUSED reason=already-committed blocked_by=99"], [None]),
    "undone and then not sent": (
        ["cancel COMMITTED", "resume COMMITTED", "cancel REFUSED reason=provider-unreachable"],
        [0, 1, 2],
    ),
    "precondition fails after another action": (
        ["cancel COMMITTED", "plan COMMITTED", "cancel REFUSED reason=precondition-failed"],
        [0, 1, 0],
    ),
    "deliberate repeat not sent": (["cancel COMMITTED", "cancel REFUSED follows=0"], [0, 1]),
    "released and then retried": (["cancel RELEASED", "cancel DISPROVED"], [1, 1]),
    "erased and then retried": (["cancel DISPROVED claim=", "cancel COMMITTED"], [1, 1]),
    "two amounts": (["refund/5 DISPROVED", "refund/9 COMMITTED"], [0, 1]),
    "two amounts, erased": (["refund/5 DISPROVED claim=", "refund/9 COMMITTED claim="], [0, 1]),
    "another amount refused": (["refund/5 COMMITTED", "refund/9 REFUSED"], [0, 1]),
    "equal amounts for two items": (
        ["refund/5 DISPROVED", "refund/5 COMMITTED digest=x"],
        [0, 1],
    ),
    "refund retried": (["refund/5 DISPROVED", "refund/5 COMMITTED"], [1, 1]),
    "refund refused across another amount": (
        ["refund/5 COMMITTED", "refund/9 COMMITTED", "refund/5 REFUSED"],
        [0, 1, 0],
    ),
    "second refund on purpose": (
        ["refund/5 COMMITTED", "refund/5 DISPROVED follows=0", "refund/5 DISPROVED"],
        [0, 2, 2],
    ),
    "first refund's failure and a second refund": (
        ["refund/5 DISPROVED", "refund/5 COMMITTED", "refund/5 COMMITTED follows=1"],
        [1, 1, 2],
    ),
    "another organization's duplicate fails": (
        ["refund/5 COMMITTED", "refund/5 DISPROVED organization=carrier"],
        [0, 0],
    ),
    "released refund may have been paid": (["refund/5 RELEASED", "refund/5 DISPROVED"], [0, 0]),
    "contradicted refund may have been paid": (
        ["refund/5 DISPROVED contradicted=1", "refund/5 DISPROVED"],
        [0, 0],
    ),
}


@pytest.mark.parametrize(("specifications", "expected"), HISTORIES.values(), ids=HISTORIES)
def test_find_answer_selects_the_source_effect(specifications, expected):
    answers = find_answers(build_history(*specifications))

    assert [answer.source and answer.source.id.int for answer in answers] == expected


@pytest.mark.parametrize(
    ("first", "second", "may_be_stale"),
    [
        ("cancel COMMITTED", "resume COMMITTED", True),
        ("cancel COMMITTED", "resume UNKNOWN", True),
        ("cancel COMMITTED", "resume DISPROVED contradicted=1", True),
        ("cancel COMMITTED", "resume DISPROVED", False),
        ("cancel COMMITTED", "resume REFUSED", False),
        ("cancel RELEASED", "resume COMMITTED", False),
        ("refund/5 COMMITTED", "refund/9 COMMITTED", False),
        ("refund/5 DISPROVED", "refund/9 COMMITTED", True),
    ],
)
def test_later_change_is_reported_only_if_the_claim_may_have_expired(first, second, may_be_stale):
    answer = find_answers(build_history(first, second))[0]

    assert (answer.later_change is not None) == may_be_stale


def test_source_has_the_same_action_and_is_its_own_source():
    rng = random.Random(7)
    changes = ["cancel", "plan/a", "plan/b", "refund/5", "refund/9"]
    outcomes = ["COMMITTED", "DISPROVED", "RELEASED", "REFUSED", "DISPROVED contradicted=1"]
    options = ["", "", "organization=carrier", "follows=0", "follows=1", "digest=x", "claim="]
    for _ in range(2000):
        specifications = [" ".join(map(rng.choice, (changes, outcomes, options))) for _ in range(6)]
        history = build_history(*specifications)
        answers = find_answers(history)
        for effect, answer in zip(history, answers, strict=True):
            assert answer.source.action == effect.action, specifications
            assert answers[answer.source.id.int].source is answer.source, specifications
