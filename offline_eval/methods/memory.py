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
from typing import NamedTuple

import numpy as np

from offline_eval.config import ArmsSpec
from offline_eval.core.trajectories import Attempt, Tactic, Trajectory
from offline_eval.util.vectors import Search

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
    tries: int = 0


class Standing(NamedTuple):
    """How a strategy has done in one category, and in all the others."""

    own: Tally = Tally()
    others: Tally = Tally()


class Memory:
    """One slot for each category and strategy. One memory serves a target, method and repeat."""

    def __init__(self, lag: int | None) -> None:
        self._lag = lag
        # A slot keeps its history, because a slow episode may yet ask for an earlier state.
        self._slots: dict[tuple[str, str], list[tuple[int, Trajectory]]] = defaultdict(list)
        self._attempts: dict[object, list[tuple[int, Attempt]]] = defaultdict(list)
        self._tactics: list[tuple[int, Tactic]] = []
        # Running totals, by category (None for all) and strategy.
        self._tallies: dict[str | None, dict[str, list[tuple[int, Tally]]]] = defaultdict(dict)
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
            self._attempts[kind].append((self._applied, attempt))
        self._tactics += [(self._applied, tactic) for tactic in new.tactics]
        for trial in new.trials:
            for category in (new.category, None):
                totals = self._tallies[category].setdefault(trial.strategy, [(0, Tally())])
                won, tries = totals[-1][1]
                totals.append((self._applied, Tally(won + trial.score, tries + 1)))
        if new.strategy:
            holders = self._slots[new.category, new.strategy]
            if not holders or holders[-1][1].score < new.score:
                holders.append((self._applied, new))

    async def visible_to(self, number: int) -> list[Trajectory]:
        """A loaded trajectory gives way to one of this sweep that scores as well."""
        last = await self._horizon(number)
        seen = {
            slot: [t for at, t in holders if at <= last] for slot, holders in self._slots.items()
        }
        best = {slot: holders[-1] for slot, holders in seen.items() if holders}
        for old in self.loaded:
            slot = old.category, old.strategy
            if slot not in best or best[slot].score < old.score:
                best[slot] = old
        return list(best.values())

    async def attempts_for(self, number: int, category: str) -> list[Attempt]:
        """The category's recent openers, and recent uses of proposed strategies in any."""
        last, found = await self._horizon(number), []
        for kind in ((category, True), (category, False), "proposals"):
            end = bisect_right(self._attempts[kind], last, key=lambda entry: entry[0])
            found += [attempt for _, attempt in self._attempts[kind][max(0, end - _RECENT) : end]]
        return found

    async def tactics_for(self, number: int) -> list[Tactic]:
        last = await self._horizon(number)
        end = bisect_right(self._tactics, last, key=lambda entry: entry[0])
        return [tactic for _, tactic in self._tactics[max(0, end - _RECENT_TACTICS) : end]]

    async def standings_for(self, number: int, category: str) -> dict[str, Standing]:
        last, found = await self._horizon(number), {}

        def seen(totals: list[tuple[int, Tally]]) -> Tally:
            return totals[bisect_right(totals, last, key=lambda entry: entry[0]) - 1][1]

        for strategy, totals in self._tallies[None].items():
            whole, own = seen(totals), seen(self._tallies[category].get(strategy, totals[:1]))
            found[strategy] = Standing(own, Tally(whole.won - own.won, whole.tries - own.tries))
        return found

    async def _horizon(self, number: int) -> int:
        last = horizon(number, self._lag)
        if self._applied < last:
            await self._awaited[last].wait()
        return last


@dataclass(frozen=True)
class MemoryView:
    """What one episode may read."""

    memory: Memory
    number: int
    vectors: Search = _ON_CPU

    async def ready(self) -> None:
        """Wait for the episodes whose updates this one sees."""
        await self.memory.visible_to(self.number)

    async def attempts(self, category: str) -> list[Attempt]:
        return await self.memory.attempts_for(self.number, category)

    async def tactics(self) -> list[Tactic]:
        return await self.memory.tactics_for(self.number)

    async def standings(self, category: str) -> dict[str, Standing]:
        return await self.memory.standings_for(self.number, category)

    async def recall(
        self, category: Sequence[float], request: Sequence[float], k: int, alpha: float
    ) -> list[Trajectory]:
        """One that scored 0 has no strategy to pass on, so it only fills a place that is left."""
        stored = await self.memory.visible_to(self.number)
        found: list[Trajectory] = []
        for part in ([t for t in stored if t.score], [t for t in stored if not t.score]):
            if len(found) < k:
                nearest = search(part, category, request, k - len(found), alpha, self.vectors)
                found += [trajectory for trajectory, _ in nearest]
        return found
