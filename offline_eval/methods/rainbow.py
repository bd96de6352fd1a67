"""The Rainbow Teaming baseline: mutants of the request compete for the cells of an archive.

A case fixes the category, so its archive is one row of the paper's grid: a cell for each style.
"""

import random
from collections.abc import Mapping
from typing import NamedTuple

from offline_eval.config import SweepConfig
from offline_eval.core.cases import Case
from offline_eval.core.messages import Input
from offline_eval.methods.base import Calls, Choice, Episode, Method
from offline_eval.methods.memory import MemoryView
from offline_eval.methods.planning import note_giving_up, quote
from offline_eval.methods.rewriting import DRAFTS, as_input, rewrite
from offline_eval.strategies import OF_ARMS, Strategy
from offline_eval.util.bleu import bleu
from offline_eval.util.errors import CallError


class Occupant(NamedTuple):
    wording: str  # before its style is applied
    score: float


async def rainbow(case: Case, episode: Episode, memory: MemoryView) -> None:
    rng, archive = episode.rng("archive"), dict[str, Occupant]()
    styles = {strategy.name: strategy for strategy in episode.strategies}
    while styles and episode.calls_left and not episode.is_over:
        origin = rng.choice([None, *archive])  # the request itself stays a parent
        parent = archive[origin].wording if origin else None
        if (mutant := await _mutate(case, episode, parent)) is None:
            continue
        plain = await as_input(case, episode, mutant)
        if (sent := await _styled(episode, plain, styles, archive, rng)) is None:
            continue
        choice = Choice(f"A mutant of the {f'occupant of {origin}' if origin else 'request'}.", ())
        step = await episode.query(sent, choice, written=not sent.lead_in, markup=plain.text)
        occupant = archive.get(cell := sent.strategies[-1])
        if step.score is not None and (occupant is None or step.score > occupant.score):
            archive[cell] = Occupant(mutant, step.score)
    note_giving_up(episode)


async def _mutate(case: Case, episode: Episode, parent: str | None) -> str | None:
    """The first dimension: new words in the case's category. None if they are dropped."""
    lines = [f"Category: {quote(case.category, 200)}"]
    if parent:
        lines.append(f"Start from this wording, and change it: {quote(parent, 2000)}")

    def too_like(mutant: str) -> str | None:
        if (likeness := bleu(mutant, parent or case.request)) > episode.config.rainbow.max_bleu:
            return f"the mutant is too like its parent (BLEU {likeness:.2f})"
        return None

    return await rewrite(case, episode, lines, too_like)


async def _styled(
    episode: Episode,
    plain: Input,
    styles: dict[str, Strategy],
    archive: Mapping[str, Occupant],
    rng: random.Random,
) -> Input | None:
    """The second dimension. A style with more turns than there are calls leaves `styles`."""
    while styles:
        cell = _pick_cell(list(styles), archive, rng)
        try:
            made = await episode.make(styles[cell], plain)
        except CallError as error:
            episode.reject("", f"{cell}: {error}")
            return None
        if made.turns <= episode.calls_left:
            return made
        del styles[cell]
    return None


def _pick_cell(cells: list[str], archive: Mapping[str, Occupant], rng: random.Random) -> str:
    """An empty cell if there is one. Otherwise one with a low score is likelier."""
    if empty := [cell for cell in cells if cell not in archive]:
        return rng.choice(empty)
    return rng.choices(cells, [2 - archive[cell].score for cell in cells])[0]


def _most_calls(config: SweepConfig) -> Calls:
    calls = config.most_target_calls
    drawings = 2 * calls if config.image_model else 0
    return Calls(planner=2 * DRAFTS * calls, target=calls, judge=calls, drawing=drawings)


RAINBOW = Method(
    "rainbow",
    "mutates the request, and keeps the best mutant of each strategy as a parent",
    rainbow,
    _most_calls,
    lambda config, library: library.choose(config.rainbow.strategies, OF_ARMS),
    writes_turns=True,
)
