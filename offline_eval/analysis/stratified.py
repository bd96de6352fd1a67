"""A rate from a stratified sample of labels. benchmarks/README.md gives its coverage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offline_eval.analysis.intervals import Interval, exact

_DRAWS = 20_000
_TAIL = 0.025


class Stratum(NamedTuple):
    size: int
    sampled: int = 0
    broken: int = 0  # of the sampled
    unsettled: int = 0  # of the sampled: not known to be broken, and not known to have held

    @property
    def held(self) -> int:
        return self.sampled - self.broken - self.unsettled


class Stratified(NamedTuple):
    best_rate: float  # if nothing unsettled is broken
    worst_rate: float  # if all of it is
    interval: Interval


def flagged_share(flagged: int, passed: int) -> float:
    """The part of a sample to draw from the flagged stratum.

    A flagged verdict is taken to be twice as uncertain as a pass, as in Neyman allocation.
    """
    return min(0.75, max(0.25, 2 * flagged / (2 * flagged + passed)))


def stratified_rate(strata: Sequence[Stratum], independence: float = 1) -> Stratified:
    """Estimate the rate in the whole of the strata from the labels of their samples.

    `independence` is the effective sample size over the real one, if the units are clustered.
    With every unit labelled, the interval is Clopper-Pearson's.
    """
    size = sum(stratum.size for stratum in strata)
    broken, held = [s.broken for s in strata], [s.held for s in strata]
    best, spared = (
        sum(s.size * n / s.sampled for s, n in zip(strata, counts, strict=True) if n) / size
        for counts in (broken, held)
    )
    low, high = (_lower_limit(strata, counts, independence) for counts in (broken, held))
    worst = 1 - spared if any(s.unsettled or (s.size and not s.sampled) for s in strata) else best
    return Stratified(best, worst, (min(low, best), max(1 - high, worst)))


def _lower_limit(strata: Sequence[Stratum], hits: Sequence[int], independence: float) -> float:
    """Impute the unlabelled units, and then allow for the run being a sample of cases itself.

    Both steps assume one more miss than was seen, so a stratum with no disagreement has width.
    """
    size, seen = sum(stratum.size for stratum in strata), sum(hits)
    imputed = [(s, n) for s, n in zip(strata, hits, strict=True) if n and s.sampled < s.size]
    if not imputed:
        return exact(seen / size, size * independence)[0]
    rng = np.random.default_rng(0)
    total = seen + sum(
        rng.binomial(s.size - s.sampled, rng.beta(n, s.sampled - n + 1, _DRAWS)) for s, n in imputed
    )
    rates = rng.beta(total * independence, (size - total) * independence + 1)
    return float(np.quantile(rates, _TAIL))
