"""Flattening of a record's reported fields, and the diff between a record and its correction."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from outcomes.rules.list_alignment import align_lists

Path = tuple[str | int, ...]

REPORTED_FIELDS = (
    "status",
    "plannedTimeRange",
    "actualTimeRange",
    "participantConfirmations",
    "externalExecutionRefs",
    "operationalDeviations",
    "capacityUtilizationObservations",
    "routeObservations",
    "extensions",
)
ABSENT = object()


class Difference(NamedTuple):
    """One changed value. `path` has 1-based indexes in the new list, or the old one if removed."""

    path: Path
    before: object
    after: object


class ItemOrder(tuple[int, ...]):
    """The order of a list's retained items, as their 1-based indexes in the old list."""


def flatten_fields(record: Mapping[str, Any]) -> dict[Path, object]:
    """Return the leaf values of the reported fields of `record`, keyed by path."""
    reported = _select_reported(record)
    return dict(_iter_leaves(reported, ())) if reported else {}


def diff_records(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Difference]:
    """Return a Difference for each changed value, added or removed item, and reordered list."""
    old, new = _select_reported(before), _select_reported(after)
    return [
        difference
        for name in REPORTED_FIELDS
        for difference in _compare_values(old.get(name, ABSENT), new.get(name, ABSENT), (name,))
    ]


def _select_reported(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the non-empty reported fields. Confirmations are keyed by organization, not index."""
    reported = {name: record[name] for name in REPORTED_FIELDS if record.get(name)}
    if confirmations := reported.get("participantConfirmations"):
        reported["participantConfirmations"] = {
            entry["organizationId"]: {key: entry[key] for key in entry if key != "organizationId"}
            for entry in confirmations
        }
    if refs := reported.get("externalExecutionRefs"):
        reported["externalExecutionRefs"] = [f"{ref['namespace']}:{ref['id']}" for ref in refs]
    return reported


def _compare_values(old: Any, new: Any, path: Path) -> Iterator[Difference]:
    # Compare by `repr`, because True == 1.
    if repr(old) == repr(new):
        return
    if containers := _coerce_containers(old, new, dict):
        old, new = containers
        for key in _sort_keys(old | new):
            yield from _compare_values(old.get(key, ABSENT), new.get(key, ABSENT), (*path, key))
    elif containers := _coerce_containers(old, new, list):
        yield from _compare_lists(*containers, path)
    else:
        yield Difference(path, old, new)


def _coerce_containers(old: object, new: object, kind: type) -> tuple[Any, Any] | None:
    """Return both as `kind`, with ABSENT as empty; None on a type mismatch or if both are empty."""
    old, new = (kind() if value is ABSENT else value for value in (old, new))
    return (old, new) if isinstance(old, kind) and isinstance(new, kind) and (old or new) else None


def _compare_lists(old: list[object], new: list[object], path: Path) -> Iterator[Difference]:
    pairs = align_lists(old, new)
    for old_index in sorted(set(range(len(old))).difference(pairs.values())):
        yield Difference((*path, old_index + 1), old[old_index], ABSENT)
    for new_index, item in enumerate(new):
        if new_index in pairs:
            yield from _compare_values(old[pairs[new_index]], item, (*path, new_index + 1))
        else:
            yield Difference((*path, new_index + 1), ABSENT, item)
    order = [pairs[new_index] + 1 for new_index in sorted(pairs)]
    if order != sorted(order):
        yield Difference(path, ItemOrder(sorted(order)), ItemOrder(order))


def _sort_keys(keys: Iterable[str]) -> list[str]:
    """Put `start` and `status` first. Stored keys are sorted, which puts `end` before `start`."""
    return sorted(keys, key=lambda key: key not in ("start", "status"))


def _iter_leaves(value: object, path: Path) -> Iterator[tuple[Path, object]]:
    if isinstance(value, dict) and value:
        for key in _sort_keys(value):
            yield from _iter_leaves(value[key], (*path, key))
    elif isinstance(value, list) and value:
        for number, item in enumerate(value, 1):
            yield from _iter_leaves(item, (*path, number))
    else:
        yield path, value
