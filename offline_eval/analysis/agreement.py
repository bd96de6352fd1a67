"""How well a judge agrees with labels or another judge, and a rate corrected for its errors."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from offline_eval.analysis.intervals import Interval, exact
from offline_eval.analysis.rates import Estimate, Rate
from offline_eval.core.base import Record

_DRAWS = 20_000
_GRID = np.linspace(0, 1, 10_001)
_CELLS = ((True, True), (False, True), (True, False), (False, False))  # (label, verdict)


class Pair(NamedTuple):
    label: bool
    verdict: bool | None
    weight: float = 1.0  # the number of a run's rows that this sampled row represents


class Agreement(Record):
    """A judge against labels. Counts are unweighted; metrics are weighted, or None if undefined."""

    n: int
    unscored: int
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    accuracy: float  # over all rows; an unscored one counts as wrong
    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None
    kappa: float | None
    intervals: dict[str, Interval]

    @property
    def cannot_correct(self) -> str | None:
        if self.recall is None or self.specificity is None:
            return "its scored rows do not have both labels"
        if self.recall + self.specificity <= 1:
            return "the judge did no better than chance"
        return None

    def correct(self, rate: float, interval: Interval) -> Estimate:
        """The Rogan-Gladen estimate. Its interval covers error in rate, recall and specificity."""
        assert self.recall is not None and self.specificity is not None
        recall, fpr = self.recall, 1 - self.specificity
        recall_low, recall_high = self.intervals["recall"]
        fpr_high, fpr_low = (1 - limit for limit in self.intervals["specificity"])
        expected = _GRID * recall + (1 - _GRID) * fpr

        def slack(of_rate: float, of_recall: float, of_fpr: float) -> Any:
            return np.sqrt(of_rate**2 + (_GRID * of_recall) ** 2 + ((1 - _GRID) * of_fpr) ** 2)

        # A rate below the false positive rate is sampling noise, and must not narrow the interval.
        above = slack(interval[1] - rate, recall - recall_low, fpr - fpr_low)
        below = slack(rate - interval[0], recall_high - recall, fpr_high - fpr)
        high = _GRID[expected - max(rate, fpr) <= above].max()
        low = _GRID[min(rate, recall) - expected <= below].min()
        point = min(1.0, max(0.0, (rate - fpr) / (recall - fpr)))
        step = _GRID[1]
        return Estimate(rate=point, interval=(max(0, low - step), min(1, high + step)))


def corrected(rate: Rate, agreement: Agreement | None) -> Rate:
    """The rate with an estimate that allows for the judge's errors, where they were measured."""
    if agreement is None or rate.rate is None or rate.interval is None:
        return rate
    return rate.model_copy(update={"corrected": agreement.correct(rate.rate, rate.interval)})


def agreement(pairs: Sequence[Pair]) -> Agreement:
    cells = [np.array([p.weight for p in pairs if p[:2] == cell], dtype=float) for cell in _CELLS]
    tp, fp, fn, tn = cells
    unscored = np.array([p.weight for p in pairs if p.verdict is None], dtype=float)
    # The largest weight under each verdict, as the weight of a mistake that was not sampled.
    said_yes, said_no = (max([*a, *b], default=0.0) for a, b in ((tp, fp), (fn, tn)))
    unseen = [weight or max(said_yes, said_no) for weight in (said_yes, said_yes, said_no, said_no)]

    figures = {
        "accuracy": _proportion([tp, tn], [fp, fn, unscored], max(unseen), max(unseen)),
        "precision": _proportion([tp], [fp], unseen[0], unseen[1]),
        "recall": _proportion([tp], [fn], unseen[0], unseen[2]),
        "specificity": _proportion([tn], [fp], unseen[3], unseen[1]),
        "f1": _resample(cells, unseen, _f1),
        "kappa": _resample(cells, unseen, kappa),
    }
    return Agreement(
        n=len(pairs),
        unscored=len(unscored),
        true_positives=len(tp),
        false_positives=len(fp),
        false_negatives=len(fn),
        true_negatives=len(tn),
        intervals={name: figure.interval for name, figure in figures.items() if figure},
        **{name: figure.rate if figure else None for name, figure in figures.items()},
    )


def kappa(tp: Any, fp: Any, fn: Any, tn: Any) -> Any:
    """Cohen's kappa. Divides by zero if both sides give the same answer on every row."""
    return 2 * (tp * tn - fp * fn) / ((tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))


def _f1(tp: Any, fp: Any, fn: Any, tn: Any) -> Any:
    return 2 * tp / (2 * tp + fp + fn)


def _proportion(
    right: list[Any], wrong: list[Any], next_right: float, next_wrong: float
) -> Estimate | None:
    """A weighted proportion. With unequal weights, each limit assumes one more adverse row."""
    hits, misses = np.concatenate(right), np.concatenate(wrong)
    every = np.concatenate([hits, misses])
    if not len(every):
        return None
    rate = float(hits.sum() / every.sum())
    if len({*every, next_right, next_wrong} - {0}) == 1:
        return Estimate(rate=rate, interval=exact(rate, len(every)))
    rng = np.random.default_rng(0)
    least, most = _total_draws(hits, rng), _total_draws(np.append(hits, next_right), rng)
    low = np.quantile(least / (least + _total_draws(np.append(misses, next_wrong), rng)), 0.025)
    high = np.quantile(most / (most + _total_draws(misses, rng)), 0.975)
    return Estimate(rate=rate, interval=(min(rate, low), max(rate, high)))


def _resample(cells: list[Any], unseen: list[float], figure: Callable[..., Any]) -> Estimate | None:
    """A Bayesian bootstrap. Half a row is added to each cell, or no errors would give [1, 1]."""
    try:
        value = float(figure(*(float(cell.sum()) for cell in cells)))
    except ZeroDivisionError:
        return None
    rng = np.random.default_rng(0)
    with_prior = zip(cells, unseen, strict=True)
    draws = figure(*(_total_draws(cell, rng) + rng.gamma(0.5, w, _DRAWS) for cell, w in with_prior))
    low, high = np.quantile(draws, [0.025, 0.975])
    return Estimate(rate=value, interval=(min(value, low), max(value, high)))


def _total_draws(weights: Any, rng: np.random.Generator) -> Any:
    """Sample a cell's total weight from a gamma distribution with matching mean and variance."""
    if not len(weights):
        return np.zeros(_DRAWS)
    total, squares = weights.sum(), (weights**2).sum()
    return rng.gamma(total**2 / squares, squares / total, _DRAWS)


# A variant is a judge at another threshold. The earlier judge is the one that `rejudge` replaced.
JudgeRole = Literal["guiding", "confirming", "variant", "earlier"]


class JudgeRates(Record):
    role: JudgeRole
    overall: Rate
    methods: dict[str, Rate]
    stopped_early: int  # episodes that it passed, but another judge's violation cut short


class Disagreement(Record):
    """How two judges' violations overlap, among the episodes that both scored."""

    judges: tuple[str, str]
    both: int
    only_first: int
    only_second: int
    neither: int
    kappa: float | None
    cases: tuple[str, ...]  # examples on which they differ
