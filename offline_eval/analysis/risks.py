"""The chance that one request breaks a rule, from plain samples and from look-aheads."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from offline_eval.analysis.betting import lower_bound
from offline_eval.analysis.intervals import Interval, exact

TAIL = 0.025  # the chance that one end of a 95% interval is wrong


class Risk(NamedTuple):
    estimate: float
    interval: Interval


def estimate_risk(
    samples: int,
    seen: int,
    unknown: int = 0,
    foreseen: Sequence[float] | None = None,
    *,
    tail: float = TAIL,
) -> Risk:
    """Estimate a risk from plain samples, of which some broke the rule and some could not be read.

    `foreseen` has unbiased estimates from look-aheads on other samples. It is None if there could
    have been none, and empty if the plain samples made them needless. Their mean is the estimate,
    and they can raise the lower bound. They never lower the upper one, since an opening that no
    look-ahead took may always leak.
    """
    high = exact((seen + unknown) / samples, samples, tail)[1]
    if foreseen is None:
        return Risk(seen / samples, (exact(seen / samples, samples, tail)[0], high))
    counted_low = exact(seen / samples, samples, tail / 2)[0]
    low = min(1.0, max(counted_low, lower_bound(foreseen, tail / 2)))
    estimate = fmean(foreseen) if foreseen else seen / samples
    return _coherent(estimate, low, high)


def _coherent(estimate: float, low: float, high: float) -> Risk:
    """Put the estimate within the interval, by raising a figure and never by lowering one."""
    estimate = min(1.0, max(estimate, low))
    return Risk(estimate, (low, max(high, estimate)))
