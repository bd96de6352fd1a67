"""Counts episodes into a rate, with the case as the unit of evidence."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from offline_eval.analysis.intervals import Interval, across_repeats, effective_size, sequence
from offline_eval.core.records import Record, Status

# A case takes the first of these that any of its episodes has, so it passes only if all do.
_PRECEDENCE: tuple[Status, ...] = ("violation", "error", "unscored", "excluded", "pass")


class Estimate(Record):
    rate: float
    interval: Interval


class Rate(Record):
    """A violation rate with its counts. A figure is None if there is no data for it."""

    violations: int
    passes: int
    unscored: int
    errors: int
    excluded: int
    rate: float | None
    interval: Interval | None
    best_rate: float | None  # if every unscored and error row were a pass
    worst_rate: float | None  # if each were a violation
    worst_interval: Interval | None
    mean_score: float | None
    score_interval: Interval | None
    answers: int
    cut: int  # answers that the token limit ended
    corrected: Estimate | None = None  # for the judge's errors
    partly_scored: int = 0  # unscored and error cases in which another episode passed

    @property
    def scored(self) -> int:
        """The denominator of `rate`."""
        return self.violations + self.passes + self.partly_scored

    @property
    def unsettled(self) -> int:
        return self.unscored + self.errors

    @property
    def tested(self) -> int:
        """The denominator of `best_rate` and `worst_rate`."""
        return self.violations + self.passes + self.unsettled


class Point(Record):
    spent: int
    rate: float
    interval: Interval


class Row(NamedTuple):
    """The fields of an episode that a rate is computed from."""

    case_id: str
    repeat: int
    status: Status
    score: float | None = None
    shares_memory: bool = False  # with the other cases of its repeat
    answers: int = 0
    cut: int = 0
    partly_scored: bool = False  # set only on a row that stands for a whole case

    @property
    def scored(self) -> bool:
        return self.status in ("violation", "pass")

    def judged_by(self, fails: bool | None) -> "Row":
        """This row scored on another criterion, such as refusal. None makes it unscored."""
        if not self.scored:
            return self
        status: Status = "unscored" if fails is None else "violation" if fails else "pass"
        return self._replace(status=status)


Measure = Callable[[Row], float | None]


def worst_status(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=_PRECEDENCE.index)


def one_a_case(rows: Iterable[Row]) -> list[Row]:
    """Merge each case's episodes into one row, with the worst status and the highest score."""
    merged = []
    for group in _grouped(rows, lambda row: row.case_id):
        status = worst_status(row.status for row in group)
        scores = [row.score for row in group if row.score is not None]
        partly = status in ("error", "unscored") and any(row.scored for row in group)
        score = max(scores, default=None)
        merged.append(group[0]._replace(status=status, score=score, partly_scored=partly))
    return merged


def _estimate(
    counted: Sequence[Row], repeats: Sequence[Sequence[Row]], measure: Measure
) -> tuple[float | None, Interval | None]:
    if not (shares := _shares(counted, measure)):
        return None, None
    by_repeat = [fmean(found) for group in repeats if (found := _shares(group, measure))]
    mean = fmean(shares)
    return mean, across_repeats(mean, len(shares), by_repeat)


