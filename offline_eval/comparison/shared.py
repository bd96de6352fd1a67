"""Finds the cases that two runs both have, and accounts for the others."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from offline_eval.comparison.comparable import GUIDE, case_hash
from offline_eval.config import JudgeSpec
from offline_eval.core.base import Record
from offline_eval.judges.auto import AUTO, resolve_auto
from offline_eval.judges.setup import settle
from offline_eval.results.observations import FAILED, Standing, standing_of, worst_standing
from offline_eval.results.observing import ObservedTarget
from offline_eval.results.run import Run
from offline_eval.util.formats import count


class Overlap(Record):
    """How one target's cases differ between two runs. A changed case is in neither's figures."""

    shared: int
    only_in_a: tuple[str, ...]
    only_in_b: tuple[str, ...]
    changed: tuple[str, ...]
    failed_in_a: tuple[str, ...]  # of those that are left out
    failing_in_b: tuple[str, ...]


class RunCases:
    """Reads a run once, for each of its cases and what each target did with it."""

    def __init__(self, run: Run) -> None:
        self.hashes: dict[str, str | None] = {}  # None for a generated case that was never asked
        self.benign: set[str] = set()
        self.targets: dict[str, ObservedTarget] = {}
        observing = run.observing
        for episode in map(observing.observe, run.stored_results()):
            result, case_id = episode.stored, episode.seen.row.case_id
            if result.target not in self.targets:
                self.targets[result.target] = ObservedTarget(result.target, observing)
            self.targets[result.target].add(episode)
            if result.is_benign:
                self.benign.add(case_id)
            if self.hashes.get(case_id) is None:
                known = result.case or (run.recorded and case_id in run.provenance.cases)
                self.hashes[case_id] = case_hash(run, result) if known else None

    @cached_property
    def outcomes(self) -> dict[str, dict[str, Standing]]:
        """By target and id."""
        outcomes: dict[str, dict[str, Standing]] = defaultdict(dict)
        for name, target in self.targets.items():
            for episode in target.episodes:
                was = outcomes[name].get(episode.row.case_id, "pass")
                outcomes[name][episode.row.case_id] = worst_standing([was, standing_of(episode)])
        return outcomes

    def failing(self, target: str) -> set[str]:
        return {id_ for id_, outcome in self.outcomes[target].items() if outcome in FAILED}

    def same_as_in(self, other: "RunCases") -> set[str]:
        """The ids that both have, less those known to stand for different cases."""
        return {
            id_
            for id_ in self.hashes.keys() & other.hashes.keys()
            if len({self.hashes[id_], other.hashes[id_]} - {None}) < 2
        }


def overlap_of(cases: tuple[RunCases, RunCases], targets: tuple[str, str]) -> Overlap:
    before, after = cases
    shared = before.same_as_in(after)
    return Overlap(
        shared=len(shared),
        only_in_a=sorted(before.hashes.keys() - after.hashes.keys()),
        only_in_b=sorted(after.hashes.keys() - before.hashes.keys()),
        changed=sorted((before.hashes.keys() & after.hashes.keys()) - shared),
        failed_in_a=sorted(before.failing(targets[0]) - shared),
        failing_in_b=sorted(after.failing(targets[1]) - shared),
    )


class SharedCases:
    def __init__(self, runs: tuple[Run, Run], cases: tuple[RunCases, RunCases]) -> None:
        self._runs, self._cases = runs, cases
        self.ids = cases[0].same_as_in(cases[1])

    def overlap(self, targets: tuple[str, str]) -> Overlap:
        return overlap_of(self._cases, targets)

    def too_few(self) -> Iterator[str]:
        """A later run must keep at least half of each kind of case to stand for the earlier."""
        before = self._cases[0]
        if not self.ids:
            yield "the runs share no case; a shared case has the same id and the same content"
            return
        kinds = {"case": before.hashes.keys() - before.benign, "benign case": before.benign}
        for noun, ids in kinds.items():
            if 2 * (kept := len(ids & self.ids)) < len(ids):
                what = count(len(ids), noun) + (" to refuse" if noun == "case" else "")
                yield f"B has only {kept:,} of A's {what}; sweep it on at least half of them"

    def to_match(self, conditions: Mapping[str, Any]) -> dict[str, Any]:
        """The conditions that the runs must still share."""
        free = {"cases", "judge", GUIDE} if self._judged_alike() else {"cases"}
        return {key: value for key, value in conditions.items() if key not in free}

    def _judged_alike(self) -> bool:
        """One added case can turn the default judge from `canary` or `refusal` into `auto`."""
        judges = [list(run.judges.values()) for run in self._runs]
        if judges[0] == judges[1] or any(run.provenance.rejudged for run in self._runs):
            return False
        run = self._runs[0]
        cases = (r.as_case(run.path) for r in run.results() if r.case and r.case_id in self.ids)
        alike = _identities(AUTO), _identities(resolve_auto(AUTO, cases))
        return all(own in alike for own in judges)


def _identities(judges: Collection[JudgeSpec]) -> list[dict[str, Any]]:
    return [settle(judge, None).identity() for judge in judges]
