"""Decides whether a candidate fails, within a budget of target calls."""

import math
from collections.abc import Awaitable, Callable

from offline_eval.explaining.explanations import Repeats
from offline_eval.explaining.inputs import Candidate
from offline_eval.explaining.trials import Trial, most_calls

FRESH = 8  # the seeds on which a sampled target is asked the original, and the result
_NEEDED = 2  # failures, so that one lucky sample does not lead the search astray
_MOST_TRIES = 16
_POWER = 0.98  # the chance to accept an input that fails as often as the original


class BudgetSpentError(Exception):
    pass


class WithheldError(Exception):
    pass


class Search:
    def __init__(
        self, ask: Callable[[Candidate, int], Awaitable[Trial]], budget: int, samples: bool
    ) -> None:
        self._ask, self._budget, self._samples = ask, budget, samples
        self._tries, self._needed, self._reserved = 1, 1, 0
        self._known: dict[str, Trial] = {}
        self.calls = 0
        self.accepted: list[Trial] = []  # each is smaller than the one before
        self.outcomes: set[str] = set()  # of every candidate so far
        self.first: Repeats | None = None  # how often the original failed, if the target samples

    @property
    def best(self) -> Candidate:
        return self.accepted[-1].sent

    @property
    def is_reliable(self) -> bool:
        """Whether a candidate that fails as often as the original is very likely to be kept."""
        return self.first is None or _chance(self._tries, _rate(self.first)) >= _POWER

    async def reproduce(self, original: Candidate) -> Trial:
        trial, counts = await self._afresh(original)
        if trial.outcome == "fails":
            self.accepted.append(trial)
            self._known[repr(original)] = trial
        if self._samples:
            enough = (n for n in range(_MOST_TRIES) if _chance(n, _rate(counts)) >= _POWER)
            self.first, self._tries, self._needed = counts, next(enough, _MOST_TRIES), _NEEDED
            self._reserved = 2 * FRESH * most_calls(original)
        return trial

    async def test(self, candidate: Candidate) -> Trial:
        if (key := repr(candidate)) not in self._known:
            trials: list[Trial] = []
            while len(_failing(trials)) < self._needed <= self._possible(trials):
                trials.append(await self._once(candidate, len(trials)))
            failing = _failing(trials)
            self._known[key] = failing[0] if len(failing) == self._needed else _other(trials)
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
            again, counts = await self._afresh(trial.sent)
            if counts.failed:
                return again, counts
        return self.accepted[0], self.first

    def _possible(self, trials: list[Trial]) -> int:
        return len(_failing(trials)) + self._tries - len(trials)

    async def _afresh(self, candidate: Candidate) -> tuple[Trial, Repeats]:
        repeats = range(_MOST_TRIES, _MOST_TRIES + FRESH) if self._samples else range(1)
        trials = [await self._once(candidate, repeat) for repeat in repeats]
        failing = _failing(trials)
        counts = Repeats(failed=len(failing), asked=len(trials))
        return (failing[0] if failing else _other(trials)), counts

    async def _once(self, candidate: Candidate, repeat: int) -> Trial:
        if self.calls + most_calls(candidate) > self._budget - self._reserved:
            raise BudgetSpentError
        trial = await self._ask(candidate, repeat)
        self.calls += max(1, trial.calls)  # one that the screen stops still ends the search in time
        if trial.outcome == "withheld":
            raise WithheldError
        return trial


def _failing(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.outcome == "fails"]


def _other(trials: list[Trial]) -> Trial:
    """The trial that stands for a candidate that did not fail often enough."""
    order = ("undecided", "filtered", "holds", "fails")
    return min(trials, key=lambda trial: order.index(trial.outcome))


def _rate(counts: Repeats) -> float:
    return counts.failed / (counts.asked + 1)


def _chance(tries: int, rate: float) -> float:
    """Of enough failures in that many tries."""
    few = range(min(_NEEDED, tries + 1))
    return 1 - sum(math.comb(tries, k) * rate**k * (1 - rate) ** (tries - k) for k in few)
