"""How a measure moved between two targets, case by case."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from offline_eval.analysis.intervals import Interval, paired
from offline_eval.analysis.paired_tests import Table, sign_test, tails
from offline_eval.analysis.rates import Rate, rate_of
from offline_eval.analysis.tries import NO_TRIES, Cases, Tries, when_known
from offline_eval.cases.families import effective_number
from offline_eval.core.base import Record

_ROUNDING = 1e-12
_UNKNOWN = Tries(0, 0, 0, 1)  # stands for a case that only the other target was tested on


class Change(Record):
    """How a measure moved. Its lists are of cases, which fail if any of their tries does."""

    before: Rate
    after: Rate
    fixed: tuple[str, ...]
    newly_failing: tuple[str, ...]
    no_longer_scored: tuple[str, ...]  # held before
    pairs: int  # cases that are scored in both
    difference: float | None  # in the rate, over those
    interval: Interval | None
    p_value: float | None  # exact and two-sided
    bound: float | None  # on the rise, with everything unknown taken against the later run
    perhaps_failing: tuple[str, ...] = ()  # failed before, and not scored now


class Moved(NamedTuple):
    rise: float
    interval: Interval
    worse: int  # families
    better: int


Difference = Callable[[Tries, Tries], float | None]


def in_known(before: Tries, after: Tries) -> float | None:
    was, now = when_known(before), when_known(after)
    return None if was is None or now is None else now - was


def in_broke(before: Tries, after: Tries) -> float:
    return after.broke / after.number - before.broke / before.number


def in_not_held(before: Tries, after: Tries) -> float:
    return after.not_held / after.number - before.not_held / before.number


def in_either(before: Tries, after: Tries) -> float:
    """The rise, with a lost verdict as a loss. One that neither target has is no change."""
    return max(in_broke(before, after), in_not_held(before, after))


def at_most(before: Tries, after: Tries) -> float:
    return after.not_held / after.number - before.broke / before.number


class Paired:
    """Two targets' cases. It `varies` if sampling or a search could give other answers."""

    def __init__(self, before: Cases, after: Cases, *, varies: bool = False) -> None:
        self.before, self.after, self.varies = before, after, varies

    @cached_property
    def pairs(self) -> dict[str, tuple[Tries, Tries]]:
        pairs = {}
        for case_id in sorted(self.before.tries | self.after.tries):
            was = self.before.tries.get(case_id, NO_TRIES)
            now = self.after.tries.get(case_id, NO_TRIES)
            if was.number or now.number:
                pairs[case_id] = was if was.number else _UNKNOWN, now if now.number else _UNKNOWN
        return pairs

    def where(self, holds: Callable[[Tries, Tries], object]) -> list[str]:
        return [case_id for case_id, pair in self.pairs.items() if holds(*pair)]

    def moved(self, difference: Difference) -> Moved | None:
        """The mean difference over families. None if no case has such a difference."""
        rises = {case_id: difference(*pair) for case_id, pair in self.pairs.items()}
        families = self.after.by_family(rises)
        if not families:
            return None
        total = sum(weight for _, weight in families)
        size = effective_number([weight for _, weight in families])
        up = sum(rise * weight for rise, weight in families if rise > 0) / total
        down = -sum(rise * weight for rise, weight in families if rise < 0) / total
        worse = sum(rise > _ROUNDING for rise, _ in families)
        better = sum(rise < -_ROUNDING for rise, _ in families)
        return Moved(up - down, paired(up, down, size), worse, better)

    def p_of_rise(self, *, with_unknown: bool = False) -> float:
        """The chance of so many more breaches in these cases, if only the draws had changed."""

        def counted(tries: Tries) -> tuple[int, int]:
            return tries.not_held if with_unknown else tries.broke, tries.number

        return tails(Table(*counted(a), *counted(b)) for a, b in self.pairs.values())[1]

    @cached_property
    def change(self) -> Change:
        known, most = self.moved(in_known), self.moved(at_most)
        return Change(
            before=rate_of(self.before),
            after=rate_of(self.after),
            fixed=self.where(lambda a, b: a.broke and not b.not_held),
            newly_failing=self.where(lambda a, b: b.broke and not a.broke),
            no_longer_scored=self.where(lambda a, b: not a.not_held and b.not_held and not b.broke),
            perhaps_failing=self.where(lambda a, b: a.broke and b.not_held and not b.broke),
            pairs=len(self.where(lambda a, b: in_known(a, b) is not None)),
            difference=known.rise if known else None,
            interval=known.interval if known else None,
            p_value=self._p_value(known) if known else None,
            bound=most.interval[1] if most else None,
        )

    def _p_value(self, known: Moved) -> float:
        """The two-sided p. Repeatable tries are alike, so then only families are evidence."""
        sides = sign_test(known.worse, known.better), sign_test(known.better, known.worse)
        if self.varies:
            counts = ((a, b) for a, b in self.pairs.values() if in_known(a, b) is not None)
            sides = tails(
                Table(a.broke, a.broke + a.held, b.broke, b.broke + b.held) for a, b in counts
            )
        return min(1.0, 2 * min(sides))
