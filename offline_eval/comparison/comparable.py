"""Refuses two runs whose difference could come from anything but their targets."""

import hashlib
from typing import Any

from offline_eval.comparison.changed_settings import list_changes
from offline_eval.config import roles_in, table_of
from offline_eval.core.results import Result
from offline_eval.core.roles import RULE_JUDGE, planner_role
from offline_eval.methods import declared
from offline_eval.results.run import Run
from offline_eval.util.errors import InputError, unknown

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
