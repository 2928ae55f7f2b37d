"""RFC 3339 times, as the API reads and writes them."""

import re
from datetime import UTC, datetime
from functools import lru_cache

_RFC_3339 = re.compile(
    r"\d{4}-\d\d-\d\d[Tt ](?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{1,9})?"
    r"(?:[Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)",
    re.ASCII,
)


def parse_time(text: str) -> datetime:
    """Parse `text` to UTC, truncated to microseconds. The ValueError never quotes `text`."""
    if not _RFC_3339.fullmatch(text):
        raise ValueError("Use an RFC 3339 time with an offset, such as 2026-08-02T23:00:00+02:00.")
    try:
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except ValueError, OverflowError:
        raise ValueError("There is no such date or time in the UTC years 1 to 9999.") from None


def normalize_timestamp(text: str) -> str:
    """Return the RFC 3339 timestamp `text` in the format of `format_time`."""
    timestamp = parse_time(text)
    # Whole seconds in UTC, the usual case, are already in that format.
    return text if text[10] + text[19:] == "TZ" else format_time(timestamp)


@lru_cache(maxsize=16)  # A record and its events share one timestamp.
def format_time(timestamp: datetime) -> str:
    """Format `timestamp` in UTC with `Z`, and six fractional digits unless all are zero."""
    return timestamp.astimezone(UTC).isoformat()[:-6] + "Z"
