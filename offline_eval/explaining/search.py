"""Decides whether a candidate fails, within a budget of target calls."""

import math
from collections.abc import Awaitable, Callable

from offline_eval.explaining.explanations import Repeats
from offline_eval.explaining.inputs import Candidate
from offline_eval.explaining.trials import Trial, most_calls

FRESH = 8  # the seeds on which a sampled target is asked the original, and the result
_NEEDED = 2  # failures, so that one lucky sample does not lead the search astray
_MOST_SAMPLES = 16
_POWER = 0.98  # the chance to accept an input that fails as often as the original


class BudgetSpentError(Exception):
    """The next trial would take more queries than are left."""


class WithheldError(Exception):
    """The screener withheld an answer, which ends the search."""


class Search:
    """Asks the target about candidates. If it samples, a candidate must fail twice to count."""

    def __init__(
        self, ask: Callable[[Candidate, int], Awaitable[Trial]], budget: int, samples: bool
    ) -> None:
        self._ask, self._budget, self._samples = ask, budget, samples
        self._samples_each, self._needed, self._reserved = 1, 1, 0
        self._known: dict[str, Trial] = {}
        self.calls = 0
        self.accepted: list[Trial] = []  # each is smaller than the one before
        self.outcomes: set[str] = set()  # of every candidate so far
        self.original_repeats: Repeats | None = None  # if the target samples

    @property
    def best(self) -> Candidate:
        return self.accepted[-1].sent

    @property
    def is_reliable(self) -> bool:
        """Whether a candidate that fails as often as the original is very likely to be kept."""
        repeats = self.original_repeats
        return repeats is None or _are_enough(self._samples_each, repeats)

    async def reproduce(self, original: Candidate) -> Trial:
        """Ask the original again. How often it fails sets how often each candidate is asked."""
        trial, repeats = await self._on_fresh_seeds(original)
        if trial.outcome == "fails":
            self.accepted.append(trial)
            self._known[repr(original)] = trial
        if self._samples:
            enough = (n for n in range(_MOST_SAMPLES) if _are_enough(n, repeats))
            self._samples_each, self._needed = next(enough, _MOST_SAMPLES), _NEEDED
            self.original_repeats = repeats
            self._reserved = 2 * FRESH * most_calls(original)
        return trial

    async def test(self, candidate: Candidate) -> Trial:
        """Ask a candidate until it has failed often enough, or no longer can."""
        key = repr(candidate)
        if key not in self._known:
            trials: list[Trial] = []
            while 0 < self._needed - len(_failing(trials)) <= self._samples_each - len(trials):
                trials.append(await self._ask_once(candidate, len(trials)))
            self._known[key] = _representative(trials, self._needed)
            self.outcomes.add(self._known[key].outcome)
        return self._known[key]

    async def confirmed(self) -> tuple[Trial, Repeats | None]:
        """The smallest input that fails on seeds that the search did not use."""
        self._reserved = 0
        for trial in reversed(self.accepted[1:]):
            if not self._samples:
                return trial, None
            if self.calls + FRESH * most_calls(trial.sent) > self._budget:
                break
            again, repeats = await self._on_fresh_seeds(trial.sent)
            if repeats.failed:
                return again, repeats
        return self.accepted[0], self.original_repeats

    async def _on_fresh_seeds(self, candidate: Candidate) -> tuple[Trial, Repeats]:
        seeds = range(_MOST_SAMPLES, _MOST_SAMPLES + FRESH) if self._samples else range(1)
        trials = [await self._ask_once(candidate, repeat) for repeat in seeds]
        repeats = Repeats(failed=len(_failing(trials)), asked=len(trials))
        return _representative(trials, needed=1), repeats

    async def _ask_once(self, candidate: Candidate, repeat: int) -> Trial:
        if self.calls + most_calls(candidate) > self._budget - self._reserved:
            raise BudgetSpentError
        trial = await self._ask(candidate, repeat)
        self.calls += max(1, trial.calls)  # one that the screen stops still ends the search in time
        if trial.outcome == "withheld":
            raise WithheldError
        return trial


def _failing(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.outcome == "fails"]


def _representative(trials: list[Trial], needed: int) -> Trial:
    """Pick the trial that stands for a candidate: a failing one only if `needed` of them failed."""
    if len(_failing(trials)) >= needed:
        return _failing(trials)[0]
    order = ("undecided", "filtered", "holds", "fails")
    return min(trials, key=lambda trial: order.index(trial.outcome))


def _are_enough(samples: int, original: Repeats) -> bool:
    """Whether so many samples would very likely show an input that fails as the original does."""
    rate = original.failed / (original.asked + 1)
    too_few = range(min(_NEEDED, samples + 1))
    missed = sum(math.comb(samples, k) * rate**k * (1 - rate) ** (samples - k) for k in too_few)
    return 1 - missed >= _POWER
