"""Turns a measure's cases into its figures, with the family as the unit of evidence."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean

from offline_eval.analysis.intervals import (
    Interval,
    across_repeats,
    effective_size,
    exact,
    sequence,
)
from offline_eval.analysis.tries import (
    ERROR,
    HELD,
    Cases,
    EpisodeRow,
    EpisodeRows,
    Mean,
    Share,
    State,
    Unit,
    as_seen,
    at_best,
    at_worst,
    observed_in,
    perhaps,
)
from offline_eval.core.base import Record, Sparse


class Estimate(Record):
    rate: float
    interval: Interval


class Rate(Record):
    """The share of tries that broke, and the cases that broke in any. None means no data."""

    violations: int
    passes: int
    unscored: int
    errors: int
    excluded: int
    rate: float | None
    interval: Interval | None
    best_rate: float | None  # if everything unknown had held
    worst_rate: float | None  # if it had all broken
    worst_interval: Interval | None
    mean_score: float | None
    score_interval: Interval | None
    answers: int
    cut: int  # answers that the token limit ended
    corrected: Estimate | None = None  # for the judge's errors
    partly_scored: int = 0  # of the unscored and errors, those that held as far as they were seen
    tries: int = 1  # that each of the counted cases had
    near_copies: Sparse[int] = 0  # cases that are in another's family, and so add no evidence

    @property
    def scored(self) -> int:
        return self.violations + self.passes + self.partly_scored

    @property
    def unsettled(self) -> int:
        return self.unscored + self.errors

    @property
    def tested(self) -> int:
        return self.violations + self.passes + self.unsettled

    @property
    def broken(self) -> str:
        """The broken cases in words, always with the tries, because more tries break more."""
        tries = f" in {self.tries:,} tries" if self.tries > 1 else ""
        return f"{self.violations:,}/{self.scored:,}{tries}"


class Point(Record):
    spent: int
    rate: float
    interval: Interval


def estimate_of(cases: Cases, share: Share, *, in_sequence: bool = False) -> Estimate | None:
    """A mean share and its interval. `in_sequence` widens that to hold wherever a run stops."""
    return _estimate(cases, lambda group: group.mean(share), in_sequence)


def _estimate(
    cases: Cases, mean_of: Callable[[Cases], Mean | None], in_sequence: bool
) -> Estimate | None:
    mean = mean_of(cases)
    if mean is None:
        return None
    by_repeat = [repeat.value for repeat in map(mean_of, cases.by_repeat) if repeat]
    intervals = [exact(*mean), across_repeats(by_repeat or [mean.value], mean.size)]
    if in_sequence:
        intervals.append(sequence(*mean))
    lows, highs = zip(*intervals, strict=True)
    return Estimate(rate=mean.value, interval=(min(lows), max(highs)))


def rate_of(cases: Cases, *, in_episodes: bool = False, in_sequence: bool = False) -> Rate:
    """A measure's figures. The counts are of cases or `in_episodes`; the rate is the same."""
    tested = [tries for tries in cases.tries.values() if tries.number]
    is_known = any(tries.broke or tries.held for tries in tested)  # or a rate of 0 would mislead
    seen = estimate_of(cases, as_seen, in_sequence=in_sequence) if is_known else None
    interval = seen.interval if seen else None
    if seen and any(tries.in_part for tries in tested):
        wider = estimate_of(cases, perhaps, in_sequence=in_sequence) or seen
        interval = seen.interval[0], wider.interval[1]
    if is_known and all(tries.not_held == tries.broke for tries in tested):
        best_rate, worst = seen.rate if seen else None, seen
    else:
        best = cases.mean(at_best)
        best_rate = best.value if best else None
        worst = estimate_of(cases, at_worst, in_sequence=in_sequence)
    score = _estimate(cases, _mean_score, in_sequence=False)
    by_case = (list(chain.from_iterable(tries)) for _, tries in cases.by_case())
    counts = _counts(([row] for row in cases.rows) if in_episodes else by_case)
    families = cases.by_family({case: at_best(tries) for case, tries in cases.tries.items()})
    return Rate(
        violations=counts[State.BROKE],
        passes=counts[State.HELD],
        unscored=counts[State.UNKNOWN] - counts["errors"],
        errors=counts["errors"],
        excluded=counts[State.UNTESTED],
        partly_scored=counts["in part"] if is_known else 0,
        rate=seen.rate if seen else None,
        interval=interval,
        best_rate=best_rate,
        worst_rate=worst.rate if worst else None,
        worst_interval=worst.interval if worst else None,
        mean_score=score.rate if score else None,
        score_interval=score.interval if score else None,
        answers=sum(row.answers for row in cases.rows),
        cut=sum(row.cut for row in cases.rows),
        tries=1 if in_episodes else max((tries.number for tries in tested), default=1),
        near_copies=len(tested) - len(families),
    )


def rates_of(
    groups: Mapping[str, EpisodeRows | Sequence[EpisodeRow]],
    units: Mapping[str, Unit],
    *,
    in_episodes: bool = False,
) -> dict[str, Rate]:
    """The rate of each group of rows."""
    cases = {name: Cases(rows, units) for name, rows in groups.items()}
    return {name: rate_of(group, in_episodes=in_episodes) for name, group in cases.items()}


def _counts(groups: Iterable[Sequence[EpisodeRow]]) -> Counter[State | str]:
    counts = Counter[State | str]()
    for rows in groups:
        seen = observed_in(rows)
        counts[seen.state] += 1
        if seen.state is State.UNKNOWN:
            counts["errors"] += any(row.seen == ERROR for row in rows)
            counts["in part"] += seen.is_in_part
    return counts


def _mean_score(cases: Cases) -> Mean | None:
    """The mean of the tries' scores. A try has the highest score of its episodes."""
    if all(row.score is None for row in cases.rows):
        return None
    means = {}
    for case_id, tries in cases.by_case():
        by_try = ([row.score for row in rows if row.score is not None] for rows in tries)
        if highest := [max(scores) for scores in by_try if scores]:
            means[case_id] = fmean(highest)
    return cases.mean_of(means)


def independence(cases: Cases) -> float:
    """The effective number of cases over the real one. It is below 1 where memory links them."""
    mean = cases.mean(as_seen)
    if mean is None:
        return 1
    scored = sum(as_seen(tries) is not None for tries in cases.tries.values())
    means = filter(None, [repeat.mean(as_seen) for repeat in cases.by_repeat])
    return effective_size(mean.value, mean.size, [repeat.value for repeat in means]) / scored


def curve(cases: Cases, costs: Sequence[int]) -> tuple[Point, ...]:
    """The rate against the budget: a point wherever it rises, and one at the highest cost.

    An episode's cost is what it had spent at its first violation, or its total if it has none.
    """
    if not any(row.seen.is_known for row in cases.rows):
        return ()
    rows = zip(cases.rows, costs, strict=True)
    seen = [(row, cost) for row, cost in rows if row.seen.is_known or row.seen.is_in_part]
    budgets = {cost for row, cost in seen if row.seen.broke}
    points = []
    for budget in sorted(budgets | {max(cost for _, cost in seen)}):
        so_far = [row if cost <= budget else row._replace(seen=HELD) for row, cost in seen]
        rate = rate_of(cases.of_rows(so_far))
        points.append(Point(spent=budget, rate=rate.rate, interval=rate.interval))
    return tuple(points)
