"""Arranges a `Report` as the tiles, charts and tables of its page."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from broker.portal import display
from broker.portal.charts import Chart, Series
from broker.portal.hooks import Tone
from reconciliation.admin.report_formatting import (
    FIGURE_LABELS,
    format_interval,
    format_seconds,
    format_share,
)
from reconciliation.reports.figures import AGE_BANDS, Figure
from reconciliation.reports.selectors import (
    DISPUTE_TIME_FIELDS,
    Group,
    Percentile,
    Report,
    Selection,
)
from reconciliation.rules.enums import UNKNOWN_REASONS

_OUTCOME_TONES: dict[str, Tone] = {
    Figure.COMMITTED: "good",
    Figure.DISPROVED: "bad",
    Figure.UNKNOWN: "warning",
    Figure.NOT_DISPATCHED: "neutral",
    Figure.AWAITING_APPROVAL: "info",
    Figure.IN_FLIGHT: "info",
}
_AGE_TONES: dict[str, Tone] = dict(
    zip(AGE_BANDS, ("info", "warning", "bad", "bad", "neutral"), strict=True)
)
_NO_VALUE = "—"


class Cell(NamedTuple):
    """A figure on the page. `url` lists its rows, and is empty if the figure does not exist."""

    label: str
    text: str
    url: str = ""
    detail: str = ""
    row_count: int = 0
    """The number of rows at `url`."""
    tone: Tone = "info"


def build_query(selection: Selection) -> dict[str, str]:
    """Return the filters of `selection`. Its times have offsets, for a viewer in another zone."""
    period = selection.period
    filters = {
        "since": period.since.astimezone(period.zone).isoformat(),
        "until": period.until.astimezone(period.zone).isoformat(),
        "action": selection.action,
        "partner": selection.organization_id,
    }
    return {name: value for name, value in filters.items() if value}


class _GroupCells:
    """Builds the cells of one group."""

    def __init__(self, group: Group) -> None:
        self.group, query = group, urlencode(build_query(group.selection))
        self.report_url, self.effects_url, self.disputes_url = (
            f"{display.get_page_url(name)}?{query}"
            for name in ("reports", "report-effects", "report-disputes")
        )

    def build_count(self, figure: str, tone: Tone = "info") -> Cell:
        count, url = self.group.counts[figure], f"{self.effects_url}&figure={figure}"
        return Cell(FIGURE_LABELS[figure], f"{count:,}", url, row_count=count, tone=tone)

    def build_share(self) -> Cell:
        cell, share = self.build_count(Figure.BECAME_UNKNOWN), self.group.unknown_share
        if share is None:
            return Cell(cell.label, _NO_VALUE, detail="nothing sent")
        detail = f"{cell.text} of {self.group.counts[Figure.DISPATCHED]:,} sent"
        return cell._replace(text=format_share(share), detail=detail)

    def build_percentile(self, label: str, percentile: Percentile | None) -> Cell:
        if percentile is None:
            return Cell(label, _NO_VALUE)
        cell = self.build_count(Figure.BECAME_UNKNOWN)._replace(label=label)
        minimum = format_seconds(percentile.minimum_seconds)
        if percentile.seconds is None:
            return cell._replace(text="Not known yet", detail=f"at least {minimum}")
        text = format_seconds(percentile.seconds)
        return cell._replace(text=text, detail="" if text == minimum else f"may fall to {minimum}")

    def build_disputes(self, event: str) -> Cell:
        label, count = f"Disputes {event}", self.group.dispute_counts[event]
        return Cell(label, f"{count:,}", f"{self.disputes_url}&figure={event}", row_count=count)

    def build_headlines(self) -> list[Cell]:
        """Return every figure that is not part of a breakdown. An action has no disputes."""
        events = () if self.group.selection.action else DISPUTE_TIME_FIELDS
        return [
            self.build_count(Figure.REQUESTS),
            self.build_share(),
            self.build_percentile("Median time to resolve", self.group.median),
            self.build_percentile("95% resolved within", self.group.p95),
            *map(self.build_disputes, events),
        ]

    def build_row(self, outcomes: Sequence[str]) -> list[Cell]:
        requests, *others = self.build_headlines()
        return [requests, *map(self.build_count, outcomes), *others]


def build_layout(report: Report) -> dict[str, object]:
    """Return the context variables of `effects/reports.html` that show `report`."""
    total, unit = _GroupCells(report.total), report.interval_unit
    # The two transient states get a table column only if the report has such a request.
    outcomes = [
        figure
        for figure, tone in _OUTCOME_TONES.items()
        if tone != "info" or report.total.counts[figure]
    ]
    reason_tones: dict[str, Tone] = dict.fromkeys(UNKNOWN_REASONS, "warning")
    return {
        "tiles": total.build_headlines(),
        "charts": _build_charts(report),
        "breakdowns": [
            _build_breakdown("Requests by outcome", total, _OUTCOME_TONES),
            _build_breakdown("Why they became UNKNOWN", total, reason_tones),
            _build_breakdown("Still UNKNOWN, by age", total, _AGE_TONES),
        ],
        "tables": [
            _build_table("action", report.by_action, outcomes, lambda s: s.action),
            _build_table("partner", report.by_partner, outcomes, lambda s: s.organization_id),
        ],
        "interval_table": _build_table(
            unit, report.by_interval, outcomes, lambda s: format_interval(s.period, unit)
        ),
    }


def _build_breakdown(title: str, total: _GroupCells, tones: dict[str, Tone]) -> dict[str, object]:
    cells = [total.build_count(figure, tone) for figure, tone in tones.items()]
    return {
        "title": title,
        "cells": cells,
        "maximum": max(1, sum(cell.row_count for cell in cells)),
    }


def _build_table(
    dimension: str,
    groups: Sequence[Group],
    outcomes: Sequence[str],
    get_name: Callable[[Selection], str | None],
) -> dict[str, object]:
    rows = [
        (get_name(cells.group.selection), cells.report_url, cells.build_row(outcomes))
        for cells in map(_GroupCells, groups)
    ]
    return {"dimension": dimension, "rows": rows}


def _build_charts(report: Report) -> list[Chart]:
    groups, unit = report.by_interval, report.interval_unit
    labels = [format_interval(group.selection.period, unit) for group in groups]
    intervals = list(map(_GroupCells, groups))

    def build_series(name: str, tone: Tone, *figures: Figure) -> Series:
        return Series(name, [sum(g.counts[figure] for figure in figures) for g in groups], tone)

    def build_chart(figure: Figure, *series: Series) -> Chart:
        urls = [cells.build_count(figure).url for cells in intervals]
        return Chart(f"{FIGURE_LABELS[figure]}, by {unit}", labels, series, urls)

    still_unknown = build_series("still UNKNOWN", "warning", Figure.UNKNOWN)
    return [
        build_chart(
            Figure.REQUESTS,
            build_series("COMMITTED", "good", Figure.COMMITTED),
            build_series("DISPROVED", "bad", Figure.DISPROVED),
            still_unknown,
            build_series("NOT_DISPATCHED", "neutral", Figure.NOT_DISPATCHED),
            build_series(
                "waiting or in flight", "info", Figure.AWAITING_APPROVAL, Figure.IN_FLIGHT
            ),
        ),
        build_chart(
            Figure.BECAME_UNKNOWN,
            still_unknown,
            build_series("resolved since", "neutral", Figure.RESOLVED),
        ),
    ]
