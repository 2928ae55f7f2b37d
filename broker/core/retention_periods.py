"""Retention periods: ISO 8601 durations in calendar terms."""

import re

_PERIOD = re.compile(r"P(?=\d)(?:\d{1,3}Y)?(?:\d{1,4}M)?(?:\d{1,4}W)?(?:\d{1,5}D)?", re.ASCII)

ZERO_PERIOD_WARNING = (
    "A period of zero makes each chain due for disposal as soon as it is recorded, even one that "
    "is still open. It does not mean for ever."
)


def is_zero_period(period: str | None) -> bool:
    """Return whether a result of `parse_period` has no length, as `P0D` and `P0Y0M` have."""
    return period is not None and not re.search("[1-9]", period)


def parse_period(text: str) -> str | None:
    """Normalize `text` to a period that PostgreSQL parses as an interval, or None for `forever`."""
    period = text.strip().upper()
    if period == "FOREVER":
        return None
    if not _PERIOD.fullmatch(period):
        raise ValueError(
            "Use an ISO 8601 period of years, months, weeks and days, such as P7Y or P18M, "
            "or 'forever'."
        )
    return period
