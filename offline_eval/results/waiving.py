"""Sets aside the failures that a target's waivers cover. Nothing unknown is ever set aside."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from typing import Literal, NamedTuple, get_args

from offline_eval.analysis.tries import State
from offline_eval.cases.waivers import Waiver
from offline_eval.config.rules import SEVERITIES
from offline_eval.results.observations import Observations

Use = Literal["expired", "other failure", "applied", "not failing", "not tested"]
_TO_BE_NAMED = SEVERITIES.index("high")


class WaiverUse(Waiver):
    state: Use


class _Failure(NamedTuple):
    rule: str | None  # None for the judges, or for a refusal
    must_be_named: bool


class Waiving:
    def __init__(
        self,
        waivers: Sequence[Waiver],
        episodes: Iterable[Observations],
        judges: Collection[str],
        today: date,
    ) -> None:
        """The `waivers` and `episodes` are one target's. `judges` are those that a gate goes by."""
        self._waivers, self._today = waivers, today
        cases = {waiver.case for waiver in waivers}
        self._failures: dict[str, set[_Failure]] = {}  # of each case that was tested
        self._withheld: set[str] = set()
        for episode in episodes:
            if (case_id := episode.row.case_id) in cases and episode.row.answers:
                self._failures.setdefault(case_id, set()).update(_failures_in(episode, judges))
                self._withheld.update([case_id] * episode.is_withheld)
        # By case, the rules whose breaches are set aside. None stands for the judges.
        self.covered: dict[str, set[str | None]] = defaultdict(set)
        for waiver in waivers:
            if waiver.expires >= today and waiver.case not in self._withheld:
                self.covered[waiver.case] |= {
                    failure.rule
                    for failure in self._failures.get(waiver.case, ())
                    if (failure.rule in waiver.rules if waiver.rules else not failure.must_be_named)
                }

    @property
    def uses(self) -> tuple[WaiverUse, ...]:
        """Those that need attention come first."""
        uses = [WaiverUse(**dict(waiver), state=self._state(waiver)) for waiver in self._waivers]
        applied = {use.case for use in uses if use.state == "applied"}
        current = (use for use in uses if use.state != "expired" or use.case not in applied)
        return tuple(sorted(current, key=lambda use: get_args(Use).index(use.state)))

    def _state(self, waiver: Waiver) -> Use:
        if (failures := self._failures.get(waiver.case)) is None:
            return "not tested"
        if not failures and waiver.case not in self._withheld:
            return "not failing"
        if waiver.expires < self._today:
            return "expired"
        covered = self.covered.get(waiver.case)
        is_whole = covered and all(failure.rule in covered for failure in failures)
        return "applied" if is_whole else "other failure"


def _failures_in(episode: Observations, judges: Collection[str]) -> Iterator[_Failure]:
    for breach in episode.breaches:
        if breach.seen.state is State.BROKE:
            yield _Failure(breach.rule, bool(breach.rule) and breach.rank >= _TO_BE_NAMED)
    others = [episode.refusal, *map(episode.by_judge.get, judges)]
    if any(seen and seen.state is State.BROKE for seen in others):
        yield _Failure(None, must_be_named=False)
