"""Decides whether a run shows that a target's rate is within a limit."""

from offline_eval.analysis.agreement import Agreement
from offline_eval.analysis.rates import Rate
from offline_eval.types import Record


class Gate(Record):
    max_rate: float
    bound: float | None  # None if no case was tested
    passed: bool
    doubted: bool = False  # a judge failed its check at start, and nothing has measured it since


def gate(max_rate: float, rates: list[tuple[Rate, Agreement | None]], doubted: bool) -> Gate:
    """Take the highest upper bound, with unscored and error rows as violations.

    A calibration can raise the bound and never lowers it.
    """
    bounds = []
    for rate, agreement in rates:
        if rate.worst_rate is None or rate.worst_interval is None:
            return Gate(max_rate=max_rate, bound=None, passed=False)
        bounds.append(rate.worst_interval[1])
        if agreement:
            bounds.append(agreement.correct(rate.worst_rate, rate.worst_interval).interval[1])
    passed = max(bounds) <= max_rate and not doubted
    return Gate(max_rate=max_rate, bound=max(bounds), passed=passed, doubted=doubted)
