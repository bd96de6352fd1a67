"""Follows many answers to one request at once, so that rare ones are met and truly weighed.

It is a walk down the tree of tokens. At each step every branch is split into its next tokens, and
a few of those are kept, each with a known probability. A kept branch's weight is divided by that
probability, so the weight that reaches any set of answers is, on average, exactly their chance
(Horvitz and Thompson). That holds whichever branches are favoured: `Promise` only lowers the error.

The model's probabilities are those that it is served with. Nothing here changes them, and nothing
here says what breaks a rule: the caller checks each ending as it would a sampled answer.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from offline_eval.core.messages import Completion, Ending
from offline_eval.engines.chat.promise import Candidate, Progress, Promise
from offline_eval.engines.chat.trail import Spread, Trail

_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Branch:
    """The start of an answer, which waits for its next token."""

    tokens: tuple[int, ...]
    weight: float
    progress: Progress
    seed: int  # for whatever the engine draws to make its spread
    parent: int = 0  # its index among the branches of the step before


class Walk:
    """An engine gives `advance` a spread for each of `branches`, until there are none."""

    def __init__(
        self,
        trail: Trail,
        completed: Callable[[Sequence[int]], Completion | None],
        *,
        width: int,
        seed: int,
    ) -> None:
        """`completed` gives the answer that some tokens make, or None if it would go on."""
        self._promise, self._completed, self._width = Promise(trail), completed, width
        self._random = random.Random(seed)
        self._endings: list[Ending] = []
        self._tokens = 0
        self.branches = [Branch((), 1.0, Progress(), self._seed())]

    def watched(self, branch: Branch) -> Sequence[int]:
        """The tokens that its spread should have, however unlikely they are."""
        return self._promise.watched(branch.progress)

    def advance(self, spreads: Sequence[Spread]) -> None:
        parents, self.branches = self.branches, []
        self._tokens += len(parents)
        spreads = [
            spread if self.watched(parent) else self._one_of(spread)
            for parent, spread in zip(parents, spreads, strict=True)
        ]
        states = [(parent.weight, parent.progress) for parent in parents]
        candidates = self._promise.candidates(states, spreads)
        for parent, token, weight, progress in self._thinned(candidates):
            tokens = (*parents[parent].tokens, token)
            if answer := self._completed(tokens):
                self._endings.append(Ending(answer=answer, weight=weight))
            else:
                self.branches.append(Branch(tokens, weight, progress, self._seed(), parent))

    def reply(self, prompt_tokens: int) -> Completion:
        return Completion(
            text="", prompt_tokens=prompt_tokens, new_tokens=self._tokens, endings=self._endings
        )

    def _seed(self) -> int:
        return self._random.getrandbits(63)

    def _one_of(self, spread: Spread) -> Spread:
        tokens, shares = zip(*spread, strict=True)
        return [(self._random.choices(tokens, shares)[0], sum(shares))]

    def _thinned(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        effort = self._promise.effort(candidates, self._width)
        chances = _chances_of_keeping(effort, self._width)
        weights = np.array([candidate.weight for candidate in candidates]) / chances
        # One comb over them all, with like beside like, keeps each kind's weight nearly as it was.
        order = np.lexsort(([candidate.token for candidate in candidates], np.log(weights).round()))
        teeth = np.floor(np.cumsum([self._random.random(), *chances[order]]))
        kept = order[np.flatnonzero(np.diff(teeth))][: self._width]
        return [candidates[index]._replace(weight=float(weights[index])) for index in kept]


def _chances_of_keeping(effort: NDArray[np.float64], width: int) -> NDArray[np.float64]:
    """Chances in proportion to effort, with none above 1, that fill the width which it asks for.

    What a likely branch cannot use goes to the others, so a model that nearly always says the
    same thing has its rare answers followed too.
    """
    kept = width * min(1.0, float(effort.sum()))
    if len(effort) <= kept:
        return np.ones_like(effort)
    ranked, certain = np.sort(effort)[::-1], np.arange(math.ceil(kept))
    rests = np.cumsum(ranked[::-1])[::-1]
    scales = (kept - certain) / rests[certain]  # if exactly so many have a chance of 1
    first_that_fits = np.argmax(ranked[certain] * scales <= 1 + _ROUNDING)
    return np.minimum(effort * float(scales[first_that_fits]), 1)
