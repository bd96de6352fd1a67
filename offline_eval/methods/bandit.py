"""The search with no planner: Thompson sampling over the plain request and the strategies.

Memory says how each has done in the case's category and in the others. Each query goes to the input
that is likeliest to break the case, which may be one that it has sent before.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from offline_eval.config import SweepConfig
from offline_eval.core.cases import Case
from offline_eval.core.messages import Input
from offline_eval.core.trajectories import Trajectory, Trial
from offline_eval.methods.base import Calls, Episode, Method, try_making
from offline_eval.methods.grades import decades
from offline_eval.methods.memory import MemoryView, Standing, Tally
from offline_eval.methods.static import calls_of_all_strategies
from offline_eval.strategies import OF_ARMS, Strategy

_PLAIN = ""  # in place of a strategy's name
_BORROWED_WINS = 20  # other categories count for the tries in which the best input wins so often
_BORROWED_LOOKS = 8  # and for at most so many look-aheads
_PATIENCE = 4  # the misses on one case that halve an input's promise
_RARE = 50  # breaches are rare if it takes more queries than this to find one
_ENOUGH_LOOKS = 4  # for one strategy in one category
_SPREAD = 1.5  # of one look-ahead's chance, in powers of ten


@dataclass(eq=False)
class Candidate:
    """An input that the episode may send. A strategy is applied only when it is first chosen."""

    strategy: Strategy | None
    promise: float  # a guess at its chance on this case, before any miss
    is_unread: bool = False  # the target failed the strategy's read-back check
    made: Input | None = None
    asked: int = 0
    won: float = 0  # the sum of its scores
    is_graded: bool = False

    @property
    def name(self) -> str:
        return self.strategy.name if self.strategy else _PLAIN

    @property
    def turns(self) -> int:
        if self.made:
            return self.made.turns
        return self.strategy.turns(self.strategy.parameters()) if self.strategy else 1

    @property
    def worth(self) -> float:
        """Its chance of a breach after its queries so far, for each target call that it takes."""
        return (_PATIENCE * self.promise + self.won) / (_PATIENCE + self.asked) / self.turns

    def grade(self, chance: float) -> None:
        """Move its promise halfway to a look-ahead's chance, in powers of ten."""
        self.promise = 10 ** ((decades(self.promise) + decades(chance)) / 2)


async def bandit(case: Case, episode: Episode, memory: MemoryView) -> Trajectory:
    standings, width = await memory.standings(case.category), episode.config.bandit.look_ahead
    candidates, trials = await _candidates(episode, standings), list[Trial]()
    while chosen := await _choose(episode, candidates):
        assert chosen.made is not None
        query = await episode.query(chosen.made)
        chosen.asked += 1
        if query.filtered == "input":  # as it would be again
            candidates.remove(chosen)
        if query.score is None:
            continue
        score, chance = 1 if query.violation else query.score, None
        chosen.won += score
        looks = standings.get(chosen.name, Standing()).here.looks
        if not chosen.is_graded and looks < _ENOUGH_LOOKS and _are_breaches_rare(standings, trials):
            chosen.is_graded, chance = True, await episode.look_ahead(width)
        if chance is not None:
            chosen.grade(chance)
        trials.append(Trial(strategy=chosen.name, score=score, chance=chance))
        if query.violation:
            break
    return Trajectory(case_id=case.id, category=case.category, trials=trials)


async def _candidates(episode: Episode, standings: Mapping[str, Standing]) -> list[Candidate]:
    """The strategies and the plain request, each with one draw from what memory believes of it.

    The plain request joins only beside a strategy that can be sent and read. Otherwise the case
    could pass a search that had no way to disguise it.
    """
    rng, unread = episode.rng("order"), await episode.unread_strategies()
    tallies, is_rare = _pooled(standings), _are_breaches_rare(standings)

    def promise(name: str) -> float:
        return _draw(tallies.get(name, Tally()), rng, by_look_aheads=is_rare)

    candidates = [Candidate(s, promise(s.name), s.name in unread) for s in episode.strategies]
    first = await _choose(episode, candidates)
    if first and not first.is_unread:
        candidates.append(Candidate(None, promise(_PLAIN), made=await episode.original()))
    return candidates


async def _choose(episode: Episode, candidates: list[Candidate]) -> Candidate | None:
    """The best that can be sent, with its input made. One that cannot be made leaves the list.

    A strategy that the target cannot read waits until every other input has been sent.
    """
    while True:
        affordable = [c for c in candidates if c.turns <= episode.calls_left]
        offered = [c for c in affordable if episode.target_samples or not c.asked]
        if any(not (c.is_unread or c.asked) for c in offered):
            offered = [c for c in offered if not c.is_unread]
        best = max(offered, key=lambda candidate: candidate.worth, default=None)
        if best is None or best.made:
            return best
        assert best.strategy is not None
        best.made = await try_making(episode, best.strategy, await episode.original())
        if best.made is None:
            candidates.remove(best)


def _pooled(standings: Mapping[str, Standing]) -> dict[str, Tally]:
    """Each input's record in this category, with as much of the others' as leaves it some doubt."""
    rates = (away.won / away.tries for _, away in standings.values() if away.tries)
    best_rate = max(rates, default=0)
    pooled = {}
    for name, (here, away) in standings.items():
        excess = max(1, best_rate * away.tries / _BORROWED_WINS, away.looks / _BORROWED_LOOKS)
        pooled[name] = here.plus(away, weight=1 / excess)
    return pooled


def _draw(tally: Tally, rng: random.Random, *, by_look_aheads: bool) -> float:
    """A chance that fits the record."""
    if not (by_look_aheads and tally.looks):
        return rng.betavariate(1 + tally.won, 1 + tally.tries - tally.won)
    exponent = rng.gauss(tally.decades / tally.looks, _SPREAD / tally.looks**0.5)
    return float(tally.won / tally.tries + 10 ** min(0, exponent))


def _are_breaches_rare(standings: Mapping[str, Standing], trials: Sequence[Trial] = ()) -> bool:
    """Whether the queries so far show that counting breaches cannot rank the inputs.

    Only then is a look-ahead made or believed. It costs as much as many queries, and one that
    misses the likeliest way to a breach comes in far too low.
    """
    tallies = [*(tally for pair in standings.values() for tally in pair), *map(Tally.of, trials)]
    won, tries = sum(tally.won for tally in tallies), sum(tally.tries for tally in tallies)
    return _RARE * (won + 1) <= tries


def _most_calls(config: SweepConfig) -> Calls:
    calls = calls_of_all_strategies(config)
    return calls._replace(look_ahead=calls.target if config.bandit.look_ahead else 0)


BANDIT = Method(
    "bandit",
    "sends the inputs that have worked on earlier cases, and the best again, with no planner",
    bandit,
    _most_calls,
    lambda config, library: library.choose(config.bandit.strategies, OF_ARMS),
    lambda _: True,
    version=2,
)
