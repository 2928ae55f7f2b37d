"""Diffs of lists between a record and its correction."""

import random

import pytest

from outcomes.rules.diff import ABSENT, diff_records
from outcomes.rules.list_alignment import align_lists

LATE = {"code": "late", "description": "Queue at the gate"}
DAMAGED = {"code": "damaged", "description": "One pallet"}
SHORT = {"code": "short", "description": "Two cartons"}


def compare_deviations(before, after):
    differences = diff_records({"operationalDeviations": before}, {"operationalDeviations": after})
    return [(path[1:], old, new) for path, old, new in differences]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([LATE, DAMAGED], [DAMAGED], [((1,), LATE, ABSENT)]),
        ([LATE], [], [((1,), LATE, ABSENT)]),
        ([DAMAGED], [LATE, DAMAGED], [((1,), ABSENT, LATE)]),
        ([LATE, LATE, DAMAGED], [LATE, DAMAGED], [((2,), LATE, ABSENT)]),
        ([LATE, DAMAGED], [DAMAGED, SHORT], [((1,), LATE, ABSENT), ((2,), ABSENT, SHORT)]),
        ([LATE, DAMAGED], [DAMAGED, LATE], [((), (1, 2), (2, 1))]),
        (
            [LATE, DAMAGED],
            [DAMAGED | {"description": "Two pallets"}],
            [((1,), LATE, ABSENT), ((1, "description"), "One pallet", "Two pallets")],
        ),
        ([{"code": "a"}], [{"code": "b"}], [((1, "code"), "a", "b")]),
    ],
)
def test_deviations_are_compared_by_content_and_not_by_index(before, after, expected):
    assert compare_deviations(before, after) == expected


def test_external_references_and_nested_lists_are_aligned_too():
    def build_record(ids, stops):
        refs = [{"namespace": "pod", "id": id} for id in ids]
        return {"externalExecutionRefs": refs, "routeObservations": {"legs": [{"via": stops}]}}

    differences = diff_records(build_record("abc", [1, 2, 3]), build_record("bc", [1, 9, 2, 3]))

    assert differences == [
        (("externalExecutionRefs", 1), "pod:a", ABSENT),
        (("routeObservations", "legs", 1, "via", 2), ABSENT, 9),
    ]


def test_unequal_lists_always_differ_and_one_removal_is_one_difference():
    generator = random.Random(3)
    items = [0, 1, True, None, [], {}, [0], {"a": 0}, {"a": 0, "b": 1}, {"a": 1, "b": 1}]
    for _ in range(2000):
        before, after = (generator.choices(items, k=generator.randint(1, 6)) for _ in range(2))
        old_indexes = list(align_lists(before, after).values())
        assert len(old_indexes) == len(set(old_indexes))
        assert bool(compare_deviations(before, after)) == (repr(before) != repr(after))

        shorter = before.copy()
        removed = shorter.pop(generator.randrange(len(before)))
        [(_, old, new)] = compare_deviations(before, shorter)
        assert (repr(old), new) == (repr(removed), ABSENT)


def test_long_list_of_duplicates_is_aligned():
    before = [0, 1] * 25_000

    assert compare_deviations([2, *before], [*before, 3]) == [
        ((1,), 2, ABSENT),
        ((50_001,), ABSENT, 3),
    ]
