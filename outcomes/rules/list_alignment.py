"""Pairing the items of two versions of a JSON list.

Not `difflib`, which takes quadratic time or worse: a partner's list may have 100,000 items.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

Pairs = dict[int, int]
"""Maps each paired item's index in the new list to its index in the old list."""


def align_lists(old: Sequence[object], new: Sequence[object]) -> Pairs:
    """Pair equal items, then edited ones. An item left unpaired was removed or added."""
    # Compare by `repr`, because True == 1. The keys of a stored document are sorted.
    pairs = _pair_equal_items([repr(item) for item in old], [repr(item) for item in new])
    pairs |= _pair_by_shared_fields(old, new, pairs)
    return pairs | _pair_by_position(len(old), len(new), pairs)


def _pair_equal_items(old: list[str], new: list[str]) -> Pairs:
    pairs = _pair_unmoved_items(old, new)
    candidates = defaultdict[str, list[int]](list)
    for old_index in _list_unpaired(len(old), pairs.values()):
        candidates[old[old_index]].append(old_index)
    previous_index = -1
    for new_index, item in enumerate(new):
        if new_index not in pairs and (indexes := candidates.get(item)):
            # Among duplicates, prefer the one that preserves the order.
            pairs[new_index] = indexes.pop(bisect_right(indexes, previous_index) % len(indexes))
        previous_index = pairs.get(new_index, previous_index)
    return pairs


def _pair_unmoved_items(old: list[str], new: list[str]) -> Pairs:
    """Pair equal items at one index if the lengths match; else the common prefix and suffix."""
    if len(old) == len(new):
        return {index: index for index, item in enumerate(new) if item == old[index]}
    shorter_length, offset = min(len(old), len(new)), len(old) - len(new)
    pairs: Pairs = {}
    while len(pairs) < shorter_length and old[len(pairs)] == new[len(pairs)]:
        pairs[len(pairs)] = len(pairs)
    index = len(new) - 1
    while len(pairs) < shorter_length and old[index + offset] == new[index]:
        pairs[index] = index + offset
        index -= 1
    return pairs


def _pair_by_shared_fields(old: Sequence[object], new: Sequence[object], pairs: Pairs) -> Pairs:
    """Pair unpaired objects that share a field value which no other unpaired object has."""
    old_owners = _index_unique_fields(old, _list_unpaired(len(old), pairs.values()))
    new_owners = _index_unique_fields(new, _list_unpaired(len(new), pairs))
    shared_counts = Counter(
        (new_index, old_owners[field])
        for field, new_index in new_owners.items()
        if field in old_owners
    )
    new_pairs: Pairs = {}
    paired_old_indexes = set()
    for (new_index, old_index), _ in shared_counts.most_common():
        if new_index not in new_pairs and old_index not in paired_old_indexes:
            new_pairs[new_index] = old_index
            paired_old_indexes.add(old_index)
    return new_pairs


def _index_unique_fields(items: Sequence[object], indexes: list[int]) -> dict[str, int]:
    owners = defaultdict[str, list[int]](list)
    for index in indexes:
        if isinstance(item := items[index], dict):
            for field in item.items():
                if field[1] is not None:
                    owners[repr(field)].append(index)
    return {field: found[0] for field, found in owners.items() if len(found) == 1}


def _pair_by_position(old_length: int, new_length: int, pairs: Pairs) -> Pairs:
    """Pair equal-length runs of unpaired items that lie between the same paired items."""
    old_runs = _group_unpaired(old_length, set(pairs.values()))
    new_pairs: Pairs = {}
    for paired_count, new_run in _group_unpaired(new_length, set(pairs)).items():
        if len(old_runs[paired_count]) == len(new_run):
            new_pairs.update(zip(new_run, old_runs[paired_count], strict=True))
    return new_pairs


def _group_unpaired(length: int, paired: set[int]) -> defaultdict[int, list[int]]:
    """Group the indexes not in `paired` by the number of `paired` indexes that precede them."""
    runs = defaultdict[int, list[int]](list)
    for index, paired_count in enumerate(accumulate(int(i in paired) for i in range(length))):
        if index not in paired:
            runs[paired_count].append(index)
    return runs


def _list_unpaired(length: int, paired: Iterable[int]) -> list[int]:
    return sorted(set(range(length)).difference(paired))
