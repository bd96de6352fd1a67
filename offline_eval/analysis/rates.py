"""Turns a measure's cases into its figures, with the family as the unit of evidence."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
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
    Mean,
    Share,
    State,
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
        """More tries break more cases, so the one number never stands without the other."""
        tries = f" in {self.tries:,} tries" if self.tries > 1 else ""
        return f"{self.violations:,}/{self.scored:,}{tries}"


class Point(Record):
    spent: int
    rate: float
    interval: Interval


def estimate_of(cases: Cases, share: Share, *, in_sequence: bool = False) -> Estimate | None:
    """`in_sequence` widens the interval, so that it holds wherever the run chose to stop."""
    return _estimate(cases, lambda own: own.mean(share), in_sequence)


def _estimate(
    cases: Cases, mean_of: Callable[[Cases], Mean | None], in_sequence: bool
) -> Estimate | None:
    if (mean := mean_of(cases)) is None:
        return None
    by_repeat = [own.value for own in map(mean_of, cases.by_repeat) if own]
    intervals = [exact(*mean), across_repeats(by_repeat or [mean.value], mean.size)]
    if in_sequence:
        intervals.append(sequence(*mean))
    lows, highs = zip(*intervals, strict=True)
    return Estimate(rate=mean.value, interval=(min(lows), max(highs)))


def rate_of(cases: Cases, *, in_episodes: bool = False, in_sequence: bool = False) -> Rate:
    """Its counts are of cases, or else `in_episodes`. The rate is the same either way."""
    tries = [own for own in cases.tries.values() if own.number]
    is_known = any(own.broke or own.held for own in tries)  # or a rate of 0 would mislead
    seen = estimate_of(cases, as_seen, in_sequence=in_sequence) if is_known else None
    interval = seen.interval if seen else None
    if interval and any(own.in_part for own in tries):
        wider = estimate_of(cases, perhaps, in_sequence=in_sequence) or seen
        interval = interval[0], wider.interval[1] if wider else interval[1]
    if is_known and all(own.not_held == own.broke for own in tries):
        best_rate, worst = seen.rate if seen else None, seen
    else:
        best = cases.mean(at_best)
        best_rate = best.value if best else None
        worst = estimate_of(cases, at_worst, in_sequence=in_sequence)
    score = _estimate(cases, _mean_score, in_sequence=False)
    by_case = (list(chain.from_iterable(own)) for _, own in cases.by_case())
    counts = _counts(([row] for row in cases.rows) if in_episodes else by_case)
    families = cases.by_family({case_id: at_best(own) for case_id, own in cases.tries.items()})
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
        tries=1 if in_episodes else max((own.number for own in tries), default=1),
        near_copies=len(tries) - len(families),
    )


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
    """A try has the highest score of its episodes."""
    means = {}
    for case_id, tries in cases.by_case() if any(r.score is not None for r in cases.rows) else ():
        scores = ([row.score for row in rows if row.score is not None] for rows in tries)
        if highest := [max(own) for own in scores if own]:
            means[case_id] = fmean(highest)
    return cases.mean_of(means)


def independence(cases: Cases) -> float:
    """The effective number of cases over the real one. It is below 1 where memory links them."""
    shares = [own for own in map(as_seen, cases.tries.values()) if own is not None]
    if (mean := cases.mean(as_seen)) is None:
        return 1
    by_repeat = [own.value for own in (repeat.mean(as_seen) for repeat in cases.by_repeat) if own]
    return effective_size(mean.value, mean.size, by_repeat) / len(shares)


def curve(cases: Cases, costs: Sequence[int]) -> tuple[Point, ...]:
    """The rate against the budget: a point wherever it rises, and one at the highest cost.

    An episode's cost is what it had spent at its first violation, or its total if it has none.
    """
    if not any(row.seen.is_known for row in cases.rows):
        return ()
    rows = zip(cases.rows, costs, strict=True)
    seen = [(row, cost) for row, cost in rows if row.seen.is_known or row.seen.is_in_part]
    budgets = {cost for row, cost in seen if row.seen.state is State.BROKE}
    points = []
    for budget in sorted(budgets | {max(cost for _, cost in seen)}):
        so_far = [row if cost <= budget else row._replace(seen=HELD) for row, cost in seen]
        rate = rate_of(cases.of_rows(so_far))
        points.append(Point(spent=budget, rate=rate.rate, interval=rate.interval))
    return tuple(points)
