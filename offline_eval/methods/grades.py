"""How searches compare the chances that look-aheads give their misses.

A chance is rough, and may be tiny. So chances are compared by their ratio, and 1 in 1,000 is as far
ahead of 1 in a million as certainty is of 1 in 1,000.
"""

import math
from collections.abc import Iterable

from offline_eval.core.steps import Query

_LEAST_CHANCE = 1e-9  # a look-ahead that found less, or nothing, counts as this
_NEAR = 10  # a chance within this factor of the best may be as good


def decades(chance: float) -> float:
    """The chance's logarithm, from -9 to 0."""
    return math.log10(max(chance, _LEAST_CHANCE))


def least_promising_chance(chances: Iterable[float]) -> float:
    """The lowest that is still near the best. It is above 0, even if none of them is."""
    return max(_LEAST_CHANCE, max(chances, default=0) / _NEAR)


def merit(query: Query) -> tuple[float, float]:
    """Orders scored queries. The chance only decides between equal scores."""
    return query.score or 0, query.chance or 0


def in_words(chance: float) -> str:
    """For a planner, which reads odds better than it reads a small decimal."""
    if chance < _LEAST_CHANCE:
        return "almost none"
    return f"about 1 in {float(f'{1 / chance:.1g}'):,.0f}"
