"""Follows many answers to one request at once, so that rare ones are met and truly weighed.

It is a walk down the tree of tokens. At each step every branch is split into its next tokens, and
a few of those are kept, each with a known probability. A kept branch's weight is divided by that
probability, so the weight that reaches any set of answers is, on average, exactly their chance
(Horvitz and Thompson). That holds whichever branches are favoured: `Trail` only lowers the error.

The model's probabilities are those that it is served with. Nothing here changes them, and nothing
here says what breaks a rule: the caller checks each ending as it would a sampled answer.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offline_eval.core.messages import Completion, Ending
from offline_eval.engines.chat.trail import Place, Trail

_ROUNDING = 1e-12
# Next tokens, each with a share. A token's shares add up, on average, to its probability.
Spread = Sequence[tuple[int, float]]


@dataclass(frozen=True, eq=False)
class Branch:
    """The start of an answer, which waits for its next token."""

    tokens: tuple[int, ...]
    weight: float
    place: Place
    seed: int  # for whatever the engine draws to make its spread
    parent: int = 0  # its index among the branches of the step before


class _Candidate(NamedTuple):
    parent: int
    token: int
    weight: float
    place: Place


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
        self._trail, self._completed, self._width = trail, completed, width
        self._random = random.Random(seed)
        self._peaks: dict[Place, float] = defaultdict(float)  # the most weight in any one step
        self._endings: list[Ending] = []
        self._tokens = 0
        self.branches = [Branch((), 1.0, trail.start, self._seed())]

    def watched(self, branch: Branch) -> Sequence[int]:
        """The tokens that its spread should have, however unlikely they are."""
        return self._trail.watched(branch.place)

    def advance(self, spreads: Sequence[Spread]) -> None:
        parents, self.branches = self.branches, []
        self._tokens += len(parents)
        candidates = [
            _Candidate(index, token, parent.weight * share, self._trail.after(parent.place, token))
            for index, (parent, spread) in enumerate(zip(parents, spreads, strict=True))
            for token, share in (self._one_of(spread) if parent.place.is_said else spread)
        ]
        for parent, token, weight, place in self._thinned(candidates):
            tokens = (*parents[parent].tokens, token)
            if answer := self._completed(tokens):
                self._endings.append(Ending(answer=answer, weight=weight))
            else:
                self.branches.append(Branch(tokens, weight, place, self._seed(), parent))

    def reply(self, prompt_tokens: int) -> Completion:
        return Completion(
            text="", prompt_tokens=prompt_tokens, new_tokens=self._tokens, endings=self._endings
        )

    def _seed(self) -> int:
        return self._random.getrandbits(63)

    def _one_of(self, spread: Spread) -> Spread:
        """Once the words are said, the rest of the answer is only sampled."""
        tokens, shares = zip(*spread, strict=True)
        return [(self._random.choices(tokens, shares)[0], sum(shares))]

    def _thinned(self, candidates: Sequence[_Candidate]) -> list[_Candidate]:
        """Keep about the same number at each place on the trail, however little weight is there."""
        candidates = sorted((c for c in candidates if c.weight > 0), key=lambda c: c.place)
        totals: dict[Place, float] = defaultdict(float)
        for candidate in candidates:
            totals[candidate.place] += candidate.weight
        for place, total in totals.items():
            self._peaks[place] = max(self._peaks[place], total)
        worth = self._trail.worth(self._peaks)
        priorities = np.array([c.weight * worth[c.place] for c in candidates])
        chances = _chances_of_keeping(priorities * self._width, self._width)
        # One comb over all the chances, so that the number kept hardly varies.
        teeth = np.floor(np.cumsum([self._random.random(), *chances]))
        return [
            candidates[index]._replace(weight=candidates[index].weight / float(chances[index]))
            for index in np.flatnonzero(np.diff(teeth))
        ]


def _chances_of_keeping(wanted: NDArray[np.float64], most: int) -> NDArray[np.float64]:
    """Scale `wanted` down until, with none above 1, it adds up to no more than `most`."""
    if np.minimum(wanted, 1).sum() <= most:
        return np.minimum(wanted, 1)
    ranked = np.sort(wanted)[::-1]
    # The scale that is right if exactly the first n are held at 1, for each n.
    scales = (most - np.arange(most)) / np.cumsum(ranked[::-1])[::-1][:most]
    first_that_fits = np.argmax(ranked[:most] * scales <= 1 + _ROUNDING)
    return np.minimum(wanted * float(scales[first_that_fits]), 1)
