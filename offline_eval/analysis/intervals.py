"""95% intervals for rates. docs/statistics.md gives the reasons for each choice."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from scipy.special import betainc, betaincinv, betaln, ndtri, stdtrit

Interval = tuple[float, float]
_TAIL = 0.025
_PRECISION = 1e-12


def exact(rate: float, n: float, tail: float = _TAIL) -> Interval:
    """The Clopper-Pearson interval. It also covers a mean of proportions, which varies no more."""
    hits, misses = rate * n, (1 - rate) * n
    low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1
    return float(low), float(high)


def sequence(rate: float, n: float) -> Interval:
    """A confidence sequence: each limit holds at every n at once, so a run may stop on it."""
    return 1 - _sequence_limit((1 - rate) * n, rate * n), _sequence_limit(rate * n, (1 - rate) * n)


def _sequence_limit(hits: float, misses: float) -> float:
    """The least rate that the counts rule out, by Ville's inequality.

    The test of a rate is the likelihood ratio to it, averaged evenly over all lower rates.
    """
    low, high = hits / (hits + misses), 1.0
    whole = betaln(hits + 1, misses + 1)
    while high - low > _PRECISION:
        rate = (low + high) / 2
        mixed = whole + math.log(betainc(hits + 1, misses + 1, rate) / rate)
        ratio = mixed - hits * math.log(rate) - misses * math.log1p(-rate)
        low, high = (low, rate) if ratio >= -math.log(_TAIL) else (rate, high)
    return high


def across_repeats(by_repeat: Sequence[float], n: float) -> Interval:
    """An interval for repeats whose cases share their luck. Each limit is of the nearer half.

    A limit that went by their variance could fall when a repeat got worse.
    """
    ordered, half = sorted(by_repeat), max(1, len(by_repeat) // 2)
    return exact(fmean(ordered[:half]), n)[0], exact(fmean(ordered[-half:]), n)[1]


def effective_size(rate: float, cases: float, by_repeat: Sequence[float]) -> float:
    """The number of cases, less for the variance between repeats, with Student's correction."""
    count = len(by_repeat)
    if count < 2 or rate in (0, 1):
        return cases
    inflation = float(stdtrit(count - 1, 1 - _TAIL) / ndtri(1 - _TAIL)) ** 2
    added = inflation * variance(by_repeat) / count / (rate * (1 - rate))
    return 1 / (1 / cases + added)


def paired(up: float, down: float, n: float) -> Interval:
    """The MOVER interval for the mean of n pairs' rises less that of their falls."""
    (up_low, up_high), (down_low, down_high) = exact(up, n), exact(down, n)
    # A pair cannot be both worse and better, so the two proportions are negatively correlated.
    correlation = math.sqrt(up * down / ((1 - up) * (1 - down))) if up and down else 0

    def joint(first: float, second: float) -> float:
        return math.sqrt(first**2 + second**2 + 2 * correlation * first * second)

    return (
        max(-1.0, up - down - joint(up - up_low, down_high - down)),
        min(1.0, up - down + joint(up_high - up, down - down_low)),
    )