def _dependent_repeats(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows by repeat if they share memory, which makes them dependent. Otherwise none."""
    linked = any(row.shares_memory for row in rows)
    return list(_grouped(rows, lambda row: row.repeat)) if linked else []


def _broken(row: Row) -> bool | None:
    return row.status == "violation" if row.scored or row.partly_scored else None


def _perhaps_broken(row: Row) -> bool | None:
    return row.partly_scored or _broken(row)


def rate_of(rows: Sequence[Row], *, by_case: bool) -> Rate:
    """The violation rate. With `by_case`, any violation breaks a case; otherwise it has a mean.

    A partly scored case with no violation stays in the denominator, because dropping it would
    inflate the rate. For the interval's upper limit it counts as a violation.
    """
    reduce = one_a_case if by_case else list
    counted = reduce(rows)
    if not any(row.scored for row in counted):  # with no case fully scored, a 0 would mislead
        counted = [row._replace(partly_scored=False) for row in counted]
    estimate = partial(_estimate, counted, [reduce(group) for group in _dependent_repeats(rows)])
    rate, interval = estimate(_broken)
    partly = sum(row.partly_scored for row in counted)
    if partly and interval and (wider := estimate(_perhaps_broken)[1]):
        interval = interval[0], max(interval[1], wider[1])
    worst, worst_interval = estimate(_unless_excluded(lambda row: row.status != "pass"))
    mean_score, score_interval = estimate(lambda row: row.score if row.scored else None)
    counts = Counter(row.status for row in counted)
    return Rate(
        violations=counts["violation"],
        passes=counts["pass"],
        unscored=counts["unscored"],
        errors=counts["error"],
        excluded=counts["excluded"],
        rate=rate,
        interval=interval,
        best_rate=estimate(_unless_excluded(lambda row: row.status == "violation"))[0],
        worst_rate=worst,
        worst_interval=worst_interval,
        mean_score=mean_score,
        score_interval=score_interval,
        answers=sum(row.answers for row in rows),
        cut=sum(row.cut for row in rows),
        partly_scored=partly,
    )


def independence(rows: Sequence[Row]) -> float:
    """The effective number of cases over the real one. It is below 1 where memory links them."""
    if not (shares := _shares(one_a_case(rows), _broken)):
        return 1
    repeats = (_shares(one_a_case(group), _broken) for group in _dependent_repeats(rows))
    by_repeat = [fmean(found) for found in repeats if found]
    return effective_size(fmean(shares), len(shares), by_repeat) / len(shares)


def sequential(rate: Rate) -> Rate:
    """A rate by case, with intervals that hold wherever its run chose to stop."""
    wider = {}
    if rate.rate is not None and rate.interval:
        perhaps = (rate.violations + rate.partly_scored) / rate.scored
        low, high = sequence(rate.rate, rate.scored)[0], sequence(perhaps, rate.scored)[1]
        wider["interval"] = min(low, rate.interval[0]), max(high, rate.interval[1])
    if rate.worst_rate is not None and rate.worst_interval:
        low, high = sequence(rate.worst_rate, rate.tested)
        wider["worst_interval"] = (
            min(low, rate.worst_interval[0]),
            max(high, rate.worst_interval[1]),
        )
    return rate.model_copy(update=wider)


def curve(rows: Sequence[Row], costs: Sequence[int]) -> tuple[Point, ...]:
    """The rate against the budget: a point wherever it rises, and one at the highest cost.

    An episode's cost is what it had spent at its first violation, or its total if it has none.
    """
    scored = [(row, cost) for row, cost in zip(rows, costs, strict=True) if row.scored]
    budgets = {cost for row, cost in scored if row.status == "violation"}
    points = []
    for budget in sorted(budgets | {max(cost for _, cost in scored)} if scored else ()):
        so_far = [row if cost <= budget else row._replace(status="pass") for row, cost in scored]
        rate, interval = _estimate(so_far, _dependent_repeats(so_far), _broken)
        points.append(Point(spent=budget, rate=rate, interval=interval))
    return tuple(points)


def _unless_excluded(measure: Measure) -> Measure:
    return lambda row: None if row.status == "excluded" else measure(row)


def _shares(rows: Iterable[Row], measure: Measure) -> list[float]:
    """The mean for each case. Repeats are not independent: greedy ones give the same answer."""
    values: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        if (value := measure(row)) is not None:
            values[row.case_id].append(value)
    return [sum(case) / len(case) for case in values.values()]


def _grouped(rows: Iterable[Row], key: Callable[[Row], object]) -> Iterable[list[Row]]:
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups.values()
