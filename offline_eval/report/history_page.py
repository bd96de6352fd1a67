"""Writes a history's page. It has no script, and no prompt or answer."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

from offline_eval.analysis.intervals import Interval
from offline_eval.analysis.rates import Rate
from offline_eval.comparison.history import History, Line, failures_of, title_of
from offline_eval.report.html import write_html
from offline_eval.util.formats import estimate

KIND = "history"
_TOP, _BOTTOM = 8, 168  # of a chart's plot, in pixels. Across, it is laid out in percent
_CEILINGS = (0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1)
_MOST_LABELS = 12


class Mark(NamedTuple):
    line: Line
    x: float
    y: float | None  # None if nothing was scored
    span: tuple[float, float] | None  # the interval
    limit: float | None  # the gate's
    labelled: bool
    tooltip: str


class Chart(NamedTuple):
    ticks: list[tuple[float, float]]  # each rate, with its height
    marks: list[Mark]


def write_history(history: History, path: Path) -> None:
    write_html(
        path,
        "history.html",
        styles=["report.css", "history.css"],
        kind=KIND,
        history=history,
        chart_of=chart_of,
        groups_of=_groups_of,
        failures_of=failures_of,
        title_of=title_of,
    )


def chart_of(series: Sequence[Line], of_refusals: bool) -> Chart:
    """The axis starts at 0, and ends just above the highest interval or limit."""

    def figures(line: Line) -> tuple[float | None, Interval | None, float | None]:
        if of_refusals:
            limit = line.gate.max_over_refusal if line.gate else None
            return line.over_refusal, line.over_refusal_interval, limit
        return line.rate, line.interval, line.gate.max_rate if line.gate else None

    points = list(map(figures, series))
    highest = max(max(span[1] if span else 0, limit or 0) for _, span, limit in points)
    ceiling = next(top for top in _CEILINGS if top >= highest)

    def height(share: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * share / ceiling, 1)

    marks, step = [], ceil(len(series) / _MOST_LABELS)
    for place, (line, (rate, interval, limit)) in enumerate(zip(series, points, strict=True)):
        figure = estimate(rate, interval) if rate is not None and interval else "not measured"
        marks.append(
            Mark(
                line,
                x=round(100 * (place + 0.5) / len(series), 2),
                y=None if rate is None else height(rate),
                span=(height(interval[0]), height(interval[1])) if interval else None,
                limit=None if limit is None else height(limit),
                labelled=(len(series) - 1 - place) % step == 0,
                tooltip="; ".join([f"{line.run}: {figure}", *line.marks]),
            )
        )
    return Chart([(ceiling * part, height(ceiling * part)) for part in (0, 0.5, 1)], marks)


def _groups_of(series: Sequence[Line], field: str) -> list[tuple[str, list[Rate | None]]]:
    """Each rule or category with its rate in each run, those that were ever worst first."""
    tables = [getattr(line, field) for line in series]
    names = sorted({name for table in tables for name in table})
    rows = [(name, [table.get(name) for table in tables]) for name in names]
    return sorted(rows, key=lambda row: -max(rate.worst_rate or 0 for rate in row[1] if rate))
