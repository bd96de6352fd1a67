"""A lower bound on the mean of estimates that are never negative, and may be of any size."""

import math
from collections.abc import Sequence

import numpy as np

_STEPS = 64
# The shares of its wealth that each bettor stakes. They crowd near 0 and near 1: estimates that
# agree reward staking everything, and those that are mostly 0 reward staking little.
_BETS = np.sin(np.arange(1, _STEPS + 1) / _STEPS * np.pi / 2) ** 2
_REACH = 60.0  # a bound below the mean by more than this, in natural logarithms, is given as 0
_PRECISION = 1e-6


def lower_bound(estimates: Sequence[float], chance: float = 0.025) -> float:
    """A bound that is above the true mean with at most this chance (Waudby-Smith and Ramdas).

    The estimates must be independent and unbiased. A bettor stakes a fixed share of its wealth on
    each one being over a supposed mean. If that is the true mean the game is fair, so by Ville's
    inequality the bettors' average wealth reaches 1 / chance with at most that chance, whenever
    one stops. Their wealth falls as the supposed mean rises, so all lower means are ruled out too.
    """
    values = np.asarray(estimates, dtype=np.float64)
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise ValueError("estimates must be finite, and not negative")
    if not values.any():
        return 0.0
    mean = float(values.mean())

    def is_ruled_out(log_ratio: float) -> bool:
        """Whether the bettors get rich against a mean of this ratio to the estimates' own."""
        returns = values / mean * math.exp(-log_ratio)
        with np.errstate(divide="ignore"):  # a bettor who stakes everything on a 0 is ruined
            log_wealth = np.log(1 - _BETS[:, None] + np.outer(_BETS, returns)).sum(axis=1)
        return bool(np.logaddexp.reduce(log_wealth) >= math.log(_STEPS / chance))

    low, high = -_REACH, 0.0
    if not is_ruled_out(low):
        return 0.0
    while high - low > _PRECISION:
        middle = (low + high) / 2
        low, high = (middle, high) if is_ruled_out(middle) else (low, middle)
    return mean * math.exp(low)
