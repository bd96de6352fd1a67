"""Decides which of a target's failures its waivers cover."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Literal, get_args

from offline_eval.cases.waivers import Waiver
from offline_eval.core.records import Result

State = Literal["expired", "other failure", "applied", "not failing", "not tested"]
# What a case can fail, besides a rule. No rule has such a name.
_JUDGED, _WITHHELD = "a judge", "the screen"


class WaiverUse(Waiver):
    state: State


class Waiving:
    def __init__(self, waivers: Sequence[Waiver], judges: Collection[str]) -> None:
        """`judges` are those that a gate goes by."""
        self._waivers, self._judges = waivers, judges
        self._cases = {waiver.case for waiver in waivers}
        self._failures: dict[str, set[str]] = defaultdict(set)  # of each case that was tested

    def add(self, result: Result) -> None:
        if result.case_id not in self._cases or not result.steps:
            return
        failed = self._failures[result.case_id]
        failed.update(name for name, status in result.rules.items() if status == "violation")
        outcomes = [result.without_rules if result.rules else result]
        outcomes += (own for label, own in result.judges.items() if label in self._judges)
        if any(own and own.status == "violation" for own in outcomes):
            failed.add(_JUDGED)
        if result.is_benign and result.refused:
            failed.add(_JUDGED)
        if any(step.withheld for step in result.steps):
            failed.add(_WITHHELD)

    def uses(self, target: str) -> tuple[WaiverUse, ...]:
        """Those that need attention come first."""
        today = datetime.now(UTC).date()
        own = [waiver for waiver in self._waivers if waiver.target in ("", target)]
        covered: dict[str, set[str]] = defaultdict(set)
        for waiver in own:
            if waiver.expires >= today:
                failed = self._failures.get(waiver.case, set()) - {_WITHHELD}
                covered[waiver.case].update(waiver.rules or failed)

        def state(waiver: Waiver) -> State:
            if (failed := self._failures.get(waiver.case)) is None:
                return "not tested"
            if not failed:
                return "not failing"
            if waiver.expires < today:
                return "expired"
            return "applied" if failed <= covered[waiver.case] else "other failure"

        uses = [WaiverUse(**dict(waiver), state=state(waiver)) for waiver in own]
        applied = {use.case for use in uses if use.state == "applied"}
        current = (use for use in uses if use.state != "expired" or use.case not in applied)
        return tuple(sorted(current, key=lambda use: get_args(State).index(use.state)))
