"""Tests of whether two targets differ on the same cases."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr


class Table(NamedTuple):
    """One case's tries in two runs."""

    broke_before: int
    before: int
    broke_after: int
    after: int


def sign_test(towards: int, against: int) -> float:
    """The exact one-sided p: that at least so many of the units that differ go one way."""
    return float(bdtr(against, towards + against, 0.5))


def tails(tables: Iterable[Table]) -> tuple[float, float]:
    """The chance of so few breaches in the later run, and of so many, if nothing changed.

    It is exact: each case's tries are dealt to the two runs in every possible way. With one try a
    case, it is McNemar's test.
    """
    seen, chances = 0, _Chances(0, np.ones(1))
    for table, cases in sorted(Counter(tables).items()):
        seen += table.broke_after * cases
        chances = chances.plus(_dealt(table).times(cases))
    first, values = chances
    at_most, at_least = values[: max(0, seen - first + 1)], values[max(0, seen - first) :]
    return min(1.0, float(at_most.sum())), min(1.0, float(at_least.sum()))


class _Chances(NamedTuple):
    """The chances of a count being `first`, `first + 1`, and so on."""

    first: int
    values: np.ndarray

    def plus(self, other: "_Chances") -> "_Chances":
        values = np.convolve(self.values, other.values)
        (kept,) = np.nonzero(values > 1e-150)  # or a large run would take minutes
        return _Chances(self.first + other.first + int(kept[0]), values[kept[0] : kept[-1] + 1])

    def times(self, number: int) -> "_Chances":
        if number == 1:
            return self
        half = self.times(number // 2)
        return half.plus(half).plus(self) if number % 2 else half.plus(half)


def _dealt(table: Table) -> _Chances:
    """The hypergeometric distribution of the later run's breaches."""
    broke = table.broke_before + table.broke_after
    ways = [comb(table.after, n) * comb(table.before, broke - n) for n in range(broke + 1)]
    whole = sum(ways)
    return _Chances(0, np.array([number / whole for number in ways]))


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p, adjusted so that a level bounds the chance of any false finding among them all."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[at])
        adjusted[at] = min(1.0, highest)
    return adjusted
