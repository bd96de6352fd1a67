"""Tries again what a user's function ran out of time in, once the limit has been raised."""

from collections import defaultdict
from collections.abc import Callable

from offline_eval.report.page import withdraw
from offline_eval.store.folder import RunFolder
from offline_eval.store.journal import CallKey
from offline_eval.util.formats import count
from offline_eval.util.user_code import DEFAULT_SECONDS, OUT_OF_TIME

_LIMIT = "function_seconds"  # the journal's record of the limit of its last launch


class TimeOuts:
    """Only the calls that timed out leave the journal, so their episodes replay all the others."""

    def __init__(self, run: RunFolder, seconds: float) -> None:
        self._run, self._seconds = run, float(seconds)
        self._before = run.journal.read_meta(_LIMIT) or DEFAULT_SECONDS
        self._calls: list[CallKey] = []
        self.episodes: set[str] = set()  # which are to run again
        if seconds <= self._before:
            return
        by_episode = defaultdict[str, list[CallKey]](list)
        for call in run.journal.calls_failing_with(OUT_OF_TIME):
            by_episode[call.episode].append(call)
        for episode, calls in by_episode.items():
            # Another outcome of an earlier step could steer the search away from a violation.
            first = self._last_violation(episode)
            self._calls += (call for call in calls if call.step >= first)
        self.episodes = {call.episode for call in self._calls}
        self.episodes.update(run.journal.episodes_failing_with(OUT_OF_TIME))

    def reopen(self, say: Callable[[str], None]) -> None:
        """Call it once the launch can no longer be refused. Until then nothing is changed."""
        if self.episodes:
            say(f"Trying again {count(len(self.episodes), 'episode')} that ran out of time")
            withdraw(self._run)
        if self._seconds != self._before:
            self._run.journal.reopen(self.episodes, self._calls, {_LIMIT: self._seconds})
        self._before, self.episodes, self._calls = self._seconds, set(), []

    def _last_violation(self, episode: str) -> int:
        """The number of the step at which a judge or a rule last found one, or 0."""
        result = self._run.journal.result(episode)
        numbers = (
            number
            for number, step in enumerate(result.steps if result else (), start=1)
            if step.violation or any(verdict.violation for verdict in step.verdicts.values())
        )
        return max(numbers, default=0)
