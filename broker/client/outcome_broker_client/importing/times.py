"""Parses time cells. A value with two possible meanings raises a `ValueError`, and is not guessed.

dateutil alone would guess the order of day and month, fill missing parts from today's date, and
ignore a zone abbreviation. So this module decides those, and dateutil parses the rest.
"""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser

DATE_ORDERS = frozenset({"dmy", "mdy", "ymd"})
VALID_YEARS = range(1970, 2200)  # Excludes placeholders such as 1899-12-30 and 9999-12-31.
MAX_TIME_CHARACTERS = 100

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-](0\d|1[0-4]):[03]0)?")
_COMPACT_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[T ]?(\d\d):?(\d\d)(?::?(\d\d))?)?(?!\d)")
_YEAR_FIRST_DATE = re.compile(r"(?<![\d:./+-])(\d{4})[./年-] ?(\d\d?)[./月-] ?(\d\d?)(?![\d:])日?")
_NUMERIC_DATE = re.compile(r"(?<![\d:./+-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_CLOCK = re.compile(r"(?<![\d:+])\d\d?(:\d\d(?!\d)|\s*[ap]m\b)", re.IGNORECASE)
_DOTTED_CLOCK = re.compile(r"^(?!0\.)\d\d?[.h]\d\d(\.\d\d)?\b")  # 0.25 can be 06:00, in days.
_DOTTED_MERIDIEM = re.compile(r"(?<![a-z])([ap])\. ?m\b\.?", re.IGNORECASE)
_UTC_PREFIX = re.compile(r"(UTC|GMT) ?(?=[+-]\d)")  # dateutil reads GMT+2 as POSIX does: -02:00.
_UNIX_TIME = re.compile(r"1\d{9}(\d{3})?")
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", re.IGNORECASE)
_UNSIGNED_CLOCK = re.compile(r"(?<![\d:+-])\d\d?(?::\d\d|\s*[ap]m\b)", re.IGNORECASE)
_UNSIGNED_FOUR_DIGITS = re.compile(r"(?<![\d.+-])\d{4}(?!\d)")
_TIME_WINDOW = re.compile(
    r"(?<![^\s,])\d\d?([:.h]\d\d|([:.]\d\d)? ?[ap]m)-\d\d?(?!\d)", re.IGNORECASE
)
_DAY_OFFSET = re.compile(r"[\dm] ?\+\d$", re.IGNORECASE)  # In a timetable, +1 is the next day.
_UNRECOGNIZED = "This is not a valid date and time. Write it as 2026-03-02 16:45."


class _ParsedTime(NamedTuple):
    value: datetime
    """Naive, unless the text has an offset."""
    zone_abbreviation: str | None = None


@lru_cache(maxsize=256)
def parse_timezone(text: str) -> tzinfo:
    """Return the zone for an IANA name in any letter case, or for an offset such as `+01:00`."""
    if match := _OFFSET.fullmatch(text):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    if name := _get_zone_names().get(text.casefold()):
        return ZoneInfo(name)
    raise ValueError("Use a zone such as Europe/Berlin or UTC, or an offset such as +01:00.")


@lru_cache(maxsize=1)
def _get_zone_names() -> dict[str, str]:
    # Omits EST and the like: people mean the region, but the zone has no daylight saving time.
    names = {name for name in available_timezones() if "/" in name} | {"UTC", "GMT"}
    return {name.casefold(): name for name in names}


def find_date_orders(text: str) -> frozenset[str]:
    """Return the orders under which `text` is a date. All of them, if it proves nothing."""
    if len(text) > MAX_TIME_CHARACTERS or _YEAR_FIRST_DATE.match(text):
        return DATE_ORDERS
    match = _NUMERIC_DATE.search(text)
    return frozenset(_list_dates(*match.group(1, 3, 4)) if match else ()) or DATE_ORDERS


@lru_cache(maxsize=4096)
def _list_dates(first: str, second: str, third: str) -> dict[str, date]:
    """Return the date that the three numbers give in each order that is valid for them."""
    dates = {}
    for order in DATE_ORDERS:
        parts = dict(zip(order, (first, second, third), strict=True))
        year_format = "%Y" if len(parts["y"]) == 4 else "%y"
        with suppress(ValueError):
            text = "{y} {m} {d}".format_map(parts)
            dates[order] = datetime.strptime(text, f"{year_format} %m %d").date()  # noqa: DTZ007
    return dates


@dataclass(frozen=True)
class TimeParser:
    """The parser of one column."""

    date_orders: frozenset[str]
    """The orders that `--date-order`, or else the column's values, allow."""
    default_time: time | None

    def parse_time(self, text: str, zone: tzinfo | None) -> str:
        """Return `text` in UTC, as the broker formats it. `zone` applies if it has no offset."""
        value, abbreviation = self._parse_text(text)
        if value.year not in VALID_YEARS:
            raise ValueError(f"The year must be from {VALID_YEARS[0]} to {VALID_YEARS[-1]}.")
        if value.tzinfo is None:
            value = _attach_zone(value, zone, abbreviation)
        else:
            _check_offset(text, value, zone)
        return value.astimezone(UTC).isoformat()[:-6] + "Z"

    def _parse_text(self, text: str) -> _ParsedTime:
        if _ISO_TIME.fullmatch(text):
            with suppress(ValueError):
                return _ParsedTime(datetime.fromisoformat(text))
        if len(text) > MAX_TIME_CHARACTERS:
            raise ValueError(_UNRECOGNIZED)
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
        if _UNIX_TIME.fullmatch(text):
            return _ParsedTime(datetime.fromtimestamp(int(text.ljust(13, "0")) / 1000, UTC))
        if match := _COMPACT_TIME.match(text):
            clock = ":".join(filter(None, match.group(4, 5, 6)))
            text = f"{'-'.join(match.group(1, 2, 3))} {clock}{text[match.end() :]}"
        if match := _YEAR_FIRST_DATE.search(text):
            day = _select_date(_list_dates(*match.groups()), frozenset({"ymd"}))
        elif match := _NUMERIC_DATE.search(text):
            day = _select_date(_list_dates(*match.group(1, 3, 4)), self.date_orders)
        else:
            return self._parse_month_name(text)
        remainder = f"{text[: match.start()]} {text[match.end() :].lstrip('Tt')}".strip(" ,.")
        value, abbreviation = _parse_clock(remainder or self._get_default_clock())
        return _ParsedTime(datetime.combine(day, value.timetz()), abbreviation)

    def _parse_month_name(self, text: str) -> _ParsedTime:
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            raise ValueError(
                "This is a spreadsheet's serial number, whose date depends on the workbook. "
                "Format the column as a date and time, and save the file again."
            )
        if not _MONTH_NAME.search(text):
            raise ValueError(_UNRECOGNIZED)
        text = _DOTTED_MERIDIEM.sub(r"\1m", text)
        if not _CLOCK.search(text):
            if len(re.findall(r"\d+", text)) > 2:  # The default would replace a time such as 8h20.
                raise ValueError(_UNRECOGNIZED)
            text = f"{text} {self._get_default_clock()}"
        parsed = _parse_with_dateutil(text, date(2000, 1, 1))
        if parsed != _parse_with_dateutil(text, date(2004, 3, 3)):
            raise ValueError("The date needs a day, a month and a year.")
        # dateutil reads a surplus number as a time of day, and then discards it.
        if any(int(number) != parsed.value.year for number in _UNSIGNED_FOUR_DIGITS.findall(text)):
            raise ValueError(_UNRECOGNIZED)
        return parsed

    def _get_default_clock(self) -> str:
        if self.default_time is None:
            raise ValueError("The date has no time of day. Add it, or pass --default-time.")
        return self.default_time.isoformat()


def _select_date(dates: dict[str, date], allowed_orders: frozenset[str]) -> date:
    if not dates:
        raise ValueError("There is no such date.")
    candidates = {order: day for order, day in sorted(dates.items()) if order in allowed_orders}
    if not candidates:
        raise ValueError(f"There is no such date in the order {' or '.join(allowed_orders)}.")
    if len(set(candidates.values())) > 1:
        meanings = " or ".join(f"{day} ({order})" for order, day in candidates.items())
        raise ValueError(f"The date is ambiguous: {meanings}. Pass --date-order.")
    return next(iter(candidates.values()))


@lru_cache(maxsize=4096)
def _parse_clock(text: str) -> _ParsedTime:
    """Parse a time of day and its optional zone. The date of the result has no meaning."""
    text = _DOTTED_CLOCK.sub(lambda match: re.sub("[.h]", ":", match[0]), text)
    text = _DOTTED_MERIDIEM.sub(r"\1m", text)
    if _ISO_TIME.fullmatch(iso_text := f"2000-01-01 {text}"):
        with suppress(ValueError):  # The usual case, without the cost of dateutil.
            if not text.startswith("24"):
                return _ParsedTime(datetime.fromisoformat(iso_text))
    if not _CLOCK.search(text) or text.startswith(("+", "-")):
        raise ValueError(_UNRECOGNIZED)
    return _parse_with_dateutil(iso_text, date(2000, 1, 1))


def _parse_with_dateutil(text: str, default_date: date) -> _ParsedTime:
    abbreviations = []

    def resolve_zone(name: str | None, offset: int | None) -> tzinfo | None:
        if offset is None:
            abbreviations.append(name)
            return None
        # Rejects a time window such as 08:20-16:45, and CET+1, whose sign dateutil inverts.
        if not -12 * 3600 <= offset <= 14 * 3600 or offset % 900 or re.search(f"{name}[+-]", text):
            raise ValueError(_UNRECOGNIZED)
        return timezone(timedelta(seconds=offset))

    text = _UTC_PREFIX.sub("", text)
    if len(_UNSIGNED_CLOCK.findall(text)) > 1:  # dateutil would use the last one.
        raise ValueError("The value has more than one time of day. Keep one.")
    try:
        default = datetime.combine(default_date, time())
        value = parser.parse(text, default=default, tzinfos=resolve_zone)
    except (ValueError, ArithmeticError):
        raise ValueError(_UNRECOGNIZED) from None
    return _ParsedTime(value, *abbreviations)


def _check_offset(text: str, value: datetime, zone: tzinfo | None) -> None:
    """Raise a `ValueError` if the offset of `value` may be something else in `text`."""
    if _DAY_OFFSET.search(text):
        raise ValueError("The suffix may count days or hours. Write an offset as +01:00.")
    if _TIME_WINDOW.search(text) and not (
        zone and value.astimezone(zone).utcoffset() == value.utcoffset()
    ):
        raise ValueError(
            "This may be a time window, or a time with an offset. Keep one time, or write a "
            "space before the offset: 08:00 -10:00."
        )


def _attach_zone(value: datetime, zone: tzinfo | None, abbreviation: str | None) -> datetime:
    """Return the one instant at which clocks in `zone` showed `value` and `abbreviation`."""
    if zone is None:
        cause = f"The zone {abbreviation} is ambiguous" if abbreviation else "The zone is missing"
        raise ValueError(f"{cause}. Pass --timezone, or add an offset such as +01:00.")
    first, second = value.replace(tzinfo=zone, fold=0), value.replace(tzinfo=zone, fold=1)
    shift = second.timestamp() - first.timestamp()
    if shift < 0:
        raise ValueError(f"This time does not exist in {zone}: the clocks went forward over it.")
    if abbreviation:
        for candidate in (first, second):
            if candidate.tzname() == abbreviation:
                return candidate
        raise ValueError(f"{zone} is not on {abbreviation} at this time. Write its offset instead.")
    if shift > 0:
        raise ValueError(
            f"This time occurs twice in {zone}, because the clocks went back. "
            f"Add its offset: {first:%z} for the first, or {second:%z} for the second."
        )
    return first
