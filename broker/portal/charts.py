"""Bar charts, rendered on the server as SVG, so they need no script or inline style."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from broker.portal.hooks import Tone

MAX_LABELS = 7
# Percentages of the SVG's height.
_TOP, _BASELINE = 8, 86


@dataclass(frozen=True)
class Series:
    name: str
    values: Sequence[int]
    tone: Tone = "info"


@dataclass(frozen=True)
class Chart:
    """One bar for each label, with the series stacked. Render it with `{% chart value %}`."""

    title: str
    labels: Sequence[str]
    series: Sequence[Series]
    urls: Sequence[str] = ()
    """The link target of each bar; empty for no links."""

    @property
    def axis_maximum(self) -> int:
        """A round, even number at or above the tallest bar."""
        stacks = zip(*(series.values for series in self.series), strict=True)
        tallest = max(2, max(map(sum, stacks), default=0))
        step = 2 * 10 ** max(len(str(tallest // 4)) - 1, 0)
        return int(math.ceil(tallest / step) * step)

    def grid_lines(self) -> list[tuple[str, int]]:
        return [
            (f"{_BASELINE - (_BASELINE - _TOP) * index / 2}%", self.axis_maximum * index // 2)
            for index in range(3)
        ]

    def build_bars(self) -> list[dict[str, object]]:
        count, maximum = len(self.labels), self.axis_maximum
        width = 100 / max(count, 1)
        return [
            {
                "label": label,
                "labelled": (count - 1 - index) % math.ceil(count / MAX_LABELS) == 0,
                "url": self.urls[index] if self.urls else "",
                "x": f"{(index + 0.16) * width:.2f}%",
                "middle": f"{(index + 0.5) * width:.2f}%",
                "width": f"{0.68 * width:.2f}%",
                "parts": self._build_segments(index, maximum),
            }
            for index, label in enumerate(self.labels)
        ]

    def _build_segments(self, index: int, maximum: int) -> list[dict[str, object]]:
        parts: list[dict[str, object]] = []
        top = float(_BASELINE)
        for series in self.series:
            value = series.values[index]
            height = max((_BASELINE - _TOP) * value / maximum, 1) if value else 0
            top -= height
            parts.append(
                {"series": series, "value": value, "y": f"{top:.2f}%", "height": f"{height:.2f}%"}
            )
        return parts
