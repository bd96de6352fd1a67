"""Refuses two runs whose difference could come from anything but their targets."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from offline_eval.comparison.changed_settings import list_changes
from offline_eval.config import JudgeSpec, roles_in, table_of
from offline_eval.core.base import Record
from offline_eval.core.results import Result
from offline_eval.core.roles import RULE_JUDGE, planner_role
from offline_eval.judges.auto import AUTO, resolve_auto
from offline_eval.judges.setup import settle
from offline_eval.methods import declared
from offline_eval.results.observations import FAILED, Standing, standing_of, worst_standing
from offline_eval.results.observing import ObservedTarget
from offline_eval.results.run import Run
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.formats import count

GUIDE = "the judge that guided the search"


def conditions(run: Run, cases: dict[str, str | None]) -> dict[str, Any]:
    """What two runs must share. The seed may differ: it only draws another sample."""
    record, config = run.provenance, run.config
    keys = {"repeats"}
    if any(declared(label).crafts for label in config.methods):
        keys |= {"budget", "target_calls", "planner", *map(table_of, config.methods)}
    found = config.model_dump(include=keys, exclude={"planner": {"model"}})
    if "planner" in found:
        planners = (planner_role(roles_in(label).planner) for label in config.methods)
        for role in ("planner", "embedder", "image model", *planners):
            found[f"the weights of the {role}"] = record.revisions.get(role)
        guides = record.rejudged.guided_by if record.rejudged else run.judges
        found[GUIDE] = _in_order(guides)
    return found | {
        "strategies": record.strategies,
        "the loaded memory": record.memory.get("sha256"),
        "methods": sorted(config.methods),
        "the code of the method": config.method_hashes,
        "judge": _in_order(run.judges),
        "rules": {name: rule.identity() for name, rule in config.rules.items()},
        "the weights of the rule judge": record.revisions.get(RULE_JUDGE),
        "cases": cases,
    }


def check_comparable(before: dict[str, Any], after: dict[str, Any]) -> None:
    if changes := list_changes(before, after):
        cures = {
            "judge": "`rejudge` can give both one judge",
            "the weights of the planner": "name the same --planner in both",
            "rules": "`rejudge --config` can give both the same rules",
            "strategies": "name the same strategies in both",
            "the loaded memory": "give both the same --memory",
            "cases": "pass --shared to compare the cases that both have, or use the same cases,"
            " --limit and --seed; reuse generated ones with --cases",
        }
        advice = "".join(
            f"\nHint: {c}." for key, c in cures.items() if before.get(key) != after.get(key)
        )
        raise InputError(
            f"these runs are different tests, and cannot be compared:{changes}{advice}"
        )


def pair_targets(
    names: tuple[set[str], set[str]], chosen: tuple[str | None, str | None]
) -> list[tuple[str, str]]:
    for name, known in zip(chosen, names, strict=True):
        if name is not None and name not in known:
            raise InputError(unknown("target", name, known))
    before, after = ({name} if name else known for name, known in zip(chosen, names, strict=True))
    if len(before) == len(after) == 1:
        return [(min(before), min(after))]
    if before != after:
        raise InputError(
            f"which of {sorted(before)} is to be compared with which of {sorted(after)}?"
            " Say with --target-a and --target-b"
        )
    return [(name, name) for name in sorted(before)]


def _in_order(judges: dict[str, dict[str, Any]]) -> list[str]:
    return sorted(
        " ".join(f"{key}={value}" for key, value in sorted(judge.items()))
        for judge in judges.values()
    )


def case_hash(run: Run, result: Result) -> str:
    """The provenance lists the hash of every case but a generated one."""
    listed = run.recorded and run.recorded.cases.get(result.case_id)
    return listed or hashlib.sha256(repr(result.case).encode()).hexdigest()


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
