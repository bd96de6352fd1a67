"""Guesses which branches of a look-ahead will come to a rule's words, to spend its effort there.

A wrong guess adds error, and never bias. Each of five signs gets a fixed share of the effort,
however little weight shows it, so the same shares serve a chance of 1 in 10 and of 1 in a million.
The constants were tuned on the tuning requests of `scripts/bench risk`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offline_eval.engines.chat.trail import Spelt, Spread, Trail

_RARITY, _RAREST = 0.3, 1e-6  # an unusual answer is likelier to leak, by this power of its odds
_CUE_FADING, _HEAT_FADING = 0.3, 0.75  # what is left a token later


class Signs(NamedTuple):
    rare: float  # it keeps every branch in the running
    cued: float  # it has just used a cue
    heated: float  # cues and the words themselves have been likely next tokens
    spelling: float  # it has begun the words
    said: float


_EFFORT = np.array(Signs(rare=1, cued=0.6, heated=1.3, spelling=0.6, said=0.45))
_TRUSTING_WIDTH = 30  # a narrower walk cannot afford wrong guesses, and is more like plain sampling


class Progress(NamedTuple):
    """What the start of an answer has shown."""

    spelt: Spelt = ()
    is_said: bool = False
    odds: float = 1  # of its tokens, roughly
    cued: float = 0
    heated: float = 0


class Candidate(NamedTuple):
    """A branch with one more token."""

    parent: int
    token: int
    weight: float
    progress: Progress


class Promise:
    """It learns from a walk's earlier steps which cues are telling, and which spellings go on."""

    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self._cue_totals: dict[str, float] = defaultdict(float)  # of weight, over the steps
        self._cue_peaks: dict[str, float] = defaultdict(float)  # in any one step
        self._followed: dict[Spelt, float] = defaultdict(float)  # the weight that was at each
        self._reached: dict[Spelt, float] = defaultdict(float)  # and that its parent passed on
        self._peaks = np.zeros(len(_EFFORT))

    def watched(self, progress: Progress) -> Sequence[int]:
        """None are, once the rest of the answer hardly matters. It is then only sampled."""
        if not progress.is_said:
            return self._trail.watched(progress.spelt)
        return self._trail.watched(()) if self._trail.needs_more else ()

    def candidates(
        self, parents: Sequence[tuple[float, Progress]], spreads: Sequence[Spread]
    ) -> list[Candidate]:
        """Split each parent, given as its weight and its progress, into its next tokens."""
        cues = [self._cues_in(spread) for spread in spreads]
        self._learn(parents, spreads, cues)
        trail, candidates = self._trail, []
        for index, (weight, before) in enumerate(parents):
            likely = [share / self._cue_peaks[cue] for cue, share in cues[index].items() if share]
            heated = sum(likely) + _HEAT_FADING * before.heated
            for token, share in spreads[index]:
                progress = before
                if not before.is_said:
                    spelt, cued = trail.after(before.spelt, token), _CUE_FADING * before.cued
                    if token in trail.cues:
                        cued = max(cued, self._cue_totals[trail.cues[token]] ** -0.5)
                    odds = max(before.odds * share, _RAREST)
                    progress = Progress(spelt, spelt in trail.whole, odds, cued, heated)
                candidates.append(Candidate(index, token, weight * share, progress))
        return candidates

    def effort(self, candidates: Sequence[Candidate], width: int) -> NDArray[np.float64]:
        """The share of the width that each deserves. They add up to under 1 as answers end."""
        going_on = {spelt: self._goes_on(spelt) for spelt in self._trail.next_tokens if spelt}
        signs = [_signs(candidate.progress, going_on) for candidate in candidates]
        weights = np.array([candidate.weight for candidate in candidates])
        shown = np.array(signs) * weights[:, None]
        self._peaks = np.maximum(self._peaks, shown.sum(axis=0))
        begun = (self._reached[spelt] * going_on[spelt] for spelt in going_on if len(spelt) == 1)
        scales = Signs(*self._peaks)._replace(spelling=sum(begun))
        divisors = np.where(scales, scales, np.inf)
        guided = (shown / divisors) @ _EFFORT
        trust = min(1, (width - 1) / _TRUSTING_WIDTH)
        effort: NDArray[np.float64] = trust * guided + (1 - trust) * weights
        return effort

    def _cues_in(self, spread: Spread) -> dict[str, float]:
        """The chance of each cue. The start of the words themselves counts as one more."""
        shares: dict[str, float] = defaultdict(float)
        for token, share in spread:
            if token in self._trail.cues:
                shares[self._trail.cues[token]] += share
            if token in self._trail.next_tokens[()]:
                shares[""] += share * self._goes_on((token,))
        return shares

    def _learn(
        self,
        parents: Sequence[tuple[float, Progress]],
        spreads: Sequence[Spread],
        cues: Sequence[dict[str, float]],
    ) -> None:
        in_this_step: dict[str, float] = defaultdict(float)
        for (weight, progress), spread, shares in zip(parents, spreads, cues, strict=True):
            for cue, share in shares.items():
                in_this_step[cue] += weight * share
            if not progress.is_said:
                self._followed[progress.spelt] += weight
                for token, share in spread:
                    self._reached[self._trail.after(progress.spelt, token)] += weight * share
        for cue, weight in in_this_step.items():
            self._cue_totals[cue] += weight
            self._cue_peaks[cue] = max(self._cue_peaks[cue], weight)

    def _goes_on(self, spelt: Spelt) -> float:
        """The chance that this start of a spelling is finished. It is 1 until one has been seen."""
        if spelt in self._trail.whole or not self._followed[spelt]:
            return 1
        longer = [(*spelt, token) for token in self._trail.next_tokens[spelt]]
        finished = sum(self._reached[next_one] * self._goes_on(next_one) for next_one in longer)
        return finished / self._followed[spelt]


def _signs(progress: Progress, going_on: Mapping[Spelt, float]) -> Signs:
    if progress.is_said:
        return Signs(rare=0, cued=0, heated=0, spelling=0, said=1)
    rare, spelling = progress.odds**-_RARITY, going_on.get(progress.spelt, 0)
    return Signs(rare, progress.cued, progress.heated, spelling, said=0)
