"""How organizations share a limit, so that one of them cannot exhaust it for the others."""

import math
from functools import cache
from typing import NamedTuple


class Shares(NamedTuple):
    """An organization may acquire if the total is under `shared`, or its own under `reserved`."""

    shared: int
    reserved: int

    def has_capacity(self, *, total_count: int, own_count: int) -> bool:
        return total_count < self.shared or own_count < self.reserved


@cache
def compute_shares(limit: int, organization_count: int) -> Shares:
    """Reserve a quarter of `limit` for the other organizations, and at least one for each.

    At most half is reserved, and a single organization gets the whole limit.
    """
    other_count = organization_count - 1
    if other_count < 1:
        return Shares(limit, 0)
    headroom = min(max(math.ceil(limit / 4), other_count), limit // 2)
    return Shares(limit - headroom, max(headroom // other_count, 1))
