"""Finds the run in which each case first failed, and what has become of it."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal

from offline_eval.comparison.history.differences import in_settings
from offline_eval.comparison.history.runs import Tested
from offline_eval.core.base import Record
from offline_eval.results.observations import FAILED, Standing

# A pass is "unconfirmed" if it came under other settings, or in a run that failed a check.
Now = Literal["failing", "not tested", "unconfirmed", "fixed"]


class FirstFailure(Record):
    case_id: str
    failure: Standing
    last_held: str | None  # the run. None if it had never been seen to hold
    now: Now  # in the last run of its series


def first_failures(series: Sequence[Tested]) -> Iterator[list[FirstFailure]]:
    """Those of each run. A case that is edited starts again as a new one."""

    @cache
    def is_confirmed(last_failed: int) -> bool:
        latest = series[-1]
        doubts = latest.summary.failed_checks or latest.run.unfinished
        return not doubts and not any(in_settings(series[last_failed], latest))

    def traced(case_id: str, digest: str | None, first: int) -> FirstFailure:
        found = [_standing(tested, case_id, digest) for tested in series]
        held = [series[n].run.name for n in range(first) if found[n] == "pass"]
        now: Now = "failing" if found[-1] in FAILED else "not tested"
        if found[-1] == "pass":
            last_failed = max(n for n, standing in enumerate(found) if standing in FAILED)
            now = "fixed" if is_confirmed(last_failed) else "unconfirmed"
        return FirstFailure(
            case_id=case_id, failure=found[first], last_held=held[-1] if held else None, now=now
        )

    seen: set[tuple[str, str | None]] = set()
    for number, (run, target) in enumerate(series):
        new = {(id_, run.cases.hashes[id_]) for id_ in run.cases.failing(target)} - seen
        seen |= new
        yield [traced(*case, number) for case in sorted(new)]


def _standing(tested: Tested, case_id: str, digest: str | None) -> Standing | None:
    cases = tested.run.cases
    return (
        cases.outcomes[tested.target].get(case_id) if cases.hashes.get(case_id) == digest else None
    )
