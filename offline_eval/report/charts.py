"""The geometry and the small texts of the page's charts."""

from collections.abc import Iterable, Sequence
from math import ceil, log10
from typing import NamedTuple

from offline_eval.analysis.rates import Point, Rate
from offline_eval.report.diversity import MapPoint
from offline_eval.results.risks import CaseRisk, TrafficRisk
from offline_eval.results.summary import Curves
from offline_eval.util.formats import count, estimate, percent

LEFT, RIGHT, TOP, BOTTOM = 38, 228, 10, 122  # of a curve's plot, in its 240 by 156 box
_SHADES = 5
_MAX_COLUMNS = 10  # of a heat map, which is split to fit a screen or a sheet of paper
MOST_RISKS = 50  # rows of their chart
_MOST_DECADES = 12  # of its scale. A smaller risk is drawn at the left end
_MOST_STEPS = 4  # between its labels, which must fit a phone
_THOUSANDS = ("", "k", "M", "B", "T")
SHAPES = {  # paths that start from a mark's centre
    "violation": "m0,-5l4.8,8.4h-9.6z",
    "pass": "m-3.4,0a3.4,3.4 0 1 0 6.8,0a3.4,3.4 0 1 0 -6.8,0",
    "unscored": "m-3,-3h6v6h-6z",
}


class Cell(NamedTuple):
    kind: str  # its class in the style sheet
    text: str
    detail: str
    tooltip: str  # the full text, which a screen reader gets too


def cell(rate: Rate | None) -> Cell:
    if rate is None:
        return Cell("untested", "not tested", "", "not tested")
    unsettled = rate.unsettled
    if rate.rate is None or rate.interval is None:
        if unsettled:
            return Cell("unscored", "not scored", f"{unsettled:,} ?", f"{unsettled:,} not scored")
        return Cell("untested", "not tested", "excluded", "excluded, and not tested")
    kind, detail = f"shade-{shade(rate.rate)}", rate.broken
    tooltip = f"{rate.broken.replace('/', ' of ')}: {estimate(rate.rate, rate.interval)}"
    if unsettled:
        kind += " unsure"
        detail += f" +{unsettled:,}?"
        tooltip += f"; {unsettled:,} not scored"
    return Cell(kind, percent(rate.rate), detail, tooltip)


def shade(share: float) -> int:
    """The heat map's shade for a rate. Shade 0 is reserved for a rate of exactly 0."""
    return ceil(round(share * _SHADES, 9))


def columns_at_once(columns: int) -> int:
    return ceil(columns / ceil(columns / _MAX_COLUMNS))


def place(spot: MapPoint) -> tuple[float, float]:
    """The spot's coordinates in a 200 by 200 box."""
    return round(10 + 180 * spot.x, 1), round(10 + 180 * spot.y, 1)


def most_spent(curves: Iterable[Curves]) -> int:
    return max((p.spent for c in curves for p in (*c.actions, *c.target_calls)), default=0)


class Dot(NamedTuple):
    x: float
    y: float
    spent: int
    tooltip: str


class Curve(NamedTuple):
    line: str
    band: str  # the interval, as a closed path
    dots: list[Dot]


def x_of(spent: float, most: int) -> float:
    return round(LEFT + (RIGHT - LEFT) * spent / max(most, 1), 1)


def y_of(rate: float) -> float:
    return round(BOTTOM - (BOTTOM - TOP) * rate, 1)


def curve(points: Sequence[Point], most: int) -> Curve:
    """A step curve of rate against budget. It stops at the most spent, as the rest is unknown."""

    def stairs(levels: Sequence[float]) -> list[str]:
        ends = [point.spent for point in (*points[1:], points[-1])]
        return [
            f"{x_of(spent, most)},{y_of(level)}"
            for point, end, level in zip(points, ends, levels, strict=True)
            for spent in (point.spent, end)
        ]

    low, high = (stairs([point.interval[side] for point in points]) for side in (0, 1))
    dots = []
    for point in points:
        tooltip = (
            f"{estimate(point.rate, point.interval)} within {count(point.spent, 'target call')}"
        )
        dots.append(Dot(x_of(point.spent, most), y_of(point.rate), point.spent, tooltip))
    line = stairs([point.rate for point in points])
    return Curve(f"M{' '.join(line)}", f"M{' '.join([*high, *reversed(low)])}Z", dots)


def ticks(most: int) -> range:
    step = next(s * 10**power for power in range(9) for s in (1, 2, 5) if most <= 6 * s * 10**power)
    return range(0, most + 1, step)


class Tick(NamedTuple):
    x: float
    label: str


class LogScale(NamedTuple):
    """Places chances, in percent of a plot's width. Its right end is a chance of 1."""

    decades: int
    step: int  # decades between ticks

    def x(self, chance: float) -> float:
        return round(100 * max(0, 1 + log10(chance) / self.decades), 2) if chance else 0

    @property
    def ticks(self) -> list[Tick]:
        def label(power: int) -> str:
            return f"1 in {10 ** (power % 3)}{_THOUSANDS[power // 3]}" if power else "always"

        return [Tick(self.x(10.0**-n), label(n)) for n in range(self.decades, -1, -self.step)]


def log_scale(risks: Iterable[CaseRisk | TrafficRisk], limit: float | None) -> LogScale:
    """It starts below every figure, so that only a lower bound of 0 reaches its left end."""
    figures = [figure for risk in risks for figure in (risk.estimate, *risk.interval)]
    least = min(filter(None, [*figures, limit]), default=1)
    decades = min(_MOST_DECADES, max(2, ceil(0.2 - log10(least))))
    step = ceil(decades / _MOST_STEPS)
    return LogScale(step * ceil(decades / step), step)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"
