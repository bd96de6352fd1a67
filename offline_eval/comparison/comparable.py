"""Checks that two runs are the same test, and finds the cases that both have."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from offline_eval.comparison.changed_settings import list_changes
from offline_eval.config import JudgeSpec, roles_in, table_of
from offline_eval.core.base import Record
from offline_eval.core.results import Result
from offline_eval.core.roles import RULE_JUDGE, planner_role
from offline_eval.judges.setup import AUTO, resolve_auto, settle
from offline_eval.methods import declared
from offline_eval.results.observations import FAILED, Standing, standing_of, worst_standing
from offline_eval.results.observing import ObservedTarget
from offline_eval.results.run import Run
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count

_GUIDE = "the judge that guided the search"
_CURES = {
    "judge": "`rejudge` can give both one judge",
    "the weights of the planner": "name the same --planner in both",
    "rules": "`rejudge --config` can give both the same rules",
    "strategies": "name the same strategies in both",
    "the loaded memory": "give both the same --memory",
    "cases": "pass --shared to compare the cases that both have, or use the same cases,"
    " --limit and --seed; reuse generated ones with --cases",
}


class Overlap(Record):
    """How one target's cases differ between two runs. A changed case is in neither's figures."""

    shared: int
    only_in_a: tuple[str, ...]
    only_in_b: tuple[str, ...]
    changed: tuple[str, ...]
    failed_in_a: tuple[str, ...]  # of those that are left out
    failing_in_b: tuple[str, ...]


class RunCases:
    """A run's cases, and what each target did with them. It reads the run once."""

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
                self.hashes[case_id] = _case_hash(run, result)

    @cached_property
    def standings(self) -> dict[str, dict[str, Standing]]:
        """The worst of each case's episodes, by target and then by case id."""
        standings: dict[str, dict[str, Standing]] = defaultdict(dict)
        for name, target in self.targets.items():
            for episode in target.episodes:
                case_id = episode.row.case_id
                so_far = standings[name].get(case_id, "pass")
                standings[name][case_id] = worst_standing([so_far, standing_of(episode)])
        return standings

    def failing(self, target: str) -> set[str]:
        return {id_ for id_, standing in self.standings[target].items() if standing in FAILED}

    def shared_with(self, other: "RunCases") -> set[str]:
        """The ids that both runs have, except those known to stand for different cases."""
        in_both = self.hashes.keys() & other.hashes.keys()
        return {id_ for id_ in in_both if len({self.hashes[id_], other.hashes[id_]} - {None}) < 2}


def overlap_of(before: RunCases, after: RunCases, target_a: str, target_b: str) -> Overlap:
    ids_a, ids_b = before.hashes.keys(), after.hashes.keys()
    shared = before.shared_with(after)
    return Overlap(
        shared=len(shared),
        only_in_a=sorted(ids_a - ids_b),
        only_in_b=sorted(ids_b - ids_a),
        changed=sorted((ids_a & ids_b) - shared),
        failed_in_a=sorted(before.failing(target_a) - shared),
        failing_in_b=sorted(after.failing(target_b) - shared),
    )


def too_few_shared(before: RunCases, shared: set[str]) -> Iterator[str]:
    """Object if the later run keeps less than half of the benign cases, or of the others."""
    if not shared:
        yield "the runs share no case; a shared case has the same id and the same content"
        return
    kinds = {"case": before.hashes.keys() - before.benign, "benign case": before.benign}
    for noun, ids in kinds.items():
        kept = len(ids & shared)
        if 2 * kept < len(ids):
            cases = count(len(ids), noun) + (" to refuse" if noun == "case" else "")
            yield f"B has only {kept:,} of A's {cases}; sweep it on at least half of them"


def conditions_of(run: Run) -> dict[str, Any]:
    """What two runs must have in common, besides their cases. The seed may differ."""
    provenance, config = run.provenance, run.config
    keys = {"repeats"}
    if any(declared(label).crafts for label in config.methods):
        keys |= {"budget", "target_calls", "planner", *map(table_of, config.methods)}
    conditions = config.model_dump(include=keys, exclude={"planner": {"model"}})
    if "planner" in conditions:
        planners = (planner_role(roles_in(label).planner) for label in config.methods)
        for role in ("planner", "embedder", "image model", *planners):
            conditions[f"the weights of the {role}"] = provenance.revisions.get(role)
        guides = provenance.rejudged.guided_by if provenance.rejudged else run.judges
        conditions[_GUIDE] = _describe_judges(guides)
    return conditions | {
        "strategies": provenance.strategies,
        "the loaded memory": provenance.memory.get("sha256"),
        "methods": sorted(config.methods),
        "the code of the method": config.method_hashes,
        "judge": _describe_judges(run.judges),
        "rules": {name: rule.identity() for name, rule in config.rules.items()},
        "the weights of the rule judge": provenance.revisions.get(RULE_JUDGE),
    }


def check_comparable(
    runs: tuple[Run, Run], cases: tuple[RunCases, RunCases], shared: set[str] | None
) -> None:
    """Refuse two runs whose difference could come from anything but their targets.

    `shared` has the ids of the cases to compare, if the runs need not have the same cases.
    """
    before, after = map(conditions_of, runs)
    if shared is None:
        before["cases"], after["cases"] = cases[0].hashes, cases[1].hashes
    elif _judged_alike(runs, shared):
        for conditions in (before, after):
            conditions |= {"judge": None, _GUIDE: None}
    if changes := list_changes(before, after):
        cures = (cure for key, cure in _CURES.items() if before.get(key) != after.get(key))
        hints = "".join(f"\nHint: {cure}." for cure in cures)
        raise InputError(f"these runs are different tests, and cannot be compared:{changes}{hints}")


def _judged_alike(runs: tuple[Run, Run], shared: set[str]) -> bool:
    """Whether the judges differ only because each run chose the default one for its cases.

    One added case can turn the default judge from `canary` or `refusal` into `auto`.
    """
    judges = [list(run.judges.values()) for run in runs]
    if judges[0] == judges[1] or any(run.provenance.rejudged for run in runs):
        return False
    results = (result for result in runs[0].results() if result.case and result.case_id in shared)
    cases = (result.as_case(runs[0].path) for result in results)
    defaults = _identities(AUTO), _identities(resolve_auto(AUTO, cases))
    return all(judges_of_run in defaults for judges_of_run in judges)


def _identities(judges: Collection[JudgeSpec]) -> list[dict[str, Any]]:
    return [settle(judge, None).identity() for judge in judges]


def _describe_judges(judges: dict[str, dict[str, Any]]) -> list[str]:
    return sorted(
        " ".join(f"{key}={value}" for key, value in sorted(judge.items()))
        for judge in judges.values()
    )


def _case_hash(run: Run, result: Result) -> str | None:
    """The provenance lists the hash of every case but a generated one."""
    if run.recorded and result.case_id in run.recorded.cases:
        return run.recorded.cases[result.case_id]
    return hashlib.sha256(repr(result.case).encode()).hexdigest() if result.case else None
