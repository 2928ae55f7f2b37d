"""Plain-language labels and formatters for a report's figures."""

from broker.core.ids import MICROSECOND
from reconciliation.admin import columns as shared
from reconciliation.admin.formatting import REASON_LABELS
from reconciliation.reports.figures import UNDECLARED_ACTION, Figure
from reconciliation.reports.periods import IntervalUnit, Period
from reconciliation.rules.enums import UNKNOWN_REASONS

FIGURE_LABELS: dict[str, str] = {
    Figure.REQUESTS: "Requests",
    Figure.COMMITTED: "COMMITTED",
    Figure.DISPROVED: "DISPROVED",
    Figure.UNKNOWN: "Still UNKNOWN",
    Figure.IN_FLIGHT: "In flight",
    Figure.NOT_DISPATCHED: "NOT_DISPATCHED",
    Figure.AWAITING_APPROVAL: "Waiting for approval",
    Figure.DISPATCHED: "Sent",
    Figure.BECAME_UNKNOWN: "Became UNKNOWN",
    Figure.RESOLVED: "Resolved since",
    Figure.UNDER_HOUR: "Under an hour old",
    Figure.HOUR_TO_DAY: "An hour to a day old",
    Figure.DAY_TO_WEEK: "A day to a week old",
    Figure.OVER_WEEK: "Over a week old",
    Figure.RELEASED: "Released",
} | {reason: REASON_LABELS[reason] for reason in UNKNOWN_REASONS}

_DURATION_UNITS = (("d", 86400, "h", 3600), ("h", 3600, "min", 60), ("min", 60, "s", 1))


def get_action_choices() -> list[tuple[str, str]]:
    return [*shared.get_action_choices(), (UNDECLARED_ACTION, UNDECLARED_ACTION)]


def format_share(share: float) -> str:
    """Format the fraction `share` as a percentage, which is 0% or 100% only if that is exact."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def format_seconds(seconds: float) -> str:
    """Format `seconds` in two units. `display.format_duration` shows 119 minutes as 1 hour."""
    for unit, size, minor_unit, minor_size in _DURATION_UNITS:
        if seconds >= size:
            count, remainder = divmod(int(seconds), size)
            minor_count = remainder // minor_size
            return f"{count:,} {unit}" + (f" {minor_count} {minor_unit}" if minor_count else "")
    return f"{seconds:.1f} s"


def format_interval(interval: Period, unit: IntervalUnit) -> str:
    """Return a short label for `interval`, one of the calendar units `unit` of its zone."""
    first = interval.since.astimezone(interval.zone)
    last = (interval.until - MICROSECOND).astimezone(interval.zone)
    match unit:
        case "hour":
            return f"{first:%a %H:%M}"
        case "day" | "week":
            return f"{first.day} {first:%b}"
        case "month":
            return f"{first:%b %Y}"
        case "year":
            return str(first.year) if first.year == last.year else f"{first.year}-{last.year}"
