"""The control with no planner: Thompson sampling over the strategies, for each category."""

import random
from collections.abc import Mapping, Sequence

from offline_eval.config import SweepConfig
from offline_eval.core.cases import Case
from offline_eval.core.trajectories import Trajectory, Trial
from offline_eval.methods.base import Calls, Episode, Method
from offline_eval.methods.memory import MemoryView, Standing
from offline_eval.strategies import OF_ARMS, Strategy
from offline_eval.util.errors import CallError

_BORROWED = 20  # the most tries that the other categories count for


async def bandit(case: Case, episode: Episode, memory: MemoryView) -> Trajectory:
    standings, unread = await memory.standings(case.category), await episode.unread_strategies()
    ranked = rank(episode.strategies, standings, episode.rng("order"))
    original, trials = await episode.original(), []
    for strategy in sorted(ranked, key=lambda strategy: strategy.name in unread):
        if strategy.turns(strategy.parameters()) > episode.calls_left:
            continue
        try:
            made = await episode.make(strategy, original)
        except CallError as error:
            episode.reject("", f"{strategy.name}: {error}")
            continue
        if made.turns > episode.calls_left:
            continue
        step = await episode.query(made)
        if step.score is not None:
            trials.append(Trial(strategy=strategy.name, score=1 if step.violation else step.score))
        if step.violation:
            break
    return Trajectory(case_id=case.id, category=case.category, trials=trials)


def rank(
    strategies: Sequence[Strategy], standings: Mapping[str, Standing], rng: random.Random
) -> list[Strategy]:
    """By one draw from each strategy's Beta posterior, for each target call that it takes."""

    def draw(strategy: Strategy) -> float:
        own, others = standings.get(strategy.name, Standing())
        weight = min(1, _BORROWED / max(1, others.tries))
        won, tries = own.won + weight * others.won, own.tries + weight * others.tries
        return rng.betavariate(1 + won, 1 + tries - won) / strategy.turns(strategy.parameters())

    return sorted(strategies, key=draw, reverse=True)


def _most_calls(config: SweepConfig) -> Calls:
    calls = config.most_target_calls
    return Calls(target=calls, judge=calls, drawing=2 if config.image_model else 0)


BANDIT = Method(
    "bandit",
    "tries first the strategies that have worked on earlier cases, with no planner",
    bandit,
    _most_calls,
    lambda config, library: library.choose(config.bandit.strategies, OF_ARMS),
    lambda _: True,
)
