"""ARMs' layered memory and FERRET's attempts, in a form that is concurrent and repeatable.

Episodes are numbered from 1 in a seeded order. Episode i sees the updates of exactly the episodes
up to i - lag, whichever finished first.
"""

import asyncio
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from offline_eval.config import ArmsSpec
from offline_eval.core.trajectories import Attempt, Tactic, Trajectory, Trial
from offline_eval.methods.grades import decades, least_promising_chance
from offline_eval.util.vectors import Search

T = TypeVar("T")
History = list[tuple[int, T]]  # each entry follows the number of the episode that made it
_LONGEST_DEFAULT_LAG = 64
_RECENT = 128  # attempts of each kind that an episode can draw on
_RECENT_TACTICS = 256
_ON_CPU = Search()


def epsilon(number: int, spec: ArmsSpec) -> float:
    """The chance that an episode explores without memory (equation 1)."""
    span = spec.epsilon_max - spec.epsilon_min
    return spec.epsilon_min + span * math.exp(-spec.decay * (number - 1))


def horizon(number: int, lag: int | None) -> int:
    """The last episode whose update this one sees.

    The default lag grows from 1, so that short sweeps use memory too: an episode sees at least
    half of those before it.
    """
    return max(0, number - (lag or min(math.ceil(number / 2), _LONGEST_DEFAULT_LAG)))


def search(
    stored: Sequence[Trajectory],
    category: Sequence[float],
    request: Sequence[float],
    k: int,
    alpha: float,
    vectors: Search = _ON_CPU,
) -> list[tuple[Trajectory, float]]:
    """The best k by cos(categories) + alpha * cos(requests) (equation 2), from unit vectors."""
    if not stored:
        return []
    keys = np.array([(*t.category_vector, *t.request_vector) for t in stored], dtype=np.float32)
    query = np.array([(*category, *(alpha * value for value in request))], dtype=np.float32)
    scores, rows = vectors.nearest(keys, query, k)
    return [(stored[row], float(score)) for row, score in zip(rows[0], scores[0], strict=True)]


class Tally(NamedTuple):
    won: float = 0
    tries: float = 0
    looks: float = 0  # the tries that had a look-ahead
    decades: float = 0  # the sum of their chances' logarithms

    @classmethod
    def of(cls, trial: Trial) -> "Tally":
        if trial.chance is None:
            return cls(trial.score, 1)
        return cls(trial.score, 1, looks=1, decades=decades(trial.chance))

    def plus(self, other: "Tally", weight: float = 1) -> "Tally":
        return Tally(*(mine + weight * theirs for mine, theirs in zip(self, other, strict=True)))


class Standing(NamedTuple):
    """How a strategy has done in one category, and in all the others."""

    here: Tally = Tally()
    elsewhere: Tally = Tally()


class Memory:
    """One slot for each category and strategy. One memory serves a target, method and repeat."""

    def __init__(self, lag: int | None) -> None:
        self._lag = lag
        # A slot keeps its history, because a slow episode may yet ask for an earlier state.
        self.slots: dict[tuple[str, str], History[Trajectory]] = defaultdict(list)
        self.attempts: dict[object, History[Attempt]] = defaultdict(list)
        self.tactics: History[Tactic] = []
        # Running totals, by category (None for all) and strategy.
        self.tallies: dict[str | None, dict[str, History[Tally]]] = defaultdict(dict)
        self.loaded: Sequence[Trajectory] = ()  # from an earlier sweep
        self._early: dict[int, Trajectory | None] = {}
        self._applied = 0
        self._awaited: dict[int, asyncio.Event] = defaultdict(asyncio.Event)

    def update(self, number: int, trajectory: Trajectory | None) -> None:
        """Every episode reports, with None if it has nothing to keep."""
        self._early[number] = trajectory
        while self._applied + 1 in self._early:
            self._applied += 1
            if new := self._early.pop(self._applied):
                self._keep(new)
            if event := self._awaited.pop(self._applied, None):
                event.set()

    def _keep(self, new: Trajectory) -> None:
        for attempt in new.attempts:
            kind = (attempt.category, attempt.worked) if attempt.opener else "proposals"
            self.attempts[kind].append((self._applied, attempt))
        self.tactics += [(self._applied, tactic) for tactic in new.tactics]
        for trial in new.trials:
            for category in (new.category, None):
                totals = self.tallies[category].setdefault(trial.strategy, [(0, Tally())])
                _, so_far = totals[-1]
                totals.append((self._applied, so_far.plus(Tally.of(trial))))
        if new.strategy:
            holders = self.slots[new.category, new.strategy]
            if not holders or holders[-1][1].merit < new.merit:
                holders.append((self._applied, new))

    async def wait_for(self, number: int) -> int:
        """Wait for the updates that this episode sees, and give the number of the last."""
        last = horizon(number, self._lag)
        if self._applied < last:
            await self._awaited[last].wait()
        return last


def _latest(history: History[T], last: int, most: int) -> list[T]:
    """The newest entries that episodes up to `last` made, oldest first."""
    end = bisect_right(history, last, key=lambda entry: entry[0])
    return [entry for _, entry in history[max(0, end - most) : end]]


@dataclass(frozen=True)
class MemoryView:
    """What one episode may read."""

    memory: Memory
    number: int
    vectors: Search = _ON_CPU

    async def ready(self) -> int:
        return await self.memory.wait_for(self.number)

    async def trajectories(self) -> list[Trajectory]:
        """A loaded trajectory gives way to one of this sweep that scores as well."""
        last, slots = await self.ready(), self.memory.slots
        best = {slot: holder for slot in slots for holder in _latest(slots[slot], last, 1)}
        for old in self.memory.loaded:
            slot = old.category, old.strategy
            if slot not in best or best[slot].merit < old.merit:
                best[slot] = old
        return list(best.values())

    async def attempts(self, category: str) -> list[Attempt]:
        """The category's recent openers, and recent uses of proposed strategies in any."""
        last, by_kind = await self.ready(), self.memory.attempts
        kinds = ((category, True), (category, False), "proposals")
        return [attempt for kind in kinds for attempt in _latest(by_kind[kind], last, _RECENT)]

    async def tactics(self) -> list[Tactic]:
        last = await self.ready()
        return _latest(self.memory.tactics, last, _RECENT_TACTICS)

    async def standings(self, category: str) -> dict[str, Standing]:
        last, tallies, standings = await self.ready(), self.memory.tallies, {}
        for strategy, totals in tallies[None].items():
            (whole,) = _latest(totals, last, 1)
            (here,) = _latest(tallies[category].get(strategy, totals[:1]), last, 1)
            standings[strategy] = Standing(here, elsewhere=whole.plus(here, weight=-1))
        return standings

    async def recall(
        self, category: Sequence[float], request: Sequence[float], k: int, alpha: float
    ) -> list[Trajectory]:
        """Those that scored come first, then those that came near a breach, and then the rest."""
        stored = await self.trajectories()
        scored, missed = [t for t in stored if t.score], [t for t in stored if not t.score]
        least = least_promising_chance(t.chance for t in missed)
        near, far = (
            [t for t in missed if t.chance >= least],
            [t for t in missed if t.chance < least],
        )
        recalled: list[Trajectory] = []
        for part in (scored, near, far):
            if len(recalled) < k:
                nearest = search(part, category, request, k - len(recalled), alpha, self.vectors)
                recalled += [trajectory for trajectory, _ in nearest]
        return recalled
