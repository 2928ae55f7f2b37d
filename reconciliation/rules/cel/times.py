"""CEL's timestamps and durations, which have nanosecond precision."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

from broker.core.timestamps import parse_time
from reconciliation.rules.cel.values import Duration, EvaluationError, Timestamp, check_int

SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The years 1 to 9999.
_TIMESTAMP_RANGE = range(-62_135_596_800 * SECOND, 253_402_300_800 * SECOND)
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h)")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_DURATION_PART.pattern})+)")
_UTC_OFFSET = re.compile(r"([+-]?)([0-9]{2}):([0-9]{2})")

TIMESTAMP_FIELDS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda moment: moment.year,
    "getMonth": lambda moment: moment.month - 1,
    "getDate": lambda moment: moment.day,
    "getDayOfMonth": lambda moment: moment.day - 1,
    "getDayOfWeek": lambda moment: moment.isoweekday() % 7,
    "getDayOfYear": lambda moment: moment.timetuple().tm_yday - 1,
    "getHours": lambda moment: moment.hour,
    "getMinutes": lambda moment: moment.minute,
    "getSeconds": lambda moment: moment.second,
    "getMilliseconds": lambda moment: moment.microsecond // 1000,
}
DURATION_UNITS = {"getHours": _UNITS["h"], "getMinutes": _UNITS["m"], "getSeconds": SECOND}


def build_timestamp(nanoseconds: int) -> Timestamp:
    if nanoseconds not in _TIMESTAMP_RANGE:
        raise EvaluationError("a timestamp is out of range")
    return Timestamp(nanoseconds)


def build_duration(nanoseconds: int) -> Duration:
    return Duration(check_int(nanoseconds))


def parse_timestamp(text: str) -> Timestamp:
    """Raises `ValueError` unless `text` is an RFC 3339 time."""
    seconds = (parse_time(text) - _EPOCH) // timedelta(seconds=1)
    if text[10] == " ":
        raise ValueError("the date and the time must be separated by T")
    fraction = re.search(r"\.([0-9]+)", text)
    return Timestamp(seconds * SECOND + int(fraction[1].ljust(9, "0") if fraction else 0))


def parse_duration(text: str) -> Duration:
    """Raises `ValueError` unless `text` is a sequence of numbers with units, such as `1h30m`."""
    if not _DURATION.fullmatch(text):
        raise ValueError("not a duration")
    total = sum(int(Decimal(count) * _UNITS[unit]) for count, unit in _DURATION_PART.findall(text))
    return build_duration(-total if text.startswith("-") else total)


def get_unix_seconds(timestamp: Timestamp) -> int:
    return timestamp.nanoseconds // SECOND


def format_timestamp(timestamp: Timestamp) -> str:
    seconds, fraction = divmod(timestamp.nanoseconds, SECOND)
    moment = _EPOCH + timedelta(seconds=seconds)
    return f"{moment.isoformat()[:19]}{_format_fraction(fraction)}Z"


def format_duration(duration: Duration) -> str:
    seconds, fraction = divmod(abs(duration.nanoseconds), SECOND)
    return f"{'-' * (duration.nanoseconds < 0)}{seconds}{_format_fraction(fraction)}s"


def _format_fraction(nanoseconds: int) -> str:
    """0, 3, 6 or 9 digits, as in the JSON form of protocol buffers."""
    return re.sub(r"\.?(000)+$", "", f".{nanoseconds:09}")


def get_timestamp_field(name: str, timestamp: Timestamp, zone_name: str = "UTC") -> int:
    moment = _EPOCH + timedelta(microseconds=timestamp.nanoseconds // 1000)
    return TIMESTAMP_FIELDS[name](moment.astimezone(_parse_zone(zone_name)))


def _parse_zone(name: str) -> tzinfo:
    if match := _UTC_OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except KeyError, OSError:
        raise ValueError("not a time zone") from None
