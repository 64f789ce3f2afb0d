"""The data and geometry of the report's charts. templates/charts.html.jinja draws them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from clearwood.exceptions import truncate_text

_TICK_INTERVAL_COUNT = 5
_MAX_BARS = 20


def format_compact_count(count: float) -> str:
    """Format `count` in few characters for a tick, as in "20k"."""
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= unit:
            return f"{count / unit:g}{suffix}"
    return f"{count:g}"


@dataclass(frozen=True)
class ChartSeries:
    # An empty name has no legend entry.
    name: str
    color: str
    # Each point starts with x and y. Further elements are ignored.
    points: Sequence[Sequence[float]]
    has_markers: bool = False


@dataclass(frozen=True)
class ChartAxis:
    title: str
    min_value: float = 0.0
    max_value: float = 1.0
    format_tick: Callable[[float], str] = "{:.0%}".format

    @property
    def ticks(self) -> list[float]:
        """Multiples of 1, 2 or 5 times a power of 10, in at most _TICK_INTERVAL_COUNT intervals."""
        min_step = (self.max_value - self.min_value or 1) / _TICK_INTERVAL_COUNT
        power = 10.0 ** math.floor(math.log10(min_step))
        # The rounding removes floating-point error, as in 0.3 / 0.1.
        step = power * next(factor for factor in (1, 2, 5, 10) if factor >= round(min_step / power, 6))
        first_index = math.ceil(round(self.min_value / step, 6))
        last_index = math.floor(round(self.max_value / step, 6))
        return [index * step for index in range(first_index, last_index + 1)]

    def normalize(self, value: float) -> float:
        """Map `value` linearly, so that `min_value` is 0 and `max_value` is 1."""
        return (value - self.min_value) / (self.max_value - self.min_value or 1)


@dataclass(frozen=True, kw_only=True)
class LineChart:
    title: str
    series: Sequence[ChartSeries]
    x_axis: ChartAxis
    y_axis: ChartAxis
    caption: str
    # Dashed reference lines: the diagonal, and vertical lines at these x values.
    has_diagonal: bool = False
    vertical_lines: Sequence[float] = ()

    def to_svg_x(self, value: float) -> float:
        """Return the distance of `value` from the left, as a percentage of the plot's width."""
        return round(100 * self.x_axis.normalize(value), 2)

    def to_svg_y(self, value: float) -> float:
        """Return the distance of `value` from the top, as a percentage of the plot's height."""
        return round(100 - 100 * self.y_axis.normalize(value), 2)

    def to_svg_points(self, series: ChartSeries) -> list[tuple[float, float]]:
        return [(self.to_svg_x(x), self.to_svg_y(y)) for x, y, *_ in series.points]


@dataclass(frozen=True)
class ChartBar:
    label: str
    value: float
    # The length relative to the longest bar.
    length_percent: float


def make_bars(values: Mapping[str, float]) -> list[ChartBar]:
    """Return a bar for each of the _MAX_BARS largest `values`, in descending order."""
    largest_items = sorted(values.items(), key=lambda item: -item[1])[:_MAX_BARS]
    max_value = max(values.values(), default=0) or 1
    return [ChartBar(truncate_text(name), value, 100 * value / max_value) for name, value in largest_items]
