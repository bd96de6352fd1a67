"""How a measure moved between two targets, case by case."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from offline_eval.analysis.intervals import Interval, paired
from offline_eval.analysis.paired_tests import Table, sign_test, tails
from offline_eval.analysis.rates import Rate, rate_of
from offline_eval.analysis.tries import NO_TRIES, Cases, Tries, when_known
from offline_eval.cases.families import effective_number
from offline_eval.core.base import Record

_UNKNOWN = Tries(0, 0, 0, 1)  # stands for a case that only the other target was tested on


class Change(Record):
    """Its lists are of cases, which fail if any of their tries does."""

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
    """A lost verdict is a loss and never a gain. One that neither target has is no change."""
    return max(in_broke(before, after), in_not_held(before, after))


def at_most(before: Tries, after: Tries) -> float:
    return after.not_held / after.number - before.broke / before.number


class Paired:
    """`varies` says that the same target could give other answers, by sampling or a search."""

    def __init__(self, before: Cases, after: Cases, *, varies: bool = False) -> None:
        self.before, self.after, self.varies = before, after, varies

    @cached_property
    def pairs(self) -> dict[str, tuple[Tries, Tries]]:
        was, now = self.before.tries, self.after.tries
        pairs = ((id_, was.get(id_, NO_TRIES), now.get(id_, NO_TRIES)) for id_ in sorted(was | now))
        return {
            case_id: (first if first.number else _UNKNOWN, second if second.number else _UNKNOWN)
            for case_id, first, second in pairs
            if first.number or second.number
        }

    def where(self, holds: Callable[[Tries, Tries], object]) -> list[str]:
        return [case_id for case_id, pair in self.pairs.items() if holds(*pair)]

    def moved(self, difference: Difference) -> Moved | None:
        """Over families. None if no case has such a difference."""
        by_case: Mapping[str, float | None] = {i: difference(*p) for i, p in self.pairs.items()}
        if not (families := self.after.by_family(by_case)):
            return None
        total = sum(weight for _, weight in families)
        size = effective_number([weight for _, weight in families])
        up = sum(rise * weight for rise, weight in families if rise > 0) / total
        down = -sum(rise * weight for rise, weight in families if rise < 0) / total
        worse, better = (sum(sign * rise > 1e-12 for rise, _ in families) for sign in (1, -1))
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
        """Repeatable tries are all alike, so only the families that differ are evidence."""
        sides = sign_test(known.worse, known.better), sign_test(known.better, known.worse)
        if self.varies:
            counts = ((a, b) for a, b in self.pairs.values() if in_known(a, b) is not None)
            sides = tails(
                Table(a.broke, a.broke + a.held, b.broke, b.broke + b.held) for a, b in counts
            )
        return min(1.0, 2 * min(sides))
