"""The fence that keeps an organization's writes from committing after its offboarding.

A request can be authenticated long before it writes. So each transaction that writes for a partner
calls the SQL function `broker_check_access`, within a statement that it runs anyway. The function
holds the organization's advisory lock shared, and offboarding takes that lock exclusively. It never
waits, so it cannot deadlock, or delay the other requests of a group commit.
"""

from datetime import datetime
from typing import cast

from broker.core import db
from broker.core.problems import Problem

TOKEN_CACHE_SECONDS = 0.5
"""How long a process may accept a token without reading it again."""


def make_access_error(denial: str) -> Problem:
    """Return the problem for `denial`, a non-null result of `broker_check_access`."""
    if denial == "offboarded":
        return Problem("unauthenticated", "This organization has been offboarded.")
    return Problem("unavailable")


def check_access_and_get_time(organization_id: str) -> datetime:
    """Return the database's time, or raise `Problem` if `organization_id` may not write."""
    [(denial, now)] = db.execute_sql(
        "SELECT broker_check_access(%s), clock_timestamp()", [organization_id]
    )
    if denial:
        raise make_access_error(denial)
    return cast(datetime, now)
