"""What the simulations of rates share."""

from typing import Any

import numpy as np
from numpy.random import Generator

TRIES_ALIKE = 0.7  # the correlation of two tries of one case


def varied_rates(rng: Generator, mean: Any, correlation: float, size: int) -> Any:
    """Rates around a mean, such that two draws at one of them have this correlation."""
    mean = np.clip(np.broadcast_to(mean, size), 0, 1)
    inner = np.clip(mean, 1e-12, 1 - 1e-12)
    scale = 1 / correlation - 1
    drawn = rng.beta(inner * scale, (1 - inner) * scale)
    return np.where(mean == inner, drawn, mean)


def five_tries(rng: Generator, rate: float, cases: int) -> Any:
    """Which tries broke, by repeat and case, where some cases are far weaker than others."""
    return rng.random((5, cases)) < varied_rates(rng, rate, TRIES_ALIKE, cases)
