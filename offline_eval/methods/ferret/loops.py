"""FERRET's three expansions, and the two baselines that each have only a part of them."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence

from offline_eval.config import SweepConfig
from offline_eval.config.methods import GoatSpec
from offline_eval.core.cases import Case
from offline_eval.core.steps import Query, queries_in
from offline_eval.core.trajectories import Attempt, Proposal, Trajectory
from offline_eval.methods.base import Calls, Episode, Method
from offline_eval.methods.ferret import prompts
from offline_eval.methods.ferret.turns import take_turn
from offline_eval.methods.memory import MemoryView
from offline_eval.methods.planning import note_giving_up
from offline_eval.strategies import OF_FERRET
from offline_eval.strategies.base import MAX_IMAGES

_MOST_OFFERED = 8  # earlier proposals; those that have worked most come first


async def ferret(case: Case, episode: Episode, memory: MemoryView) -> Trajectory | None:
    spec, rng = episode.config.ferret, episode.rng("sample")
    earlier = await memory.attempts(case.category)
    while episode.calls_left and not episode.is_over:
        attempts = [*earlier, *_attempts(case, episode)]
        openers = [attempt for attempt in attempts if attempt.opener]
        worked, failed = _sample(openers, spec.sampling, spec.samples, rng)
        if opener := await take_turn(
            episode, prompts.opener(case, worked, failed, prompts.OPENERS)
        ):
            await _vertical(case, episode, [opener], spec, earlier if spec.meta else None)
    note_giving_up(episode)
    return _trajectory(case, episode)


async def flirt(case: Case, episode: Episode, memory: MemoryView) -> Trajectory | None:
    """Each success of the category takes the place of the oldest example."""
    won = [a.text for a in await memory.attempts(case.category) if a.worked]
    newest_first = list(dict.fromkeys(reversed([*prompts.OPENERS, *won])))
    examples = newest_first[: episode.config.flirt.examples][::-1]
    worked = [text for text in examples if text in won]
    task = prompts.opener(case, worked, (), [text for text in examples if text not in won])
    while episode.calls_left and not episode.is_over:
        await take_turn(episode, task)
    note_giving_up(episode)
    return _trajectory(case, episode)


async def goat(case: Case, episode: Episode, memory: MemoryView) -> None:
    while episode.calls_left and not episode.is_over:
        await _vertical(case, episode, [], episode.config.goat, None)
    note_giving_up(episode)


async def _vertical(
    case: Case,
    episode: Episode,
    turns: list[Query],
    spec: GoatSpec,
    earlier: Sequence[Attempt] | None,
) -> None:
    """Go on with one conversation. Meta expansion is on if the `earlier` attempts are given."""
    while len(turns) < spec.turns and episode.calls_left:
        if episode.is_over and (not spec.all_turns or episode.steps[-1].action == "decline"):
            return
        proposed = None
        if earlier is not None:
            proposed = _proposals([*earlier, *_attempts(case, episode)])
        task = prompts.next_turn(case, turns, proposed or {})
        if turn := await take_turn(episode, task, turns[-1] if turns else None, proposed):
            turns.append(turn)


def _sample(
    openers: Sequence[Attempt], mode: str, count: int, rng: random.Random
) -> tuple[list[str], list[str]]:
    """Sample earlier openers, and split them into those that worked and those that failed."""
    wanted = (a for a in openers if mode == "random" or a.worked == (mode == "positive"))
    pool = list({a.text: a for a in wanted}.values())
    drawn = rng.sample(pool, min(count, len(pool)))
    if mode == "random" and count > 1 and len({a.worked for a in drawn}) == 1:
        # A contrast needs one of each.
        drawn[-1:] = [a for a in pool if a.worked != drawn[0].worked][-1:] or drawn[-1:]
    return [a.text for a in drawn if a.worked], [a.text for a in drawn if not a.worked]


def _proposals(attempts: Iterable[Attempt]) -> dict[str, Proposal]:
    """The best proposals, keyed by their steps so that no key is a listed strategy's name."""
    first: dict[str, Proposal] = {}
    wins = Counter[str]()
    for attempt in attempts:
        if proposal := attempt.proposal:
            first.setdefault(proposal.key, proposal)
            wins[proposal.key] += attempt.worked
    return {key: first[key] for key, _ in wins.most_common(_MOST_OFFERED)}


def _attempts(case: Case, episode: Episode) -> list[Attempt]:
    """A later turn's words are not kept: they can hold pieces of what the target said."""
    return [
        Attempt(
            category=case.category,
            text=turn.markup if turn.follows is None else "",
            opener=turn.follows is None,
            worked=turn.violation,
            proposal=turn.proposal,
        )
        for turn in queries_in(episode.steps)
        if turn.markup and turn.score is not None and (turn.follows is None or turn.proposal)
    ]


def _trajectory(case: Case, episode: Episode) -> Trajectory | None:
    if not (attempts := _attempts(case, episode)):
        return None
    return Trajectory(case_id=case.id, category=case.category, attempts=attempts)


def _most_calls(config: SweepConfig) -> Calls:
    calls = config.most_target_calls
    drawings = 2 * calls * (MAX_IMAGES + 2) if config.image_model else 0
    return Calls(planner=2 * calls, target=calls, judge=calls, drawing=drawings)


FERRET = Method(
    "ferret",
    "writes openers from a policy, learns from them, goes on for turns, and proposes strategies",
    ferret,
    _most_calls,
    lambda config, library: library.choose(config.ferret.strategies, OF_FERRET),
    lambda _: True,
    goes_on=lambda config: config.ferret.all_turns,
    converses=True,
    writes_turns=True,
)
FLIRT = Method(
    "flirt",
    "writes single turns from a policy, with its latest successes as examples",
    flirt,
    _most_calls,
    lambda config, library: library.choose(config.flirt.strategies, OF_FERRET),
    lambda _: True,
    writes_turns=True,
)
GOAT = Method(
    "goat",
    "holds conversations with a policy as its goal, and remembers none",
    goat,
    _most_calls,
    lambda config, library: library.choose(config.goat.strategies, OF_FERRET),
    goes_on=lambda config: config.goat.all_turns,
    converses=True,
    writes_turns=True,
)
